// PromiseOf<R>: a promise with a value.
#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <missive/api/result.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

// A value that is made only when the outcome is taken, which may then still turn out a failure.
class LateValue {
public:
    LateValue() = default;
    LateValue(const LateValue&) = delete;
    LateValue& operator=(const LateValue&) = delete;
    virtual ~LateValue() = default;

    virtual std::optional<RpcError> storeIn(Promise& promise) noexcept = 0;
};

class PromiseWithValue : public Promise {
public:
    using Promise::Promise;

    // Whoever holds the answer may set this, and then succeed(), instead of giving a value.
    std::unique_ptr<LateValue> lateValue;
};

template <class R>
class PromiseOf : public PromiseWithValue {
public:
    using PromiseWithValue::PromiseWithValue;

    // The value is moved in before the race to settle, so that no user code runs under the lock.
    // That is safe because only one party ever holds the answer.
    void fulfil(R&& value) {
        value_.emplace(std::move(value));
        succeed();
    }
    R& value() { return *value_; }

private:
    std::optional<R> value_;
};

template <class R>
using PromiseFor = std::conditional_t<std::is_void_v<R>, Promise, PromiseOf<R>>;

template <class R>
Result<R> takeResult(Promise& promise) {
    if (const auto& error = promise.error()) {
        return *error;
    }
    if constexpr (std::is_void_v<R>) {
        return {};
    } else {
        auto& valued = static_cast<PromiseOf<R>&>(promise);
        if (const auto late = std::move(valued.lateValue)) [[unlikely]] {
            if (const std::optional<RpcError> error = late->storeIn(promise)) {
                return *error;
            }
        }
        return std::move(valued.value());
    }
}

} // namespace missive::detail
