// runLater: has a runner call a function.
#pragma once

#include <concepts>
#include <utility>

#include <missive/detail/base/pooled.hpp>
#include <missive/detail/dispatch/runner.hpp>

namespace missive::detail {

template <std::invocable F>
void runLater(Runner& runner, F function) {
    struct Once final : Job, Pooled {
        explicit Once(F&& f) : body(std::move(f)) {}
        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            body();
            delete this;
        }
        F body;
    };
    runner.schedule(*new Once(std::move(function)), When::Later);
}

} // namespace missive::detail
