// SizeLimit: stops a serializer that writes too much, by an exception from its buffer.
#pragma once

#include <cstddef>
#include <exception>
#include <limits>
#include <stdexcept>

namespace missive::detail {

class SizeLimit {
public:
    // A serializer may ask for somewhat more room than it fills, and then truncate.
    explicit SizeLimit(std::size_t bytes) noexcept : most_(bytes + (std::size_t{4} << 10U)) {}

    std::size_t most() const noexcept { return most_; }

    // How large the buffer would have become, or 0. This holds even if the exception was swallowed,
    // as a std::ostream does.
    std::size_t refusedSize() const noexcept { return refusedSize_; }

    // Throws std::length_error if `count` more bytes do not fit.
    void check(std::size_t size, std::size_t count) {
        if (size <= most_ && count <= most_ - size) {
            return;
        }
        if (refusedSize_ == 0) {
            if (__builtin_add_overflow(size, count, &refusedSize_)) {
                refusedSize_ = std::numeric_limits<std::size_t>::max();
            }
            exceptionsBefore_ = std::uncaught_exceptions();
        }
        // Destructors may write closing brackets while the stack unwinds, and must not throw.
        if (std::uncaught_exceptions() == exceptionsBefore_) {
            throw std::length_error("the encoded value is over maxMessageBytes");
        }
    }

private:
    std::size_t most_;
    std::size_t refusedSize_ = 0;
    int exceptionsBefore_ = 0;
};

} // namespace missive::detail
