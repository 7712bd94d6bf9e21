// Result<R>: a value or an RpcError, shaped like std::expected<R, RpcError>.
#pragma once

#include <concepts>
#include <optional>
#include <type_traits>
#include <utility>

#include <missive/api/error.hpp>

namespace missive {

// Reading the value of a failed result throws its error, through `*` and `->` too.
template <class R>
class Result;

template <>
class Result<void> {
public:
    using value_type = void;
    using error_type = RpcError;

    Result() = default;
    Result(RpcError error) : error_(std::move(error)) {}

    bool has_value() const noexcept { return !error_.has_value(); }
    explicit operator bool() const noexcept { return has_value(); }
    const RpcError& error() const { return error_.value(); }
    void operator*() const { value(); }
    void value() const {
        if (error_) {
            throw RpcError(*error_);
        }
    }

private:
    std::optional<RpcError> error_;
};

template <class R>
class Result {
public:
    using value_type = R;
    using error_type = RpcError;

    Result(const R& value) : value_(value) {}
    Result(R&& value) : value_(std::move(value)) {}
    Result(RpcError error) : status_(std::move(error)) {}

    bool has_value() const noexcept { return value_.has_value(); }
    explicit operator bool() const noexcept { return has_value(); }
    const RpcError& error() const { return status_.error(); }

    const R& value() const& {
        status_.value();
        return *value_;
    }
    R& value() & {
        status_.value();
        return *value_;
    }
    R&& value() && { return std::move(value()); }

    const R& operator*() const& { return value(); }
    R& operator*() & { return value(); }
    R&& operator*() && { return std::move(value()); }
    const R* operator->() const { return &value(); }
    R* operator->() { return &value(); }

    template <std::convertible_to<R> U>
    R value_or(U&& fallback) const& {
        return value_.value_or(std::forward<U>(fallback));
    }
    template <std::convertible_to<R> U>
    R value_or(U&& fallback) && {
        return std::move(value_).value_or(std::forward<U>(fallback));
    }

private:
    std::optional<R> value_;
    Result<void> status_;
};

} // namespace missive
