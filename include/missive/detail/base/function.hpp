// Function: a std::function for the library's own steps, whose copies share one callable.
//
// So copying it never allocates, and making it waits for memory; see allocation.hpp. It also takes
// g++ much less time to compile.
//
// Threads: copies may be used on any. Ownership: the last copy destroys the callable.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>

namespace missive::detail {

template <class Signature>
class Function;

template <class R, class... Args>
class Function<R(Args...)> {
public:
    Function() = default;
    template <class F>
        requires(!std::same_as<F, Function> && requires(const F& f) { f(std::declval<Args>()...); })
    Function(F callable) : body_(Ptr<Body>::adopt(new BodyOf<F>(std::move(callable)))) {}

    explicit operator bool() const noexcept { return static_cast<bool>(body_); }

    // It must not be empty.
    R operator()(Args... args) const { return body_->call(std::forward<Args>(args)...); }

private:
    struct Body : Counted, RetryingNew {
        virtual R call(Args... args) const = 0;
    };

    template <class F>
    struct BodyOf final : Body {
        explicit BodyOf(F&& f) : callable(std::move(f)) {}
        [[gnu::cold]] ~BodyOf() override = default;
        R call(Args... args) const override { return callable(std::forward<Args>(args)...); }

        F callable;
    };

    Ptr<Body> body_;
};

// A step that is to be taken later.
using Action = Function<void()>;

} // namespace missive::detail
