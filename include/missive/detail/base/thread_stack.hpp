// What the system says about the stacks of threads. They are assumed to grow downwards.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__linux__) || defined(__APPLE__)
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

namespace missive::detail {

// Not the address of a local, which AddressSanitizer may move to the heap.
[[gnu::always_inline]] inline std::uintptr_t stackPosition() noexcept {
    return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
}

// The sizes are 0 where the system does not tell.
struct ThreadStack {
    std::uintptr_t top = 0;
    std::size_t size = 0;
    std::size_t sizeOfNewThreads = 0;

    // False on a stack that the program has made itself, such as a fiber's.
    bool contains(std::uintptr_t position) const noexcept { return top - position < size; }
    std::size_t bytesBelow(std::uintptr_t position) const noexcept {
        return size - (top - position);
    }
};

[[gnu::noinline]] inline ThreadStack queryThreadStack() noexcept {
    ThreadStack stack;
#if defined(__linux__) || defined(__APPLE__)
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) == 0) {
        pthread_attr_getstacksize(&attributes, &stack.sizeOfNewThreads);
        pthread_attr_destroy(&attributes);
    }
#endif
#if defined(__linux__)
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        void* bottom = nullptr;
        pthread_attr_getstack(&attributes, &bottom, &stack.size);
        pthread_attr_destroy(&attributes);
        stack.top = reinterpret_cast<std::uintptr_t>(bottom) + stack.size;
    }
#if !defined(__GLIBC__)
    // musl reports how far the main thread's stack has grown, and not how far it may.
    if (rlimit limit{}; gettid() == getpid() && getrlimit(RLIMIT_STACK, &limit) == 0) {
        stack.size = limit.rlim_cur < stack.top ? limit.rlim_cur : stack.top;
    }
#endif
#elif defined(__APPLE__)
    stack.top = reinterpret_cast<std::uintptr_t>(pthread_get_stackaddr_np(pthread_self()));
    stack.size = pthread_get_stacksize_np(pthread_self());
#endif
    return stack;
}

inline const ThreadStack& thisThreadsStack() noexcept {
    static thread_local const ThreadStack stack = queryThreadStack();
    return stack;
}

} // namespace missive::detail
