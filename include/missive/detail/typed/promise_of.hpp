// PromiseOf<R>: a promise with a value.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include <missive/api/result.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

template <class R>
class PromiseOf : public Promise {
public:
    using Promise::Promise;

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
        return std::move(static_cast<PromiseOf<R>&>(promise).value());
    }
}

} // namespace missive::detail
