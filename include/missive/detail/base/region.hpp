// Region: the memory of one object, to tell its members from what it merely refers to.
#pragma once

#include <cstddef>
#include <cstdint>

namespace missive::detail {

class Region {
public:
    Region() = default;
    template <class T>
    explicit Region(const T* object) noexcept
        : start_(reinterpret_cast<std::uintptr_t>(object)), size_(sizeof(T)) {}

    bool contains(const volatile void* part) const noexcept {
        return reinterpret_cast<std::uintptr_t>(part) - start_ < size_;
    }

private:
    std::uintptr_t start_ = 0;
    std::size_t size_ = 0;
};

} // namespace missive::detail
