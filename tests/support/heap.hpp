// HeapGrowth: how much more the whole process has allocated than when it was made.
//
// It counts what was asked for, touched or not. Without glibc it always says 0.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#ifdef __GLIBC__
#include <dlfcn.h>
#include <malloc.h>
#endif

namespace wire_test {

class HeapGrowth {
public:
    std::size_t bytes() const { return std::max(inUse(), start_) - start_; }

private:
    static std::size_t inUse() {
#ifdef __GLIBC__
        // A sanitizer has an allocator of its own.
        if (void* const count = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes")) {
            return reinterpret_cast<std::size_t (*)()>(count)();
        }
        const auto heap = mallinfo2();
        return heap.uordblks + heap.hblkhd;
#else
        return 0;
#endif
    }

    std::size_t start_ = inUse();
};

} // namespace wire_test
