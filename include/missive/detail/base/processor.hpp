// Hints to the processor.
#pragma once

namespace missive::detail {

// A plain prefetch would fetch the line shared, and the write would wait all over again.
inline void prefetchToWrite(const void* address) noexcept {
#if defined(__x86_64__)
    asm("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

// Tells the core that this is a spin loop.
inline void relaxCore() noexcept {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

} // namespace missive::detail
