// Which sanitizer the tests are built with, for the few that cannot run under one.
#pragma once

namespace support {

#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool hasAddressSanitizer = true;
inline constexpr bool hasThreadSanitizer = false;
#elif defined(__SANITIZE_THREAD__)
inline constexpr bool hasAddressSanitizer = false;
inline constexpr bool hasThreadSanitizer = true;
#elif defined(__has_feature)
inline constexpr bool hasAddressSanitizer = __has_feature(address_sanitizer);
inline constexpr bool hasThreadSanitizer = __has_feature(thread_sanitizer);
#else
inline constexpr bool hasAddressSanitizer = false;
inline constexpr bool hasThreadSanitizer = false;
#endif

inline constexpr bool hasSanitizer = hasAddressSanitizer || hasThreadSanitizer;

} // namespace support
