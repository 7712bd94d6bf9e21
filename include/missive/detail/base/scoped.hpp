// Scoped: gives a variable another value until the end of the scope.
#pragma once

#include <utility>

namespace missive::detail {

template <class T>
class Scoped {
public:
    Scoped(T& variable, T value) noexcept
        : variable_(variable), outer_(std::exchange(variable, value)) {}
    Scoped(const Scoped&) = delete;
    Scoped& operator=(const Scoped&) = delete;
    ~Scoped() { variable_ = outer_; }

private:
    T& variable_;
    T outer_;
};

} // namespace missive::detail
