// missive: typed actor messaging for C++20, within a process and between machines.
//
// Needs standalone Asio and cereal. Before including it, define MISSIVE_WITH_JSON for the JSON
// serializer, or MISSIVE_WITH_TLS for the TLS transport (and link OpenSSL).
//
// To compile the engine only once, define MISSIVE_SEPARATE_COMPILATION in every file, and
// MISSIVE_IMPLEMENTATION as well in one of them.
//
// Generated from include/ by `./dev single-header`. Do not edit.
#pragma once

// ---- missive/detail/base/sip_hash.hpp
// SipHash-2-4 with 128 bits of output: a keyed hash that nobody can compute without the key,
// however many of its other results they have seen.

#include <array>
#include <bit>
#include <cstdint>

namespace missive::detail {

using SipKey = std::array<std::uint64_t, 2>;

// The hash of one number. Key, number and result stand for their bytes in little-endian order.
constexpr std::array<std::uint64_t, 2> sipHash(const SipKey& key, std::uint64_t number) noexcept {
    std::uint64_t v0 = key[0] ^ 0x736f6d6570736575U;
    std::uint64_t v1 = key[1] ^ 0x646f72616e646f6dU ^ 0xeeU;
    std::uint64_t v2 = key[0] ^ 0x6c7967656e657261U;
    std::uint64_t v3 = key[1] ^ 0x7465646279746573U;
    const auto mix = [&](int rounds) {
        for (; rounds > 0; --rounds) {
            v0 += v1;
            v2 += v3;
            v1 = std::rotl(v1, 13) ^ v0;
            v3 = std::rotl(v3, 16) ^ v2;
            v0 = std::rotl(v0, 32) + v3;
            v2 += v1;
            v1 = std::rotl(v1, 17) ^ v2;
            v3 = std::rotl(v3, 21) ^ v0;
            v2 = std::rotl(v2, 32);
        }
    };
    constexpr std::uint64_t lengthBlock = std::uint64_t{sizeof number} << 56U;
    for (const std::uint64_t block : {number, lengthBlock}) {
        v3 ^= block;
        mix(2);
        v0 ^= block;
    }
    v2 ^= 0xeeU;
    mix(4);
    const std::uint64_t first = v0 ^ v1 ^ v2 ^ v3;
    v1 ^= 0xddU;
    mix(4);
    return {first, v0 ^ v1 ^ v2 ^ v3};
}

} // namespace missive::detail

// ---- missive/detail/base/processor.hpp
// Hints to the processor.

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

// ---- missive/detail/base/spin_wait.hpp
// SpinWait: the pauses between tries at something that another thread will let go of in a moment.
//
// It spins, then yields, then sleeps. Only sleeping lets a thread of lower priority have the core,
// so without it a real-time thread would keep out the very thread that it waits for.

#include <chrono>
#include <thread>

namespace missive::detail {

class SpinWait {
public:
    void pause() noexcept {
        if (round_ == yieldRounds) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
            return;
        }
        if (round_ < spinRounds) {
            for (unsigned i = 0; i < 2U << round_; ++i) {
                relaxCore();
            }
        } else {
            std::this_thread::yield();
        }
        ++round_;
    }

private:
    static constexpr unsigned spinRounds = 8;
    static constexpr unsigned yieldRounds = 64;

    unsigned round_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/base/spin_lock.hpp
// A lock for a few instructions: one atomic operation to take and none to give back, where
// std::mutex needs two. Call no user code while holding it.

#include <atomic>

namespace missive::detail {

class SpinLock {
public:
    // Acquire pairs with the release in unlock(): the new holder sees what the last one wrote.
    [[gnu::always_inline]] void lock() noexcept {
        if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
            contend();
        }
    }
    [[gnu::always_inline]] void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    // Backing off leaves the cache line with the holder, so that two busy threads take turns in
    // long runs.
    [[gnu::noinline]] void contend() noexcept {
        SpinWait wait;
        do {
            wait.pause();
        } while (held_.exchange(true, std::memory_order_acquire));
    }

    std::atomic<bool> held_{false};
};

// Like std::unique_lock, which large programs end up calling out of line.
class [[nodiscard]] Locked {
public:
    [[gnu::always_inline]] explicit Locked(SpinLock& lock, bool isNeeded = true) noexcept
        : lock_(lock) {
        if (isNeeded) {
            this->lock();
        }
    }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    [[gnu::always_inline]] ~Locked() {
        if (isHeld_) {
            lock_.unlock();
        }
    }

    [[gnu::always_inline]] void lock() noexcept {
        lock_.lock();
        isHeld_ = true;
    }
    [[gnu::always_inline]] void unlock() noexcept {
        lock_.unlock();
        isHeld_ = false;
    }

private:
    SpinLock& lock_;
    bool isHeld_ = false;
};

// A value that other threads may glance at. It orders nothing, so a reader treats it as a hint or
// a statistic, or else holds the lock under which it is written.
template <class T>
class Relaxed {
public:
    Relaxed(T value = {}) noexcept : value_(value) {}
    operator T() const noexcept { return value_.load(std::memory_order_relaxed); }
    Relaxed& operator=(T value) noexcept {
        value_.store(value, std::memory_order_relaxed);
        return *this;
    }
    // For one writer at a time.
    void operator+=(T amount) noexcept { *this = *this + amount; }

private:
    std::atomic<T> value_;
};

} // namespace missive::detail

// ---- missive/detail/base/fork.hpp
// What fork() does to the library.
//
// The child has a copy of every env, but none of the threads that ran it. Those may have held any
// of its locks, over data that was half changed. So the child neither uses nor destroys what it has
// inherited: each way into an env first asks isInherited(), and then acts as if it had shut down.

#include <cstdint>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace missive::detail {

// How many forks have led to this process. It changes only while there is one thread.
[[gnu::visibility("default")]] inline constinit std::uint16_t forkDepth = 0;

// fork() waits for this lock, so a child finds it free and what it guards whole.
[[gnu::visibility("default")]] inline constinit SpinLock forkLock;

// Remembers in which process it was made.
class ProcessStamp {
public:
    [[gnu::always_inline]] bool isInherited() const noexcept {
        return static_cast<std::int16_t>(forkDepth - depth_) > 0; // the count may wrap
    }

private:
    std::uint16_t depth_ = forkDepth;
};

// Has functions called around each fork(). Make it an inline variable: a function's static could be
// in the middle of its initialisation on another thread, and would stay so in the child.
struct AtFork {
    using Handler = void (*)();

    explicit AtFork([[maybe_unused]] Handler inChild, [[maybe_unused]] Handler before = nullptr,
                    [[maybe_unused]] Handler inParent = nullptr) noexcept {
#if !defined(_WIN32)
        pthread_atfork(before, inParent, inChild);
#endif
    }
};

[[gnu::visibility("default")]] inline const AtFork countForks(
    [] {
        ++forkDepth;
        forkLock.unlock();
    },
    [] { forkLock.lock(); }, [] { forkLock.unlock(); });

} // namespace missive::detail

// ---- missive/detail/base/large_blocks.hpp
// LargeBlocks: keeps a few large buffers for reuse. The allocator would give them back to the
// system, and faulting their pages in again costs more than filling them. Without it, remote
// asks of 1 MiB or 64 MiB ran 21% slower, and downloads of 64 MiB 15% slower.
//
// Threads: any.
// Ownership: the process owns what is kept, until trim() gives it back.

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <utility>

namespace missive::detail {

// Reusing blocks would hide a use after free from a sanitizer, and allocations from a test.
#if defined(MISSIVE_DISABLE_POOLS) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool reusesBlocks = false;
#elif defined(__has_feature)
inline constexpr bool reusesBlocks = !__has_feature(address_sanitizer);
#else
inline constexpr bool reusesBlocks = true;
#endif

class LargeBlocks {
public:
    static constexpr std::size_t smallest = std::size_t{32} << 10U;

    // At least `size` bytes, and less than twice that.
    [[gnu::noinline]] static std::span<std::byte> allocate(std::size_t size) {
        Kept& kept = shared();
        Locked guard(kept.lock);
        for (std::size_t index = kept.count; index-- > 0;) {
            if (kept.blocks[index].size() / size == 1) {
                return kept.take(index);
            }
        }
        guard.unlock();
        return {static_cast<std::byte*>(::operator new(size)), size};
    }

    // The oldest make room.
    [[gnu::noinline]] static void deallocate(std::span<std::byte> block) noexcept {
        if (!reusesBlocks || block.size() > mostBytes / 2) {
            ::operator delete(block.data());
            return;
        }
        Kept& kept = shared();
        Locked guard(kept.lock);
        while (kept.bytes + block.size() > mostBytes || kept.count == mostBlocks) {
            const std::span<std::byte> oldest = kept.take(0);
            guard.unlock();
            ::operator delete(oldest.data());
            guard.lock();
        }
        kept.blocks[kept.count++] = block;
        kept.bytes += block.size();
    }

    // Called now and then, so that what a burst needed is not kept for ever, and when memory has
    // run out. Returns whether there was anything.
    static bool trim() noexcept {
        Kept& kept = shared();
        Locked guard(kept.lock);
        const Blocks blocks = kept.blocks;
        const std::size_t count = std::exchange(kept.count, 0);
        kept.bytes = 0;
        guard.unlock();
        for (const std::span<std::byte> block : std::span(blocks).first(count)) {
            ::operator delete(block.data());
        }
        return count > 0;
    }

private:
    // Room for two messages of the default maximum. With 32 MiB, asks of 64 MiB ran 22% slower.
    static constexpr std::size_t mostBytes = std::size_t{288} << 20U;
    static constexpr std::size_t mostBlocks = 32;

    using Blocks = std::array<std::span<std::byte>, mostBlocks>;

    struct Kept {
        SpinLock lock;
        std::size_t bytes = 0;
        std::size_t count = 0;
        Blocks blocks{}; // oldest first

        std::span<std::byte> take(std::size_t index) noexcept {
            const std::span<std::byte> block = blocks[index];
            for (--count; index < count; ++index) {
                blocks[index] = blocks[index + 1];
            }
            bytes -= block.size();
            return block;
        }
    };

    // It has no destructor: threads may end after static destructors have run.
    static Kept& shared() noexcept {
        static constinit Kept kept;
        return kept;
    }

    // Another thread may have been changing the list.
    static void startAfresh() noexcept { std::construct_at(&shared()); }
    static inline const AtFork atFork_{startAfresh};
};

} // namespace missive::detail

// ---- missive/detail/base/allocation.hpp
// What the library does when an allocation fails. There are two answers.
//
// A large buffer, or a user's value, fails the message or the connection that needed it:
// ranOutOfMemory() is the test for that.
//
// Bookkeeping has nobody to fail: it is what delivers failures, in destructors and under locks. It
// needs little memory, so it waits for some. Use retrying() for a step that can be repeated, and
// Retrying<T> or the containers of retrying_containers.hpp for members.

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <new>
#include <thread>
#include <type_traits>
#include <utility>

namespace missive::detail {

// Runs the step, and returns whether std::bad_alloc cut it short.
template <std::invocable Step>
[[nodiscard, gnu::always_inline]] inline bool ranOutOfMemory(Step&& step) {
    try {
        std::forward<Step>(step)();
        return false;
    } catch (const std::bad_alloc&) {
        return true;
    }
}

// The pauses between the attempts at one step.
class MemoryWait {
public:
    // Call this in a catch block. It rethrows after two seconds, since a process that has had no
    // memory at all for so long is better ended than left hanging.
    [[gnu::cold, gnu::noinline]] void pauseOrRethrow() {
        using namespace std::chrono_literals;
        if (waited_ >= 2s) {
            throw;
        }
        // Counted by the clock, because the step may contain waits of its own.
        const auto now = std::chrono::steady_clock::now();
        start_ = start_ == decltype(start_)() ? now : start_;
        waited_ = now - start_;
        if (!LargeBlocks::trim()) {
            std::this_thread::sleep_for(std::min<decltype(waited_)>(waited_, 10ms));
        }
    }

private:
    std::chrono::steady_clock::time_point start_;
    std::chrono::steady_clock::duration waited_{};
};

// Runs the step again while it throws std::bad_alloc. A step that throws must have changed nothing.
template <std::invocable Step>
[[gnu::always_inline]] inline std::invoke_result_t<const Step&> retrying(const Step& step) {
    for (MemoryWait wait;;) {
        try {
            return step();
        } catch (const std::bad_alloc&) {
            wait.pauseOrRethrow();
        }
    }
}

// operator new, by retrying().
[[gnu::noinline]] inline void* allocateOrWait(std::size_t bytes) {
    return retrying([bytes] { return ::operator new(bytes); });
}

// A T that is made and copied by retrying().
template <class T>
class Retrying : public T {
public:
    Retrying() = default;
    Retrying(T&& value) noexcept : T(std::move(value)) {}
    template <class Source>
        requires(!std::same_as<Source, Retrying> && std::constructible_from<T, const Source&>)
    [[gnu::noinline]] Retrying(const Source& source) : T(retrying([&] { return T(source); })) {}

    Retrying(const Retrying& other) : Retrying(static_cast<const T&>(other)) {}
    Retrying(Retrying&&) noexcept = default;
    Retrying& operator=(const Retrying& other) { return *this = Retrying(other); }
    Retrying& operator=(Retrying&&) noexcept = default;
    ~Retrying() = default;
};

// A step of the library's own that is to be taken later.
using Action = Retrying<std::function<void()>>;

} // namespace missive::detail

// ---- missive/detail/base/text.hpp
// Putting names, durations and foreign text into error messages and log lines.
//
// Failures are reported with these, so join() and printable() wait for memory: see allocation.hpp.

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace missive::detail {

inline void appendHex(std::string& text, std::uint64_t value, unsigned digits) {
    constexpr std::string_view alphabet = "0123456789abcdef";
    text.append(digits, '0');
    for (auto digit = text.rbegin(); digits-- > 0; ++digit, value >>= 4U) {
        *digit = alphabet[value & 0xfU];
    }
}

inline std::string escapeControls(std::string_view text) {
    std::string safe;
    std::size_t escaping = 0;
    for (; !text.empty(); text.remove_prefix(1)) {
        const auto byte = static_cast<unsigned char>(text[0]);
        if (byte < 0x20 || byte == 0x7f) {
            escaping = 1;
        } else if (byte == 0xc2 && text.size() > 1 && (text[1] & 0xe0) == 0x80) {
            escaping = 2;
        } else if (text.starts_with("\xe2\x80\xa8") || text.starts_with("\xe2\x80\xa9")) {
            escaping = 3;
        }
        if (escaping > 0) {
            --escaping;
            appendHex(safe += "\\x", byte, 2);
        } else {
            safe += text[0];
        }
    }
    return safe;
}

// Escapes control characters, C1 and Unicode line breaks included, so that text from a user or a
// peer can neither forge a line nor drive a terminal.
[[gnu::noinline, gnu::cold]] inline std::string printable(std::string_view text) {
    return retrying([text] { return escapeControls(text); });
}

// One piece of a sentence: text, a number or a duration.
class Phrase {
public:
    Phrase(const char* text) : text_(text) {}
    Phrase(std::string_view text) : text_(text) {}
    Phrase(const std::string& text) : text_(text) {}
    template <std::integral Number>
    Phrase(Number number) : number_(static_cast<std::int64_t>(number)), isNumber_(true) {}
    Phrase(std::chrono::nanoseconds time) : text_(" ns"), number_(time.count()), isNumber_(true) {
        for (const char* unit : {" us", " ms", " s"}) {
            if (number_ % 1000 != 0) {
                break;
            }
            number_ /= 1000;
            text_ = unit;
        }
    }

    void appendTo(std::string& sentence) const {
        if (isNumber_) {
            sentence += std::to_string(number_);
        }
        sentence += text_;
    }

private:
    std::string_view text_;
    std::int64_t number_ = 0;
    bool isNumber_ = false;
};

// Out of line, because chains of `+` would otherwise be most of the library's object code.
[[gnu::noinline, gnu::cold]] inline std::string join(std::initializer_list<Phrase> phrases) {
    return retrying([phrases] {
        std::string sentence;
        for (const Phrase& phrase : phrases) {
            phrase.appendTo(sentence);
        }
        return sentence;
    });
}

} // namespace missive::detail

// ---- missive/detail/base/generated_name.hpp
// The name that an unnamed endpoint goes by: a prefix, its serial number and a secret.
//
// Whoever knows the name can reach the endpoint, so the secret is a keyed hash of the serial
// number. It is computed when needed, and costs an endpoint neither time to spawn nor memory.
// Each life of an env has its own key, so no name has a successor.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace missive::detail {

inline constexpr std::string_view unnamedPrefix = "~unnamed-";

inline std::string generatedName(const SipKey& key, std::uint64_t serial) {
    constexpr std::size_t longest = unnamedPrefix.size() + 20 + 1 + 32;
    std::string name;
    name.reserve(longest);
    name.append(unnamedPrefix).append(std::to_string(serial)).push_back('-');
    for (const std::uint64_t half : sipHash(key, serial)) {
        appendHex(name, half, 16);
    }
    return name;
}

// For the text of an error that goes to a peer, which may quote the URI of any endpoint.
inline std::string withoutNameSecrets(std::string_view original) {
    std::string text = join({original});
    for (std::size_t at = text.find(unnamedPrefix); at != std::string::npos;
         at = text.find(unnamedPrefix, at)) {
        at = std::min(text.find_first_not_of("0123456789", at + unnamedPrefix.size()), text.size());
        text.erase(at, text.find_first_not_of("-0123456789abcdef", at) - at);
    }
    return text;
}

} // namespace missive::detail

// ---- missive/api/message.hpp
// What makes a type a message: an optional Reply, and a wire name if it leaves the process.
//
// Use these concepts only where the message is complete: on a type that is merely declared they
// are false, and stay so.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace missive {

// Specialise this with `wireName` and `Reply` for a type that you cannot edit.
template <class M>
struct MessageTraits {
    using Unspecialised = void;
};

namespace detail {
template <class M>
using TraitsOf =
    std::conditional_t<requires { typename MessageTraits<M>::Unspecialised; }, M, MessageTraits<M>>;
} // namespace detail

// A message that is asked rather than sent.
template <class M>
concept Request = requires { typename detail::TraitsOf<M>::Reply; };

template <Request M>
using ReplyOf = typename detail::TraitsOf<M>::Reply;

// A message that may leave the process.
template <class M>
concept WireMessage = requires {
    { detail::TraitsOf<M>::wireName } -> std::convertible_to<std::string_view>;
};

namespace detail {

// 64-bit FNV-1a.
constexpr std::uint64_t wireIdOf(std::string_view wireName) noexcept {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char letter : wireName) {
        hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
    }
    return hash;
}

// The compiler's spelling serves for error texts alone: compilers disagree on it.
template <class M>
constexpr auto nameOf() noexcept {
    if constexpr (WireMessage<M>) {
        return std::string_view(TraitsOf<M>::wireName);
    } else {
        const std::string_view signature = __PRETTY_FUNCTION__;
        const std::size_t start = signature.find("M = ") + 4;
        return signature.substr(start, signature.size() - 1 - start);
    }
}

struct MessageType {
    std::string_view name;
    std::uint64_t wireId;
    const std::type_info* info;
};

template <class M>
inline constexpr MessageType messageType{nameOf<M>(), wireIdOf(nameOf<M>()), &typeid(M)};

// libc++ takes the hidden copies of one type in two libraries for different types. Their names
// say otherwise, except in unnamed namespaces, which are all spelled alike.
inline bool isSameType(const std::type_info& left, const std::type_info& right) noexcept {
    const std::string_view name = left.name();
    return left == right || (name == right.name() && name.find("_GLOBAL__N") == name.npos);
}

// Finds a message in a table with a `type` column. `hint` is its place in the sender's protocol,
// which is usually the table's too. Each shared library may have its own copy of a MessageType.
template <class Row>
const Row* findRow(std::span<const Row> table, const MessageType& type, std::size_t hint) noexcept {
    if (hint < table.size() && table[hint].type == &type) [[likely]] {
        return &table[hint];
    }
    for (const Row& row : table) {
        if (row.type->wireId == type.wireId && isSameType(*row.type->info, *type.info)) {
            return &row;
        }
    }
    return nullptr;
}

} // namespace detail
} // namespace missive

// ---- missive/api/time.hpp
// The library's units of time.

#include <chrono>

namespace missive {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

// A length of time as users give it: any std::chrono::duration. It rounds up, and what is too long
// for a Duration, such as seconds::max(), stays as long as can be.
struct Timespan : Duration {
    constexpr Timespan() noexcept : Duration(0) {}

    template <class Rep, class Period>
    constexpr Timespan(std::chrono::duration<Rep, Period> length) noexcept
        : Duration(fit(length)) {}

private:
    template <class Given>
    static constexpr Duration fit(Given length) noexcept {
        constexpr double longest = 9.2e9;
        const double seconds = std::chrono::duration<double>(length).count();
        if (seconds > -longest && seconds < longest) {
            return std::chrono::ceil<Duration>(length);
        }
        return seconds < 0 ? -Duration::max() : Duration::max();
    }
};

namespace detail {

// Times near the end of the clock stand for "never", and must not wrap.
constexpr TimePoint saturatingAdd(TimePoint time, Duration delay) noexcept {
    return delay > TimePoint::max() - time ? TimePoint::max() : time + delay;
}

} // namespace detail
} // namespace missive

// ---- missive/detail/base/counted.hpp
// Intrusive reference counts: one word per handle, and no atomic operation for the last one.

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace missive::detail {

// Born with one reference, which `make` or `Ptr::adopt` takes over. One that a child process has
// inherited is never destroyed there.
class Counted {
public:
    Counted() = default;
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    virtual ~Counted() = default;

    [[gnu::always_inline]] bool isInherited() const noexcept { return origin_.isInherited(); }

    // Relaxed: the caller already holds a reference, so there is nothing new to see.
    void retain(std::uint32_t references = 1) noexcept {
        count_.fetch_add(references, std::memory_order_relaxed);
    }

    // For an object that no other thread has seen yet.
    void retainUnshared() noexcept {
        count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }

    // Out of line: it is everywhere, and g++ would warn of a use after free.
    [[gnu::noinline]] void release(std::uint32_t references = 1) noexcept {
        // Each release publishes its holder's writes, and whoever finds itself last acquires them.
        if ((count_.load(std::memory_order_acquire) == references ||
             count_.fetch_sub(references, std::memory_order_acq_rel) == references) &&
            !isInherited()) {
            delete this;
        }
    }

private:
    std::atomic<std::uint32_t> count_{1};
    ProcessStamp origin_;
};

template <class T>
class Ptr {
public:
    Ptr() = default;
    Ptr(std::nullptr_t) noexcept {}
    explicit Ptr(T* object) noexcept : object_(object) {
        if (object_ != nullptr) {
            object_->retain();
        }
    }
    Ptr(const Ptr& other) noexcept : Ptr(other.object_) {}
    Ptr(Ptr&& other) noexcept : object_(other.leak()) {}
    template <std::derived_from<T> U>
    Ptr(Ptr<U> other) noexcept : object_(other.leak()) {}
    Ptr& operator=(Ptr other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    [[gnu::always_inline]] ~Ptr() {
        if (object_ != nullptr) {
            object_->release();
        }
    }

    static Ptr adopt(T* object) noexcept {
        Ptr handle;
        handle.object_ = object;
        return handle;
    }
    T* leak() noexcept { return std::exchange(object_, nullptr); }

    T* get() const noexcept { return object_; }
    T& operator*() const noexcept { return *object_; }
    T* operator->() const noexcept { return object_; }
    explicit operator bool() const noexcept { return object_ != nullptr; }
    bool operator==(const Ptr&) const = default;

private:
    T* object_ = nullptr;
};

template <std::derived_from<Counted> T, class... Args>
Ptr<T> make(Args&&... args) {
    return Ptr<T>::adopt(new T(std::forward<Args>(args)...));
}

} // namespace missive::detail

// ---- missive/detail/base/retrying_containers.hpp
// Containers for bookkeeping, which wait for memory when there is none. See allocation.hpp.

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace missive::detail {

template <class T>
struct RetryingAllocator {
    using value_type = T;

    RetryingAllocator() = default;
    template <class Other>
    RetryingAllocator(const RetryingAllocator<Other>& /*other*/) noexcept {}

    // Containers keep `count` under max_size(), so the product does not overflow.
    static T* allocate(std::size_t count) {
        static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
        return static_cast<T*>(
            allocateOrWait(count * sizeof(T))); // NOLINT(bugprone-sizeof-expression)
    }
    static void deallocate(T* block, std::size_t /*count*/) noexcept {
        ::operator delete(static_cast<void*>(block));
    }

    bool operator==(const RetryingAllocator&) const = default;
};

template <class T>
using RetryingVector = std::vector<T, RetryingAllocator<T>>;

template <class T>
using RetryingList = std::list<T, RetryingAllocator<T>>;

template <class Key, class Value>
using RetryingMap =
    std::map<Key, Value, std::less<>, RetryingAllocator<std::pair<const Key, Value>>>;

template <class Key, class Value>
using RetryingMultimap =
    std::multimap<Key, Value, std::less<>, RetryingAllocator<std::pair<const Key, Value>>>;

} // namespace missive::detail

// ---- missive/detail/base/alarm.hpp
// Alarm: something that Alarms can ring.

#include <cstdint>

namespace missive::detail {

class Alarm : public Counted {
public:
    // `cancelled` means that the env has ended before the time came.
    virtual void ring(bool cancelled) noexcept = 0;
    virtual bool isAsk() const noexcept = 0;

    Duration delay() const noexcept { return delay_; }

private:
    friend class Alarms;
    enum class State : std::uint8_t { Off, Undated, Dated };

    State state_ = State::Off; // guarded by the shard's lock, like place_ and slot_
    std::uint8_t shard_ = 0;
    RetryingMultimap<TimePoint, Alarm*>::iterator place_;
    Duration delay_{};
    std::uint32_t slot_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/base/pooled.hpp
// Pooled: a base for small, short-lived objects that one thread makes and another frees.
//
// Each thread keeps a stack of free blocks per size, and trades them with a shared depot in
// batches. Blocks come from operator new one by one, so what a burst leaves over is given back.
// If there is no memory for one, the pool waits for some: see allocation.hpp.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace missive::detail {

class BlockPool {
public:
    static constexpr std::size_t step = 16;
    static constexpr std::size_t largest = reusesBlocks ? 512 : 0;

    [[gnu::always_inline]] static void* allocate(std::size_t size) {
        if (size > largest) {
            return allocateOrWait(size);
        }
        Stack& stack = stacks()[classOf(size)];
        if (stack.count == 0) [[unlikely]] {
            return refill(classOf(size));
        }
        // The next few were last touched by another core. Without this, a thread that streams to
        // an endpoint ran 25% slower. Ping-pong and asks on one core were no different.
        prefetchToWrite(stack.blocks[stack.count > lookAhead ? stack.count - lookAhead : 0]);
        return stack.blocks[--stack.count];
    }

    [[gnu::always_inline]] static void deallocate(void* block, std::size_t size) noexcept {
        if (size > largest) {
            ::operator delete(block);
            return;
        }
        Stack& stack = stacks()[classOf(size)];
        if (stack.count == stack.capacity) [[unlikely]] {
            spill(block, classOf(size));
            return;
        }
        stack.blocks[stack.count++] = block;
    }

private:
    static constexpr std::size_t classes = largest / step + 1;
    // With batches of 32, a thread that streams to a remote endpoint ran 12% slower.
    static constexpr unsigned batch = 256;
    static constexpr unsigned lookAhead = 12;
    // For each size. Without a depot, a stream to a local endpoint ran five times slower. With
    // 1 MiB, bursts from 100 endpoints to one ran 13% slower.
    static constexpr std::size_t depotBytes = std::size_t{16} << 20U;

    struct Stack {
        void** blocks;
        unsigned count;
        unsigned capacity;
    };
    struct Depot {
        SpinLock lock;
        Relaxed<bool> isStocked;
        std::vector<void*> blocks;
    };

    using Depots = std::array<Depot, classes>;

    // Never destroyed: threads may end after static destructors have run. A child process makes
    // its own, since another thread may have been changing these.
    static inline constinit std::atomic<Depots*> depots_{nullptr};
    static inline const AtFork atFork_{[] { depots_ = nullptr; }};

    // The stacks have no destructor, which would cost a check at every use; this has one for them.
    struct ThreadExit {
        ThreadExit() = default;
        ThreadExit(const ThreadExit&) = delete;
        ThreadExit& operator=(const ThreadExit&) = delete;
        ~ThreadExit() {
            threadHasEnded() = true;
            for (std::size_t sizeClass = 0; sizeClass < classes; ++sizeClass) {
                Stack& stack = stacks()[sizeClass];
                giveBack(sizeClass, stack.count);
                delete[] stack.blocks;
                stack = {};
            }
        }
    };

    static constexpr std::size_t classOf(std::size_t size) noexcept { return (size - 1) / step; }
    static constexpr std::size_t sizeOf(std::size_t sizeClass) { return (sizeClass + 1) * step; }

    static std::array<Stack, classes>& stacks() noexcept {
        static constinit thread_local std::array<Stack, classes> perSize{};
        return perSize;
    }
    static bool& threadHasEnded() noexcept {
        static constinit thread_local bool ended = false;
        return ended;
    }
    static Depot& depot(std::size_t sizeClass) {
        Depots* depots = depots_;
        if (depots == nullptr) {
            std::unique_ptr<Depots> made(retrying([] { return new Depots; }));
            if (depots_.compare_exchange_strong(depots, made.get())) {
                depots = made.release();
            }
        }
        return (*depots)[sizeClass];
    }

    static bool prepare(Stack& stack) {
        if (stack.blocks == nullptr && !threadHasEnded()) {
            static thread_local const ThreadExit atExit;
            stack.blocks = new (std::nothrow) void*[std::size_t{2} * batch];
            stack.capacity = stack.blocks != nullptr ? 2 * batch : 0;
        }
        return stack.blocks != nullptr;
    }

    [[gnu::noinline]] static void* refill(std::size_t sizeClass) {
        Stack& stack = stacks()[sizeClass];
        if (prepare(stack) && depot(sizeClass).isStocked) {
            Depot& shared = depot(sizeClass);
            const Locked guard(shared.lock);
            stack.count = static_cast<unsigned>(std::min<std::size_t>(batch, shared.blocks.size()));
            std::copy(shared.blocks.end() - stack.count, shared.blocks.end(), stack.blocks);
            shared.blocks.resize(shared.blocks.size() - stack.count);
            shared.isStocked = !shared.blocks.empty();
        }
        return stack.count > 0 ? stack.blocks[--stack.count] : allocateOrWait(sizeOf(sizeClass));
    }

    [[gnu::noinline]] static void spill(void* block, std::size_t sizeClass) noexcept {
        Stack& stack = stacks()[sizeClass];
        if (!prepare(stack)) {
            ::operator delete(block);
            return;
        }
        giveBack(sizeClass, std::min(stack.count, batch));
        stack.blocks[stack.count++] = block;
    }

    static void giveBack(std::size_t sizeClass, unsigned count) noexcept {
        Stack& stack = stacks()[sizeClass];
        stack.count -= count;
        void** const first = stack.blocks + stack.count;
        Depot& shared = depot(sizeClass);
        Locked guard(shared.lock);
        if (shared.blocks.size() * sizeOf(sizeClass) < depotBytes && !ranOutOfMemory([&] {
                shared.blocks.insert(shared.blocks.end(), first, first + count);
            })) {
            shared.isStocked = !shared.blocks.empty();
            return;
        }
        guard.unlock();
        std::for_each_n(first, count, [](void* block) { ::operator delete(block); });
    }
};

struct Pooled {
    [[gnu::always_inline]] static void* operator new(std::size_t size) {
        return BlockPool::allocate(size);
    }
    [[gnu::always_inline]] static void operator delete(void* block, std::size_t size) noexcept {
        BlockPool::deallocate(block, size);
    }
    static void* operator new(std::size_t size, std::align_val_t alignment) {
        return retrying([=] { return ::operator new(size, alignment); });
    }
    static void operator delete(void* block, std::align_val_t alignment) noexcept {
        ::operator delete(block, alignment);
    }
};

} // namespace missive::detail

// ---- missive/api/error.hpp
// RpcError: the one exception type, and the codes that callers branch on.

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iosfwd>
#include <stdexcept>
#include <string>
#include <string_view>

namespace missive {

// The numbers travel on the wire: append, never reorder.
enum class Errc : std::uint8_t {
    Timeout,
    Aborted,
    EndpointNotFound,
    EndpointStopped,
    EnvStopped,
    NameTaken,
    HandlerFailed,
    NoReply,
    Unreachable,
    ConnectionLost,
    UnknownMessage,
    BadMessage,
    TooLarge,
    Overloaded,
    WouldDeadlock,
    InvalidAddress,
    InvalidConfig,
    BindFailed,
    AuthFailed,
    FileNotFound,
};

namespace detail {
inline constexpr auto errcNames = std::to_array<std::string_view>({
    "Timeout",        "Aborted",       "EndpointNotFound", "EndpointStopped", "EnvStopped",
    "NameTaken",      "HandlerFailed", "NoReply",          "Unreachable",     "ConnectionLost",
    "UnknownMessage", "BadMessage",    "TooLarge",         "Overloaded",      "WouldDeadlock",
    "InvalidAddress", "InvalidConfig", "BindFailed",       "AuthFailed",      "FileNotFound",
});
} // namespace detail

constexpr std::string_view errcName(Errc code) {
    return detail::errcNames.at(static_cast<std::size_t>(code));
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, Errc code) {
    return out << errcName(code);
}

class [[gnu::visibility("default")]] RpcError : public std::runtime_error {
public:
    [[gnu::cold, gnu::noinline]] RpcError(Errc code, const std::string& text,
                                          bool mayHaveRun = false)
        : std::runtime_error(baseWith(text)), code_(code), mayHaveRun_(mayHaveRun) {}

    // The text is "<subject>: <cause>".
    [[gnu::cold, gnu::noinline]] RpcError(Errc code, const std::string& subject,
                                          std::string_view cause, bool mayHaveRun)
        : RpcError(code, detail::join({subject, ": ", cause}), mayHaveRun) {
        causeStart_ = static_cast<std::uint32_t>(subject.size() + 2);
    }

    // A copy has its own text. The base would share it, by a count that ThreadSanitizer cannot see.
    [[gnu::cold, gnu::noinline]] RpcError(const RpcError& other)
        : RpcError(other.code_, detail::join({other.what()}), other.mayHaveRun_) {
        causeStart_ = other.causeStart_;
    }
    RpcError(RpcError&&) noexcept = default;
    RpcError& operator=(const RpcError& other) { return *this = RpcError(other); }
    RpcError& operator=(RpcError&&) noexcept = default;
    ~RpcError() override = default;

    // The text, without what was being done and to whom.
    const char* cause() const noexcept { return what() + causeStart_; }

    Errc code() const noexcept { return code_; }

    // False only when the handler certainly never saw the message, so that retrying is safe.
    bool mayHaveRun() const noexcept { return mayHaveRun_; }

private:
    static std::runtime_error baseWith(const std::string& text) {
        return detail::retrying([&] { return std::runtime_error(text); });
    }

    Errc code_;
    bool mayHaveRun_;
    std::uint32_t causeStart_ = 0;
};

namespace detail {

// The cause of a failure for lack of memory.
[[gnu::cold]] inline RpcError outOfMemory(Errc code) {
    return {code, join({"this process ran out of memory"})};
}

[[gnu::cold]] inline std::string textOf(const std::exception_ptr& error) {
    try {
        if (error) {
            std::rethrow_exception(error);
        }
        return join({"no cause was given"});
    } catch (const std::exception& thrown) {
        return join({thrown.what()});
    } catch (...) {
        return join({"an exception that is no std::exception"});
    }
}

} // namespace detail
} // namespace missive

// ---- missive/detail/base/host_names.hpp
// Host names and IP literals as text: checking, normalising and classifying them.
//
// Nothing here resolves a name.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#if !defined(_WIN32)
#include <arpa/inet.h>
#include <sys/socket.h>
#endif

namespace missive::detail {

#if defined(_WIN32)
// As in <ws2tcpip.h>, which would bring <windows.h> into every file that defines an endpoint.
extern "C" __declspec(dllimport) int __stdcall inet_pton(int family, const char* text, void* ip);
inline constexpr int ipv4Family = 2;
inline constexpr int ipv6Family = 23;
#else
inline constexpr int ipv4Family = AF_INET;
inline constexpr int ipv6Family = AF_INET6;
#endif

[[noreturn, gnu::cold]] inline void throwInvalidAddress(std::string_view input,
                                                        std::string_view cause) {
    constexpr std::size_t longestQuote = 200;
    throw RpcError(Errc::InvalidAddress,
                   join({"invalid address \"", printable(input.substr(0, longestQuote)),
                         input.size() > longestQuote ? "...\": " : "\": ", cause}));
}

constexpr std::string_view trimmed(std::string_view text) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// Unlike std::tolower, this does not depend on the locale.
constexpr char lowerCase(char c) noexcept {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

constexpr bool equalIgnoringCase(std::string_view text, std::string_view lower) noexcept {
    return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                      [](char a, char b) { return lowerCase(a) == b; });
}

constexpr bool isNameCharacter(char c) noexcept {
    c = lowerCase(c);
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '.' || c == '_';
}

// An IPv6 address, or an IPv4 address mapped into IPv6.
using IpBytes = std::array<std::uint8_t, 16>;

// Takes no brackets, and ignores the zone of an IPv6 address.
inline std::optional<IpBytes> parseIp(std::string_view text) noexcept {
    const bool isIpv6 = text.find(':') != text.npos;
    text = isIpv6 ? text.substr(0, text.find('%')) : text;
    std::array<char, 46> terminated{}; // INET6_ADDRSTRLEN
    // The system would stop at a NUL. Some read "0127" as decimal, where resolvers read octal.
    if (text.size() >= terminated.size() || text.find('\0') != text.npos ||
        (!isIpv6 && text.starts_with('0'))) {
        return std::nullopt;
    }
    text.copy(terminated.data(), text.size());
    IpBytes ip{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    const int parsed = isIpv6 ? inet_pton(ipv6Family, terminated.data(), ip.data())
                              : inet_pton(ipv4Family, terminated.data(), &ip[12]);
    return parsed == 1 ? std::optional(ip) : std::nullopt;
}

constexpr bool isIpv4(const IpBytes& ip) noexcept {
    return ip == IpBytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ip[12], ip[13], ip[14], ip[15]};
}

constexpr bool isLoopback(const IpBytes& ip) noexcept {
    return isIpv4(ip) ? ip[12] == 127
                      : ip == IpBytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
}

constexpr std::string_view withoutBrackets(std::string_view host) noexcept {
    return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

inline bool isLoopbackHost(std::string_view host) noexcept {
    host = withoutBrackets(host);
    return equalIgnoringCase(host, "localhost") || equalIgnoringCase(host, "localhost.") ||
           isLoopback(parseIp(host).value_or(IpBytes{}));
}

inline bool isWildcardHost(std::string_view host) noexcept {
    host = withoutBrackets(host);
    // Resolvers also take "0" and "0.0" for 0.0.0.0.
    return (host.starts_with('0') && host.find_first_not_of("0.") == std::string_view::npos) ||
           parseIp(host) == IpBytes{} || parseIp(host) == parseIp("::ffff:0.0.0.0");
}

// Lower case, except for an IPv6 zone, with neither blanks nor brackets around it.
// Errors quote `source`, the text that the host came from.
inline std::string normalizeHost(std::string_view text, std::string_view source) {
    constexpr std::size_t longestHost = 255;
    const auto isName = [](std::string_view name) {
        return !name.empty() && std::all_of(name.begin(), name.end(), isNameCharacter);
    };
    text = trimmed(text);
    std::string host(withoutBrackets(text));
    const std::size_t zone = std::min(host.find('%'), host.size());
    if (host.empty()) {
        throwInvalidAddress(source, "the host is missing");
    }
    if (host.size() > longestHost) {
        throwInvalidAddress(source, "the host is longer than 255 characters");
    }
    if (const bool hasColon = host.find(':') != host.npos; hasColon || host.size() != text.size()) {
        if (!hasColon || !parseIp(host) || (zone < host.size() && !isName(host.substr(zone + 1)))) {
            throwInvalidAddress(source, "a host with brackets or colons must be an IPv6 address");
        }
    } else if (!isName(host)) {
        throwInvalidAddress(source, "a host may hold only letters, digits, '-', '.' and '_'");
    }
    std::transform(host.data(), host.data() + zone, host.data(), lowerCase);
    return host;
}

inline std::string normalizeHost(std::string_view text) {
    return normalizeHost(text, text);
}

} // namespace missive::detail

// ---- missive/detail/base/parse_number.hpp
// parseNumber: text as a number, whatever the locale.

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <concepts>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace missive::detail {

// None unless the whole text is a number that fits. A base may be given for integers.
template <class Number, std::same_as<int>... Base>
std::optional<Number> parseNumber(std::string_view text, Base... base) noexcept {
    Number number{};
    const char* const end = std::to_address(text.end());
    const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number, base...);
    return error == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

#if defined(_LIBCPP_VERSION) && _LIBCPP_VERSION < 200000
// That library has no from_chars for these types.
template <std::floating_point Number>
std::optional<Number> parseNumber(std::string_view text) {
    static const locale_t classic = newlocale(LC_ALL_MASK, "C", nullptr);
    const std::string terminated(text);
    char* stop = nullptr;
    errno = 0;
    const Number number = std::same_as<Number, float>
                              ? strtof_l(terminated.c_str(), &stop, classic)
                              : strtod_l(terminated.c_str(), &stop, classic);
    const bool fits = errno == 0 || std::fpclassify(number) == FP_SUBNORMAL;
    return fits && !text.empty() && stop == std::to_address(terminated.end())
               ? std::optional(number)
               : std::nullopt;
}
#endif

} // namespace missive::detail

// ---- missive/api/address.hpp
// RpcAddress and RpcEndpointAddress: where an env listens, where an endpoint lives, and their URLs.
//
// fromUrl and toUrl are each other's inverse. Hosts compare as text and are never resolved.
// Malformed text throws RpcError with InvalidAddress, quoting the text and naming the cause.

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

namespace missive {

struct RpcAddress {
    std::string host; // an IPv6 address has no brackets here
    std::uint16_t port = 0;

    // Takes missive://host:port, spark://host:port or host:port.
    static RpcAddress fromUrl(std::string_view url);

    std::string hostPort() const {
        const bool needsBrackets = host.find(':') != std::string::npos && !host.starts_with('[');
        return detail::join({needsBrackets ? "[" : "", host, needsBrackets ? "]:" : ":", port});
    }
    std::string toUrl() const;

    void serialize(auto& ar) { ar(host, port); }
    auto operator<=>(const RpcAddress&) const = default;
};

struct RpcEndpointAddress {
    std::optional<RpcAddress> address; // none when the owner is in client mode
    std::string name;

    // Takes missive://name@host:port or missive-client://name, and the same with spark.
    static RpcEndpointAddress fromUrl(std::string_view url);
    std::string toUrl() const;

    void serialize(auto& ar) { ar(address, name); }
    auto operator<=>(const RpcEndpointAddress&) const = default;
};

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const RpcAddress& address) {
    return out << address.hostPort();
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const RpcEndpointAddress& address) {
    return out << address.toUrl();
}

namespace detail {

// Escapes every byte but letters, digits, "-._~" and those in `alsoKept`.
inline std::string percentEncode(std::string_view text, std::string_view alsoKept = {}) {
    std::string encoded;
    for (const char c : text) {
        if (isNameCharacter(c) || c == '~' || alsoKept.find(c) != std::string_view::npos) {
            encoded += c;
        } else {
            appendHex(encoded += '%', static_cast<unsigned char>(c), 2);
        }
    }
    return encoded;
}

// Errors quote `source`, the text that this came from.
inline std::string percentDecode(std::string_view text, std::string_view source) {
    std::string decoded;
    for (; !text.empty(); text.remove_prefix(1)) {
        if (text[0] != '%') {
            decoded += text[0];
            continue;
        }
        const auto byte = parseNumber<std::uint8_t>(text.substr(1, 2), 16);
        if (!byte || text.size() < 3) {
            throwInvalidAddress(source, "'%' must be followed by two hexadecimal digits");
        }
        decoded += static_cast<char>(*byte);
        text.remove_prefix(2);
    }
    return decoded;
}

inline std::string percentDecode(std::string_view text) {
    return percentDecode(text, text);
}

// In a URL, the '%' before an IPv6 zone is itself escaped (RFC 6874). These two convert the
// zone of the first host in brackets, and leave any other text as it is.
inline constexpr std::string_view escapedZoneMark = "%25";

inline std::string withZoneEscaped(std::string text) {
    const std::size_t mark = text.find('%', text.find('['));
    return mark == text.npos ? text : text.replace(mark, 1, escapedZoneMark);
}

// A bare '%', as in hostPort(), is left alone. So is the zone whose number is 25.
inline std::string withZoneUnescaped(std::string text) {
    const std::size_t mark = text.find('%', text.find('['));
    const std::string_view zone = std::string_view(text).substr(std::min(mark, text.size()));
    const bool isEscaped = zone.starts_with(escapedZoneMark) && !zone.starts_with("%25]");
    return isEscaped ? text.replace(mark, escapedZoneMark.size(), "%") : text;
}

// A URL of the form [scheme://]authority[/], taken apart.
class UrlParts {
public:
    explicit UrlParts(std::string_view url) : url_(url), rest_(trimmed(url)) {
        if (const std::size_t end = rest_.find("://"); end != std::string_view::npos) {
            scheme_ = rest_.substr(0, end);
            rest_.remove_prefix(end + 3);
        }
        if (rest_.ends_with('/')) {
            rest_.remove_suffix(1);
        }
        require(rest_.find_first_of("/?#") == std::string_view::npos,
                "it may have no path, query or fragment");
        require(std::none_of(rest_.begin(), rest_.end(),
                             [](unsigned char c) { return c <= ' ' || c == 0x7f; }),
                "it may hold no blank or control character");
    }

    bool hasScheme() const noexcept { return scheme_.has_value(); }
    bool isServer() const noexcept { return schemeIs("missive") || schemeIs("spark"); }
    bool isClient() const noexcept {
        return schemeIs("missive-client") || schemeIs("spark-client");
    }
    bool hasAtSign() const noexcept { return rest_.find('@') != std::string_view::npos; }

    std::string name() const {
        const std::string_view name = rest_.substr(0, rest_.find('@'));
        require(!name.empty(), "the endpoint's name is missing");
        return percentDecode(name, url_);
    }

    RpcAddress address() const {
        const std::string_view hostPort = rest_.substr(rest_.find('@') + 1);
        const std::size_t colon = hostPort.rfind(':');
        require(colon != std::string_view::npos && !hostPort.ends_with(']'), "the port is missing");
        const std::string_view host = hostPort.substr(0, colon);
        require(host.starts_with('[') || host.find(':') == std::string_view::npos,
                "it needs one host and one port, with an IPv6 address in brackets");
        const auto port = parseNumber<std::uint16_t>(hostPort.substr(colon + 1));
        if (!port) {
            throwInvalidAddress(url_, "the port must be a number from 0 to 65535");
        }
        return {.host = normalizeHost(withZoneUnescaped(std::string(host)), url_), .port = *port};
    }

    void require(bool condition, std::string_view cause) const {
        if (!condition) {
            throwInvalidAddress(url_, cause);
        }
    }

private:
    bool schemeIs(std::string_view scheme) const noexcept {
        return equalIgnoringCase(scheme_.value_or(""), scheme);
    }

    std::string_view url_;
    std::string_view rest_;
    std::optional<std::string_view> scheme_;
};

} // namespace detail

inline RpcAddress RpcAddress::fromUrl(std::string_view url) {
    const detail::UrlParts parts(url);
    parts.require(parts.isServer() || !parts.hasScheme(), "expected missive://host:port");
    parts.require(!parts.hasAtSign(), "the address of an env names no endpoint");
    return parts.address();
}

inline std::string RpcAddress::toUrl() const {
    return "missive://" + detail::withZoneEscaped(hostPort());
}

inline RpcEndpointAddress RpcEndpointAddress::fromUrl(std::string_view url) {
    const detail::UrlParts parts(url);
    if (parts.isClient()) {
        parts.require(!parts.hasAtSign(), "expected missive-client://name");
        return {.address = std::nullopt, .name = parts.name()};
    }
    parts.require(parts.isServer() && parts.hasAtSign(), "expected missive://name@host:port");
    return {.address = parts.address(), .name = parts.name()};
}

inline std::string RpcEndpointAddress::toUrl() const {
    const std::string encoded = detail::percentEncode(name);
    return address ? detail::join(
                         {"missive://", encoded, "@", detail::withZoneEscaped(address->hostPort())})
                   : "missive-client://" + encoded;
}

} // namespace missive

template <>
struct std::hash<missive::RpcAddress> {
    std::size_t operator()(const missive::RpcAddress& address) const noexcept {
        return (std::hash<std::string>{}(address.host) * 31) + address.port;
    }
};

template <>
struct std::hash<missive::RpcEndpointAddress> {
    std::size_t operator()(const missive::RpcEndpointAddress& endpoint) const noexcept {
        return (std::hash<std::optional<missive::RpcAddress>>{}(endpoint.address) * 31) +
               std::hash<std::string>{}(endpoint.name);
    }
};

// ---- missive/api/peer.hpp
// Peer: one life of one env.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

namespace missive {

// A peer is its id: two with the same id are equal, however their addresses are spelled.
struct Peer {
    std::uint64_t id = 0;                // random, new at each start; 0 while unknown
    std::optional<RpcAddress> address{}; // where it says it listens; none in client mode

    std::string toString() const {
        return detail::retrying([this] {
            std::string text;
            detail::appendHex(text, id, 16);
            return address ? detail::join({text, " at ", address->hostPort()}) : text;
        });
    }

    bool operator==(const Peer& other) const noexcept { return id == other.id; }
    std::strong_ordering operator<=>(const Peer& other) const noexcept { return id <=> other.id; }

    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const Peer& peer) {
        return out << peer.toString();
    }
};

} // namespace missive

template <>
struct std::hash<missive::Peer> {
    std::size_t operator()(const missive::Peer& peer) const noexcept {
        return std::hash<std::uint64_t>{}(peer.id);
    }
};

// ---- missive/detail/base/identity.hpp
// Identity: where an endpoint lives, as a ref carries it.

#include <string>

namespace missive::detail {

struct Identity {
    Peer owner;
    std::string name;
    bool isDialable = true; // false once a loopback address has left its host

    bool hasUsableAddress() const noexcept { return owner.address && isDialable; }
    std::string uri() const {
        return retrying([this] { return RpcEndpointAddress{owner.address, name}.toUrl(); });
    }
};

} // namespace missive::detail

// ---- missive/detail/base/scoped.hpp
// Scoped: gives a variable another value until the end of the scope.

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

// ---- missive/detail/dispatch/context.hpp
// Context: what the current thread is in the middle of.

#include <cstdint>

namespace missive::detail {

class Actor;

// The cause of a piece of work. Work from one source keeps its order, and back-pressure holds it
// back as a whole. An endpoint's id is its address; the two top bits mark the other kinds.
using SourceId = std::uint64_t;
inline constexpr SourceId noSource = 0;     // the library's own steps, which are never held back
inline constexpr SourceId plainThreads = 1; // all threads outside endpoints, as one
inline constexpr SourceId timerBit = SourceId{1} << 62U;
inline constexpr SourceId peerBit = SourceId{1} << 63U;

inline SourceId sourceOf(const void* endpoint) noexcept {
    return reinterpret_cast<std::uintptr_t>(endpoint);
}

struct Context {
    Actor* actor = nullptr;             // the endpoint whose code is running
    SourceId source = noSource;         // what caused that code to run
    const void* lastOverfull = nullptr; // the destination that it last reported as full
    Counted* lease = nullptr;           // a coroutine holds it; see policies/concurrency.hpp
    bool isReaction = false;            // the code is a then(), or a coroutine that has resumed
    bool awaitHoldsMailbox = true;      // false where handlers may overlap
    bool servesForeignAwait = false;    // see policies/foreign_waits.hpp
    bool mayBlock = true;               // false in the env's hooks, whose threads everyone needs
    bool hasBlocked = false;            // the turn has waited on its thread, and so has been long
    std::uint8_t lateCallbacks = 0;     // see typed/callbacks.hpp
};

// Visible, so that shared libraries built with hidden visibility all see the same one.
[[gnu::visibility("default")]] inline constinit thread_local Context currentContext{};

} // namespace missive::detail

// ---- missive/detail/base/cause.hpp
// Cause: why something was not delivered or answered, without saying what or to whom.

#include <string>

namespace missive::detail {

struct Cause {
    Errc code;
    Retrying<std::string> text;
    bool mayHaveRun = false;

    static Cause envStopped() { return {Errc::EnvStopped, "the env has shut down"}; }
    static Cause inherited() {
        return {Errc::EnvStopped, "the env belongs to the process that forked this one"};
    }
    static Cause waiterStopped() {
        return {Errc::EndpointStopped, "the waiting endpoint has stopped"};
    }
};

} // namespace missive::detail

// ---- missive/detail/base/load.hpp
// Load: an amount of messages, by count and by size. A plain value.

#include <cstdint>

namespace missive::detail {

struct Load {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;

    bool reaches(const Load& limit) const noexcept {
        return messages >= limit.messages || bytes >= limit.bytes;
    }
    // The greater of the two ratios: 1 is full. Neither part of `capacity` may be zero.
    double fractionOf(const Load& capacity) const noexcept {
        const double byCount =
            static_cast<double>(messages) / static_cast<double>(capacity.messages);
        const double bySize = static_cast<double>(bytes) / static_cast<double>(capacity.bytes);
        return byCount > bySize ? byCount : bySize;
    }
    Load operator+(const Load& other) const noexcept {
        return {messages + other.messages, bytes + other.bytes};
    }
    Load operator-(const Load& other) const noexcept {
        return {messages - other.messages, bytes - other.bytes};
    }
    void operator+=(const Load& other) noexcept { *this = *this + other; }
    void operator-=(const Load& other) noexcept { *this = *this - other; }
};

} // namespace missive::detail

// ---- missive/detail/dispatch/dispatcher.hpp
// Dispatcher: what the cells and promises of one env share, and ask of it.
//
// Threads: any.

#include <atomic>
#include <cstdint>

namespace missive::detail {

class Promise;
class Target;

struct MailboxLimits {
    Load capacity; // from here on senders are slowed
    Load maximum;  // from here on they are refused
};

enum class Stage : std::uint8_t {
    Running,
    Stopping, // only the env's own handlers may still start work
    Overdue,  // shutdownTimeout has passed: what is queued becomes dead letters
};

class Dispatcher : public Counted {
public:
    explicit Dispatcher(const MailboxLimits& mailboxes) noexcept : limits(mailboxes) {}

    // In the child of a fork, an inherited env counts as stopped. See fork.hpp.
    bool isInherited() const noexcept { return process.isInherited(); }
    bool isStopping() const noexcept { return stage != Stage::Running || isInherited(); }

    virtual TimePoint now() const noexcept = 0;
    virtual Ptr<Promise> delayUntil(Target& owner, TimePoint deadline) = 0;

    // Fails the promise with an error that also names its message and its target.
    virtual void fail(Promise& promise, const Cause& cause) noexcept = 0;
    // Its alarm has rung, or was cancelled because the env has ended.
    virtual void expire(Promise& promise, bool isCancelled) noexcept = 0;
    // Disarms the promise's alarm, and counts it if it has failed. Called under its lock.
    virtual void recordOutcome(Promise& promise) noexcept = 0;

    // Every turn reads these, so they keep off the cache line of the count, which spawns write.
    alignas(64) const MailboxLimits limits;
    const ProcessStamp process;
    std::atomic<Stage> stage{Stage::Running};
    std::atomic<bool> isKilled{false}; // of the user's code, only destructors may still run
};

} // namespace missive::detail

// ---- missive/detail/dispatch/target.hpp
// Destination: anything that fills up with messages. Target: a destination that a ref can point to.
//
// Threads: any.

#include <cstdint>
#include <string>

namespace missive::detail {

class HoldQueue; // for these two, see policies/
struct Probe;

// A waiting sender goes on when the fill has fallen to this, so that it can work in long runs.
inline constexpr double roomyFill = 7.0 / 8;

class Destination : public Counted {
public:
    // Its load as a fraction of its capacity. At 1 it is full.
    virtual double fill() = 0;
    // Grows as long as it gets through its messages.
    virtual std::uint64_t progress() = 0;

    // Senders wait in this queue, which alone calls the next two.
    virtual HoldQueue& holds() = 0;
    // Settles the promise at `roomyFill`. There is one such wait at a time.
    virtual void awaitRoom(Promise& promise) = 0;
    // Settles the promise once all that `sender` has sent so far is handled, if it can tell.
    virtual void awaitHandled(Promise& /*promise*/, SourceId /*sender*/) {}

    virtual void probe(const Probe& /*probe*/) {}
};

class Target : public Destination {
public:
    bool isLocal() const noexcept { return isLocal_; }
    Dispatcher& dispatcher() const noexcept { return *dispatcher_; }
    virtual Identity identity() const = 0;
    virtual Peer peer() const = 0;

    // The source of the messages that it sends.
    virtual SourceId asSource() const { return sourceOf(this); }

    // What the last delivery found. It spares most senders the lock that fill() takes.
    bool seemsFull() const noexcept { return seemsFull_; }

    // Fails the promise when the endpoint has ended, after its last message to `watcher`.
    virtual void awaitStop(Promise& promise, const std::string& watcher) = 0;

    // Forgets a promise that is being given up. With `recall`, its message is discarded if that
    // has not left yet. Returns whether the message may be, or have been, handled.
    virtual bool withdraw(Promise& promise, bool recall) noexcept = 0;

protected:
    Target(Dispatcher& dispatcher, bool isLocal) noexcept
        : isLocal_(isLocal), seemsFull_(!isLocal), dispatcher_(&dispatcher) {}

    void noteFull(bool full) noexcept {
        // Writing only a change keeps the cache line shared between senders.
        if (full != seemsFull_) [[unlikely]] {
            seemsFull_ = full;
        }
    }

private:
    bool isLocal_;
    Relaxed<bool> seemsFull_;
    Ptr<Dispatcher> dispatcher_;
};

} // namespace missive::detail

// ---- missive/detail/dispatch/promise.hpp
// Promise: anything that is waited for. An ask, a timer, a watch and a wait for room all end the
// same way: exactly once, whichever of the answer, the timeout and a cancellation comes first.
//
// Threads: any. Whoever settles a promise holds a reference to it, and no lock.

#include <atomic>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

namespace missive::detail {

class PromiseListener {
public:
    // Called once, on the thread that settles the promise.
    virtual void onSettled(Promise& promise) noexcept = 0;

protected:
    ~PromiseListener() = default;
};

enum class Purpose : std::uint8_t {
    Reply,     // to an ask
    Room,      // in a full destination
    Stop,      // of a watched endpoint
    Delay,     // of a timer
    Operation, // anything else, such as a lookup
};

class Promise : public Alarm, public Pooled {
public:
    Promise(Target& target, Purpose purpose) noexcept : purpose_(purpose), target_(&target) {}

    Target& target() const noexcept { return *target_; }
    Purpose purpose() const noexcept { return purpose_; }
    bool isAsk() const noexcept final { return purpose_ == Purpose::Reply; }

    // Acquire pairs with the release in settle(): whoever reads true may read the outcome.
    bool isSettled() const noexcept { return settled_.load(std::memory_order_acquire); }
    const std::optional<RpcError>& error() const noexcept { return error_; }

    // Call this before the promise is armed, and so before it is shared. An ask is kept alive by
    // whoever owes its answer; anything else keeps itself until it is settled.
    void prepareToArm(const char* setting) noexcept {
        setting_ = setting;
        isArmed_ = true;
        if (!isAsk()) {
            retainUnshared();
        }
    }
    const char* setting() const noexcept { return setting_; } // where its timeout came from

    void succeed() noexcept {
        settle([] {});
    }
    void failWith(RpcError error) noexcept {
        settle([&] { error_ = std::move(error); });
    }
    void fail(const Cause& cause) noexcept { target_->dispatcher().fail(*this, cause); }

    // Ends the wait from this side.
    [[gnu::cold]] void giveUp(Cause cause) noexcept {
        if (!failIfInherited() && !isSettled()) {
            const bool recall = cause.code == Errc::Timeout || cause.code == Errc::Aborted;
            cause.mayHaveRun = withdraw(recall);
            fail(cause);
        }
    }

    // In a child process nothing would settle a promise of an inherited env, and its lock may be
    // held for good. Returns whether it is such a one, and so has now ended.
    [[gnu::always_inline]] bool failIfInherited() noexcept {
        return target_->dispatcher().isInherited() && failAsInherited();
    }

    // How it ends then. Its listener is the parent's business, and error_ may be half written.
    [[gnu::cold]] void failInChild(RpcError error) noexcept {
        const Locked guard(forkLock);
        if (!isSettled()) {
            std::construct_at(&error_, std::move(error));
            settled_.store(true, std::memory_order_release);
        }
    }

    // There is room for one listener. If the promise is settled, it is called at once.
    void listen(PromiseListener& listener) noexcept {
        if (failIfInherited()) {
            listener.onSettled(*this);
            return;
        }
        Locked guard(lock_);
        if (isSettled()) {
            guard.unlock();
            listener.onSettled(*this);
        } else {
            listener_ = &listener;
        }
    }

    // For the library's own brief reactions. User code belongs in a mailbox or a job.
    template <std::invocable<Promise&> F>
    void whenSettled(F reaction) {
        struct Reaction final : PromiseListener, Pooled {
            explicit Reaction(F&& f) : body(std::move(f)) {}
            void onSettled(Promise& promise) noexcept override {
                body(promise);
                delete this;
            }
            F body;
        };
        listen(*new Reaction(std::move(reaction)));
    }

    Relaxed<bool> isTaken;                // a future's outcome is taken once
    Relaxed<bool> hasLostAwaiter;         // the coroutine that awaited it has been destroyed
    std::uint64_t ticket = 0;             // its key in whichever table holds it, under that lock
    const MessageType* message = nullptr; // what was asked

protected:
    // It is being given up. Returns whether its message may have run.
    virtual bool withdraw(bool recall) noexcept {
        return purpose_ != Purpose::Room && target_->withdraw(*this, recall);
    }

    template <class Store>
    void settle(const Store& store) noexcept {
        if (failIfInherited()) {
            return;
        }
        Locked guard(lock_);
        if (isSettled()) {
            return;
        }
        store();
        // Disarmed and counted first, so that whoever sees the outcome no longer counts it as
        // pending.
        if (isArmed_ || error_) {
            target_->dispatcher().recordOutcome(*this);
        }
        settled_.store(true, std::memory_order_release);
        PromiseListener* const listener = listener_;
        guard.unlock();
        if (listener != nullptr) {
            listener->onSettled(*this);
        }
        if (isArmed_ && !isAsk()) {
            release();
        }
    }

private:
    [[gnu::cold, gnu::noinline]] bool failAsInherited() noexcept {
        fail(Cause::inherited());
        return true;
    }

    void ring(bool cancelled) noexcept override { target_->dispatcher().expire(*this, cancelled); }

    SpinLock lock_; // guards listener_, and the outcome until it is settled
    std::atomic<bool> settled_{false};
    bool isArmed_ = false;
    Purpose purpose_;
    PromiseListener* listener_ = nullptr;
    Ptr<Target> target_;
    const char* setting_ = "";
    std::optional<RpcError> error_;
};

// Promises that wait for one thing, oldest first. Its owner guards it.
class PromiseSet {
public:
    bool empty() const noexcept { return promises_.empty(); }

    void add(Promise& promise) {
        promise.ticket = empty() ? 0 : promises_.rbegin()->first + 1;
        promises_.emplace_hint(promises_.end(), promise.ticket, &promise);
    }
    // The caller holds a reference, so none is destroyed under the owner's lock.
    void remove(const Promise& promise) noexcept {
        if (const auto found = promises_.find(promise.ticket);
            found != promises_.end() && found->second.get() == &promise) {
            promises_.erase(found);
        }
    }

    void succeedAll() const noexcept {
        for (const auto& [ticket, promise] : promises_) {
            promise->succeed();
        }
    }
    void failAll(const Cause& cause) const noexcept {
        for (const auto& [ticket, promise] : promises_) {
            promise->fail(cause);
        }
    }

private:
    RetryingMap<std::uint64_t, Ptr<Promise>> promises_;
};

inline Ptr<Promise> delayFor(Target& owner, Duration delay) {
    return owner.dispatcher().delayUntil(owner, saturatingAdd(owner.dispatcher().now(), delay));
}

} // namespace missive::detail

// ---- missive/detail/typed/access.hpp
// Access: the library's way to the insides of the public classes, which befriend it.

#include <utility>

namespace missive::detail {

struct Access {
    template <class Handle, class... Args>
    static Handle make(Args&&... args) {
        return Handle(std::forward<Args>(args)...);
    }
    template <class Handle>
    static auto& inside(Handle& handle) noexcept {
        return handle.inside_;
    }
    template <class Handle>
    static Ptr<Promise> claim(Handle future) {
        future.claim();
        return std::move(future.inside_);
    }
    template <class Option>
    static auto makeRunner(const Option& option) {
        return option.makeRunner();
    }
    template <class Source, class Config>
    static auto makePlatform(const Source& source, const Config& config)
        -> decltype(source.makePlatform(config)) {
        return source.makePlatform(config);
    }
};

} // namespace missive::detail

// ---- missive/api/any_ref.hpp
// AnyRef: the base of every ref. It says which endpoint that is, whatever its protocol.
//
// Threads: any, and a ref may outlive its env.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <utility>

namespace missive {

class AnyRef {
public:
    explicit operator bool() const noexcept { return static_cast<bool>(inside_); }

    // Empty for an endpoint made by spawn().
    std::string name() const {
        std::string name = identity().name;
        return name.starts_with(detail::unnamedPrefix) ? std::string() : name;
    }
    // Throws InvalidAddress if the owner is in client mode.
    RpcAddress address() const {
        const detail::Identity where = identity();
        if (!where.owner.address) {
            throw RpcError(Errc::InvalidAddress, where.uri() + " has no address: nothing listens");
        }
        return *where.owner.address;
    }
    std::string uri() const { return inside_ ? identity().uri() : std::string(); }

    // The env last reached through this ref. Its id is 0 before the first connection.
    Peer peer() const { return inside_ ? inside_->peer() : Peer(); }

    // Equal when name and address are; without a usable address, name and owner.
    friend std::strong_ordering operator<=>(const AnyRef& left, const AnyRef& right) {
        return left.inside_ == right.inside_ ? std::strong_ordering::equal
                                             : left.key() <=> right.key();
    }
    friend bool operator==(const AnyRef& left, const AnyRef& right) {
        return (left <=> right) == 0;
    }

    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const AnyRef& ref) {
        return out << (ref ? ref.uri() : std::string("(empty ref)"));
    }

    std::size_t hash() const { return std::hash<std::string>{}(identity().name); }

protected:
    AnyRef() = default;
    explicit AnyRef(detail::Ptr<detail::Target> target) noexcept : inside_(std::move(target)) {}

    detail::Target& target() const {
        if (!inside_) [[unlikely]] {
            throw RpcError(Errc::InvalidAddress, "this RpcEndpointRef is empty");
        }
        return *inside_;
    }

private:
    friend detail::Access;

    struct Key {
        std::string name;
        RpcAddress address;
        std::uint64_t owner = 0;
        std::strong_ordering operator<=>(const Key&) const = default;
    };

    detail::Identity identity() const { return inside_ ? inside_->identity() : detail::Identity(); }

    Key key() const {
        detail::Identity where = identity();
        return where.hasUsableAddress() ? Key{std::move(where.name), *where.owner.address}
                                        : Key{std::move(where.name), {}, where.owner.id};
    }

    detail::Ptr<detail::Target> inside_;
};

} // namespace missive

// ---- missive/api/result.hpp
// Result<R>: a value or an RpcError, shaped like std::expected<R, RpcError>.

#include <concepts>
#include <optional>
#include <type_traits>
#include <utility>

namespace missive {

// Reading the value of a failed result throws its error, through `*` and `->` too.
template <class R>
class Result;

template <>
class Result<void> {
public:
    using value_type = void;
    using error_type = RpcError;

    Result() = default;
    Result(RpcError error) : error_(std::move(error)) {}

    bool has_value() const noexcept { return !error_.has_value(); }
    explicit operator bool() const noexcept { return has_value(); }
    const RpcError& error() const { return error_.value(); }
    void operator*() const { value(); }
    void value() const {
        if (error_) {
            throw RpcError(*error_);
        }
    }

private:
    std::optional<RpcError> error_;
};

template <class R>
class Result {
public:
    using value_type = R;
    using error_type = RpcError;

    Result(const R& value) : value_(value) {}
    Result(R&& value) : value_(std::move(value)) {}
    Result(RpcError error) : status_(std::move(error)) {}

    bool has_value() const noexcept { return value_.has_value(); }
    explicit operator bool() const noexcept { return has_value(); }
    const RpcError& error() const { return status_.error(); }

    const R& value() const& {
        status_.value();
        return *value_;
    }
    R& value() & {
        status_.value();
        return *value_;
    }
    R&& value() && { return std::move(value()); }

    const R& operator*() const& { return value(); }
    R& operator*() & { return value(); }
    R&& operator*() && { return std::move(value()); }
    const R* operator->() const { return &value(); }
    R* operator->() { return &value(); }

    template <std::convertible_to<R> U>
    R value_or(U&& fallback) const& {
        return value_.value_or(std::forward<U>(fallback));
    }
    template <std::convertible_to<R> U>
    R value_or(U&& fallback) && {
        return std::move(value_).value_or(std::forward<U>(fallback));
    }

private:
    std::optional<R> value_;
    Result<void> status_;
};

} // namespace missive

// ---- missive/detail/base/intrusive_list.hpp
// IntrusiveList: a first-in, first-out list that is linked through members of its items, and so
// never allocates. With a `Previous` member, any item can be removed. It owns nothing.

#include <utility>

namespace missive::detail {

template <class T, T* T::* Next, T* T::* Previous = nullptr>
class IntrusiveList {
public:
    bool empty() const noexcept { return head_ == nullptr; }
    T* front() const noexcept { return head_; }
    T* back() const noexcept { return empty() ? nullptr : tail_; }

    void push(T& item) noexcept {
        item.*Next = nullptr;
        if constexpr (isDoublyLinked) {
            item.*Previous = back();
        }
        (empty() ? head_ : tail_->*Next) = &item;
        tail_ = &item;
    }

    T* pop() noexcept {
        T* const first = head_;
        if (first != nullptr) {
            unlink(*first, nullptr);
        }
        return first;
    }

    static constexpr bool isDoublyLinked = Previous != nullptr;

    void remove(T& item) noexcept
        requires isDoublyLinked
    {
        unlink(item, item.*Previous);
    }

    void pushFront(T& item) noexcept
        requires(!isDoublyLinked)
    {
        tail_ = empty() ? &item : tail_;
        item.*Next = std::exchange(head_, &item);
    }

    // `others` must not be used afterwards.
    void append(const IntrusiveList& others) noexcept
        requires(!isDoublyLinked)
    {
        if (!others.empty()) {
            (empty() ? head_ : tail_->*Next) = others.head_;
            tail_ = others.tail_;
        }
    }

    // Empties the list. Returns its first item, from which `Next` still leads to the others.
    T* take() noexcept { return std::exchange(head_, nullptr); }

private:
    void unlink(T& item, T* before) noexcept {
        T* const after = item.*Next;
        (before != nullptr ? before->*Next : head_) = after;
        if (after == nullptr) {
            tail_ = before;
        } else if constexpr (isDoublyLinked) {
            after->*Previous = before;
        }
    }

    T* head_ = nullptr;
    T* tail_ = nullptr;
};

} // namespace missive::detail

// ---- missive/detail/dispatch/envelope.hpp
// Envelope: one entry of a mailbox. Whoever opens or refuses it gives it up, even on a throw.

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

namespace missive::detail {

// A sender that keeps its own count of unhandled messages, and is told (*credited*) when they are
// done with. They do not count in the mailbox's load. It is also the destination of their replies.
class CreditLine : public Destination {
public:
    CreditLine(SourceId id, const Relaxed<bool>& full) noexcept : source(id), seemsFull(full) {}

    // These messages are done with. `sends` of them were no asks.
    virtual void returnCredit(Load load, std::uint64_t sends) noexcept = 0;
    // So much of what was credited is to count as load all the same. See back_pressure.hpp.
    virtual void setDebt(Load debt) noexcept = 0;

    const SourceId source;
    const Relaxed<bool>& seemsFull;
};

class Behaviour;

class Envelope : public Pooled {
public:
    enum class Kind : std::uint8_t {
        Send,
        Ask,
        Bundle,     // several of those two
        Event,      // a timer, a watch, or a step of the library's own
        Reaction,   // a then()
        Resumption, // a coroutine whose wait has ended
        Marker,     // see policies/marker.hpp
    };

    explicit Envelope(Kind what, SourceId from = noSource) noexcept : kind(what), sourceId(from) {}
    Envelope(const Envelope&) = delete;
    Envelope& operator=(const Envelope&) = delete;
    virtual ~Envelope() = default;

    // `object` is null only for a signal, while the endpoint is between two objects.
    virtual void open(Behaviour* object) = 0;
    virtual void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept { delete this; }
    virtual std::string_view name() const noexcept { return {}; }

    bool isMessage() const noexcept { return kind <= Kind::Bundle; }
    SourceId source() const noexcept { return isOnCredit_ ? line->source : sourceId; }
    CreditLine* creditLine() const noexcept { return isOnCredit_ ? line : nullptr; }

    void setSource(SourceId source) noexcept { sourceId = source; }
    // Each message carries one reference to its line, which a Receipt gives back.
    void setCreditLine(CreditLine& sender) noexcept {
        line = &sender;
        isOnCredit_ = true;
    }

    Envelope* next = nullptr;
    std::uint32_t bytes = 0;        // what a message adds to the load
    std::uint16_t indexOrCount = 0; // a message's index in its protocol, or a bundle's messages
    const Kind kind;
    // A signal goes ahead of other envelopes, and gets into a mailbox that is paused or closed.
    bool isSignal : 1 = false;
    bool servesForeignAwait : 1 = false; // see policies/foreign_waits.hpp
    bool isUrgent : 1 = false;           // see policies/urgent_timers.hpp

private:
    bool isOnCredit_ : 1 = false;
    union { // one word for both keeps the smallest messages at 48 bytes
        SourceId sourceId;
        CreditLine* line;
    };
};

using EnvelopeList = IntrusiveList<Envelope, &Envelope::next>;

// Messages that share one push, and get their own envelopes only as their turn comes.
class Bundle : public Envelope {
public:
    Bundle() noexcept : Envelope(Kind::Bundle) {}

    // Returns the first message. Its `next` is this bundle, or after the last, the bundle's `next`.
    virtual Envelope& unpack() noexcept = 0;
};

// Takes the first envelope off a chain.
[[gnu::always_inline]] inline Envelope& takeFirst(Envelope*& chain) noexcept {
    Envelope& first =
        chain->kind == Envelope::Kind::Bundle ? static_cast<Bundle*>(chain)->unpack() : *chain;
    chain = first.next;
    return first;
}

// An envelope that calls `function(object)` when it is opened.
template <std::invocable<Behaviour*> F>
Envelope& makeTask(F function, SourceId source = noSource,
                   Envelope::Kind kind = Envelope::Kind::Event) {
    struct Task final : Envelope {
        Task(F&& f, Kind what, SourceId from) : Envelope(what, from), body(std::move(f)) {}
        void open(Behaviour* object) override { std::unique_ptr<Task>(this)->body(object); }
        F body;
    };
    return *new Task(std::move(function), kind, source);
}

template <std::invocable F>
Envelope& makeSignal(F function) {
    Envelope& signal = makeTask([body = std::move(function)](Behaviour* /*object*/) { body(); });
    signal.isSignal = true;
    return signal;
}

} // namespace missive::detail

// ---- missive/detail/dispatch/actor.hpp
// Behaviour: the user's object, as a cell sees it. Actor: a cell, as the user's code sees it.
// Both are abstract, so that a file which only defines endpoints compiles no mailbox.

#include <exception>

namespace missive::detail {

class Callback;
struct NetworkEvent;

// Everything here runs the user's code, and may throw.
class Behaviour {
public:
    Behaviour() = default;
    Behaviour(const Behaviour&) = delete;
    Behaviour& operator=(const Behaviour&) = delete;
    virtual ~Behaviour() = default;

    virtual void onStart() = 0;
    virtual void receive(const MessageType& type, Envelope& message) = 0;
    virtual void onEvent(const NetworkEvent& /*event*/) {}
    virtual bool onError(const std::exception_ptr& error) = 0; // false if it has no such hook
    virtual void onStop() = 0;
};

class Actor : public Target {
public:
    // Any thread may call these.

    // Delivers a message, or refuses it. Throws Overloaded for a send past the mailbox's maximum.
    virtual void post(Envelope& message) = 0;
    // Delivers a callback whose promise has been settled.
    virtual void postCallback(Callback& callback) noexcept = 0;
    // Refuses further messages. Those accepted are handled, and then onStop runs.
    virtual void stop() noexcept = 0;
    virtual bool isOpen() const noexcept = 0;

    // These are for the endpoint's own code.

    // The endpoint owns a callback from the one call to the other.
    virtual void addCallback(Callback& callback) noexcept = 0;
    virtual void removeCallback(Callback& callback) noexcept = 0;
    // The user's code has thrown.
    virtual void fault(const std::exception_ptr& error) noexcept = 0;

protected:
    explicit Actor(Dispatcher& dispatcher) noexcept : Target(dispatcher, true) {}
};

} // namespace missive::detail

// ---- missive/detail/base/suspension.hpp
// Suspension: a coroutine that is about to wait, and the handler that it is part of.

#include <coroutine>

namespace missive::detail {

class Actor;

// A handler, hook or callback of an endpoint that is a coroutine.
struct CoroutineHandler {
    std::coroutine_handle<> root; // its outermost frame, which owns the others
    Actor* actor = nullptr;
    bool holdsMailbox = false;
};

struct Suspension {
    std::coroutine_handle<> coroutine;
    const CoroutineHandler* handler = nullptr; // null if another library owns the coroutine

    bool holdsMailbox() const noexcept { return handler != nullptr && handler->holdsMailbox; }

    // Ends the handler without resuming it. Only destructors run.
    void destroyHandler() const noexcept {
        if (handler != nullptr) {
            const std::coroutine_handle<> root = handler->root;
            root.destroy();
        }
    }
};

} // namespace missive::detail

// ---- missive/api/options.hpp
// The options of setupEndpoint and spawn, which come before the constructor's arguments.

#include <chrono>
#include <cstddef>

namespace missive {

// The endpoint has a thread of its own, which runs nothing else.
struct Isolated {};

// Its handlers run at once on several threads, in no order. It must guard its own state.
struct Concurrent {};

// When a handler throws, the endpoint is built anew from the same arguments. It keeps its name, its
// refs and its queued messages.
struct Restart {
    std::size_t maxRestarts = 10; // in a row; the next failure stops the endpoint
    Timespan minBackoff = std::chrono::milliseconds(10);
    Timespan maxBackoff = std::chrono::seconds(5);
    Timespan resetAfter = std::chrono::minutes(1); // a run this long ends the row
};

} // namespace missive

// ---- missive/detail/typed/setup.hpp
// Setup: how an endpoint is to be run, gathered from its options and its hooks.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace missive::detail {

struct DecoderTable;
class Runner;

struct Setup {
    std::optional<std::string> name{};
    std::shared_ptr<Runner> runner{}; // the env's driver if there is none
    std::optional<Restart> restart{};
    std::function<std::unique_ptr<Behaviour>(Actor&)> rebuild{};
    const DecoderTable* decoders = nullptr;
    bool isIsolated = false;
    bool isConcurrent = false;
    bool hasOnStart = false;
    bool hearsNetwork = false;
};

// What an endpoint with `hearsNetwork` is told.
struct NetworkEvent {
    enum class Kind : std::uint8_t { Connected, Disconnected, Failed };
    Kind kind;
    Retrying<Peer> peer;
    std::optional<RpcError> error{};
};

} // namespace missive::detail

// ---- missive/detail/typed/env_services.hpp
// EnvServices: all that endpoints, refs and futures ask of their env.
//
// It is abstract, so that a file which only defines endpoints compiles none of the engine.
// runtime/env_dispatcher.hpp implements it.
//
// Threads: any.

#include <cstddef>
#include <exception>
#include <memory>
#include <string>

namespace missive::detail {

class Job;

struct Timeout {
    Duration length;
    const char* setting; // where it came from
};

class EnvServices : public Dispatcher {
public:
    using Dispatcher::Dispatcher;

    virtual void shutdown() = 0;

    // An object needs its actor in order to be built, hence two steps. The second throws NameTaken,
    // InvalidConfig or EnvStopped.
    virtual Ptr<Actor> makeActor() = 0;
    virtual void launch(Actor& actor, std::unique_ptr<Behaviour> object, Setup setup) = 0;

    // A ref to a stopped endpoint leads to whichever has its name now. So do these.
    virtual void stop(Actor& actor) noexcept = 0;
    virtual bool isFull(Target& target) = 0;
    virtual Ptr<Promise> watch(Target& target, const std::string& watcher) = 0;

    // Sending. The first returns false if the send has become a dead envelope.
    bool admitSend(Target& target, const MessageType& type) {
        return !isStopping() || admitLateSend(target, type);
    }
    virtual void deadLetter(Target& target, const MessageType& type, const Cause& cause) = 0;

    // For a sender that is no handler. Throws Overloaded after sendTimeout without progress.
    virtual void waitForRoom(Target& target, const MessageType& type) = 0;
    // For a handler, which never waits: its source is held back afterwards instead.
    void noteIfFull(Target& target) {
        const Context& context = currentContext;
        if (target.seemsFull() && context.actor != nullptr && context.lastOverfull != &target)
            [[unlikely]] {
            noteOverfull(target);
        }
    }

    // Starts the timeout, askTimeout if there is none. Returns false if the ask has failed already.
    virtual bool admitAsk(Promise& promise, const Timeout* timeout, bool willBlock) = 0;

    // Waiting. `suspend` returns false if the promise was given up instead.
    virtual void block(Promise& promise) = 0;
    virtual bool suspend(Promise& promise, const Suspension& suspension) = 0;

    // A handler waits until another library's awaitable settles `release`. An endpoint that is
    // ending waits no more: the first then gives the promise up, and returns false.
    virtual bool admitWait(Actor& actor, Promise& release) noexcept = 0;
    virtual void awaitForeign(Promise& release, const Suspension& suspension) noexcept = 0;

    // For callbacks outside any endpoint.
    virtual void runOnWorker(Job& job) noexcept = 0;
    virtual void reportUncaught(const std::exception_ptr& error) noexcept = 0;

protected:
    virtual bool admitLateSend(Target& target, const MessageType& type) = 0;
    virtual void noteOverfull(Target& target) = 0;
};

inline EnvServices& envOf(const Target& target) noexcept {
    return static_cast<EnvServices&>(target.dispatcher());
}

class RemoteTarget : public Target {
public:
    // Encodes the message and queues it. Throws for a send that is refused outright; an ask fails.
    virtual void transmit(const MessageType& type, std::size_t hint, const void* message,
                          Ptr<Promise> ask) = 0;

protected:
    explicit RemoteTarget(Dispatcher& dispatcher) noexcept : Target(dispatcher, false) {}
};

} // namespace missive::detail

// ---- missive/detail/typed/promise_of.hpp
// PromiseOf<R>: a promise with a value.

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace missive::detail {

// A value that is made only when the outcome is taken, which may then still turn out a failure.
class LateValue {
public:
    LateValue() = default;
    LateValue(const LateValue&) = delete;
    LateValue& operator=(const LateValue&) = delete;
    virtual ~LateValue() = default;

    virtual std::optional<RpcError> storeIn(Promise& promise) noexcept = 0;
};

class PromiseWithValue : public Promise {
public:
    using Promise::Promise;

    // Whoever holds the answer may set this, and then succeed(), instead of giving a value.
    std::unique_ptr<LateValue> lateValue;
};

template <class R>
class PromiseOf : public PromiseWithValue {
public:
    using PromiseWithValue::PromiseWithValue;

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
        auto& valued = static_cast<PromiseOf<R>&>(promise);
        if (const auto late = std::move(valued.lateValue)) [[unlikely]] {
            if (const std::optional<RpcError> error = late->storeIn(promise)) {
                return *error;
            }
        }
        return std::move(valued.value());
    }
}

} // namespace missive::detail

// ---- missive/detail/typed/task_frame.hpp
// TaskFrame: a Task's place in a chain of tasks that await each other.
//
// A chain may be deeper than the stack, and compilers make tail calls only when they optimise. So
// no task resumes or destroys another by a nested call: a loop does both.
//
// Threads: one at a time, except for the end of the outermost task.

#include <atomic>
#include <concepts>
#include <coroutine>
#include <utility>

namespace missive::detail {

class TaskFrame {
public:
    Suspension suspension() const noexcept { return {self_, handler_}; }
    bool hasStarted() const noexcept { return hasStarted_; }

    // Runs the first task of a chain. Returns whether `caller` must wait for it.
    bool startOutermost(const Suspension& caller) noexcept {
        hasStarted_ = true;
        caller_ = caller.coroutine;
        handler_ = caller.handler;
        runLoop(*this);
        return !arrive();
    }

    // `owner` is the Task's pointer to this frame.
    void startWithin(TaskFrame& parent, TaskFrame*& owner) noexcept {
        hasStarted_ = true;
        handler_ = parent.handler_;
        owner_ = &owner;
        parent_ = &parent;
        parent.child_ = this;
        parent.transferTo(*this);
    }

    // Returns the coroutine to go on with.
    std::coroutine_handle<> finish() noexcept {
        if (parent_ == nullptr) {
            return arrive() ? caller_ : std::noop_coroutine();
        }
        parent_->child_ = nullptr;
        transferTo(*std::exchange(parent_, nullptr));
        return std::noop_coroutine();
    }

    // Hands this suspended frame to something outside the chain, which may resume it on any thread.
    // `suspend` returns false, or throws, if it has not taken the frame after all.
    template <std::predicate Suspend>
    bool leaveLoop(const Suspend& suspend) {
        TaskFrame** const loop = std::exchange(loop_, nullptr);
        try {
            if (suspend()) {
                return true;
            }
        } catch (...) {
            loop_ = loop;
            throw;
        }
        loop_ = loop;
        return false;
    }

    // This frame is suspended, and `next` is to run. Either may be gone when this returns.
    void transferTo(TaskFrame& next) noexcept {
        if (TaskFrame** const loop = std::exchange(loop_, nullptr)) {
            *loop = &next;
        } else {
            runLoop(next);
        }
    }

    // A frame may also own tasks that it is not awaiting, such as its parameters. Those are
    // destroyed by nested calls up to a depth, and beyond it one after the other.
    void destroy() noexcept {
        constexpr unsigned deepestNesting = 32;
        static constinit thread_local unsigned nesting = 0;
        static constinit thread_local TaskFrame* putOff = nullptr; // linked through parent_
        if (parent_ != nullptr) {
            parent_->child_ = nullptr;
        }
        if (nesting == deepestNesting) {
            parent_ = std::exchange(putOff, this);
            return;
        }
        ++nesting;
        destroyChain();
        while (putOff != nullptr) {
            std::exchange(putOff, putOff->parent_)->destroyChain();
        }
        --nesting;
    }

protected:
    void attach(std::coroutine_handle<> self) noexcept { self_ = self; }

private:
    static void runLoop(TaskFrame& first) noexcept {
        for (TaskFrame* next = &first; next != nullptr;) {
            TaskFrame& frame = *std::exchange(next, nullptr);
            frame.loop_ = &next;
            frame.self_.resume();
        }
    }

    // The task's end and its caller's suspension meet here, and the second goes on with the
    // caller. So a task that ends at once returns like a function. Acquire and release hand over
    // the result.
    bool arrive() noexcept { return oneHasArrived_.exchange(true, std::memory_order_acq_rel); }

    // Innermost first, as a stack unwinds.
    void destroyChain() noexcept {
        TaskFrame* frame = this;
        while (frame->child_ != nullptr) {
            frame = frame->child_;
        }
        for (bool isLast = false; !isLast;) {
            isLast = frame == this;
            if (!isLast) {
                *frame->owner_ = nullptr;
            }
            const std::coroutine_handle<> doomed = std::exchange(frame, frame->parent_)->self_;
            doomed.destroy();
        }
    }

    std::coroutine_handle<> self_;
    std::coroutine_handle<> caller_; // of the outermost task
    const CoroutineHandler* handler_ = nullptr;
    TaskFrame* parent_ = nullptr; // while it awaits this one
    TaskFrame* child_ = nullptr;
    TaskFrame** owner_ = nullptr;
    TaskFrame** loop_ = nullptr; // where the loop that resumed this frame looks for the next
    std::atomic<bool> oneHasArrived_{false};
    bool hasStarted_ = false;
};

} // namespace missive::detail

// ---- missive/detail/typed/foreign_awaiter.hpp
// ForeignAwaiter: how a Task awaits an awaitable of another library.
//
// That library resumes a coroutine wherever it likes. So inside an endpoint it is not given the
// handler but a stand-in, which only settles a promise; the handler then goes on in its turn.

#include <concepts>
#include <coroutine>
#include <type_traits>
#include <utility>

namespace missive::detail {

// What `co_await awaitable` calls await_ready() on.
template <class Awaitable>
decltype(auto) awaiterOf(Awaitable&& awaitable) {
    if constexpr (requires { std::declval<Awaitable>().operator co_await(); }) {
        return std::forward<Awaitable>(awaitable).operator co_await();
    } else if constexpr (requires { operator co_await(std::declval<Awaitable>()); }) {
        return operator co_await(std::forward<Awaitable>(awaitable));
    } else {
        static_assert(
            requires { awaitable.await_ready(); },
            "missive: a Task cannot await this. If it has an operator co_await outside its own "
            "namespace, call that by name: co_await operator co_await(value).");
        return std::forward<Awaitable>(awaitable);
    }
}

// A coroutine that settles `release` when it is resumed, or destroyed unresumed.
struct StandIn {
    struct promise_type {
        ~promise_type() {
            if (release && wasResumed) {
                release->succeed();
            } else if (release) {
                release->fail({Errc::Aborted, "the awaitable destroyed the waiting coroutine"});
            }
        }
        StandIn get_return_object() noexcept {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        std::suspend_always initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_void() noexcept { wasResumed = true; }
        void unhandled_exception() const noexcept {}

        Ptr<Promise> release;
        bool wasResumed = false;
    };

    static StandIn create() { co_return; }

    // Destroys it without settling `release`, for when the awaitable has not taken it.
    void withdraw() const noexcept {
        handle.promise().release = nullptr;
        handle.destroy();
    }

    std::coroutine_handle<promise_type> handle;
};

// `Awaiter` is a reference if the operand of co_await is its own awaiter.
template <class Awaiter>
class ForeignAwaiter {
public:
    template <class Awaitable>
    ForeignAwaiter(std::in_place_t /*tag*/, Awaitable&& awaitable)
        : awaiter_(awaiterOf(std::forward<Awaitable>(awaitable))) {}

    bool await_ready() { return static_cast<bool>(awaiter_.await_ready()); }

    template <std::derived_from<TaskFrame> Frame>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Frame> self) {
        TaskFrame& frame = self.promise();
        std::coroutine_handle<> next = std::noop_coroutine();
        const bool isSuspended = frame.leaveLoop([&] {
            const Suspension suspension = frame.suspension();
            return suspension.handler != nullptr ? suspendHandler(suspension) : offer(self, next);
        });
        if (!isSuspended) {
            frame.transferTo(frame);
        }
        return next;
    }

    decltype(auto) await_resume() {
        if (release_) {
            takeResult<void>(*release_).value();
        }
        return awaiter_.await_resume();
    }

private:
    // Calls any of the three forms of await_suspend. Returns whether it has taken `waiting`, and
    // sets `next` if it names another coroutine to run now.
    template <class Handle>
    bool offer(Handle waiting, std::coroutine_handle<>& next) {
        using Answer = decltype(awaiter_.await_suspend(waiting));
        if constexpr (std::is_void_v<Answer>) {
            awaiter_.await_suspend(waiting);
            return true;
        } else if constexpr (std::is_same_v<Answer, bool>) {
            return awaiter_.await_suspend(waiting);
        } else {
            const std::coroutine_handle<> named = awaiter_.await_suspend(waiting);
            const bool isTaken = named.address() != waiting.address();
            next = isTaken ? named : next;
            return isTaken;
        }
    }

    bool suspendHandler(const Suspension& suspension) {
        Actor& actor = *suspension.handler->actor;
        release_ = make<Promise>(actor, Purpose::Operation);
        if (release_->failIfInherited() || !envOf(actor).admitWait(actor, *release_)) {
            return false;
        }
        if (!offerStandIn() || release_->isSettled()) {
            return false;
        }
        envOf(actor).awaitForeign(*release_, suspension);
        return true;
    }

    bool offerStandIn() {
        const StandIn standIn = StandIn::create();
        standIn.handle.promise().release = release_;
        const Scoped serving(currentContext.servesForeignAwait, true);
        std::coroutine_handle<> next = std::noop_coroutine();
        try {
            if (offer(standIn.handle, next)) {
                next.resume();
                return true;
            }
        } catch (...) {
            if (!release_->isSettled()) {
                standIn.withdraw();
            }
            throw;
        }
        standIn.withdraw();
        return false;
    }

    Awaiter awaiter_;
    Ptr<Promise> release_; // settled when the awaitable lets go of the stand-in
};

} // namespace missive::detail

// ---- missive/api/task.hpp
// Task<R>: what a coroutine handler, or a coroutine that it awaits, returns.
//
// A task starts when it is awaited. While a handler's task is suspended its endpoint runs nothing
// else, so its members, and its message, are as it left them.

#include <concepts>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace missive {

template <class R>
class Task;

namespace detail {

// Two faults of g++ 12 would corrupt a coroutine in silence; see also UnsafeToAwait.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
inline constexpr bool hasCoroutineFaults = true;
#else
inline constexpr bool hasCoroutineFaults = false;
#endif

class PooledFrame {
public:
    static void* operator new(std::size_t size) { return newest() = BlockPool::allocate(size); }
    static void operator delete(void* frame, std::size_t size) noexcept {
        BlockPool::deallocate(frame, size);
    }

protected:
    static void*& newest() noexcept {
        static constinit thread_local void* frame = nullptr;
        return frame;
    }
};

// The outermost coroutine of a handler. It starts at once, and frees itself.
struct Root {
    struct promise_type : PooledFrame {
        Root get_return_object() noexcept {
            const Context& context = currentContext;
            handler = {std::coroutine_handle<promise_type>::from_promise(*this), context.actor,
                       context.awaitHoldsMailbox && !context.servesForeignAwait};
            return {};
        }
        std::suspend_never initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_void() const noexcept {}
        void unhandled_exception() const noexcept {
            handler.actor->fault(std::current_exception());
        }

        CoroutineHandler handler;
        Ptr<Counted> lease{currentContext.lease};
    };
};

template <class T>
inline constexpr bool isTask = false;
template <class R>
inline constexpr bool isTask<Task<R>> = true;

// The base of awaiters that bring a handler back to its turn by themselves.
struct NativeAwaiter {};

// How a Task awaits another.
template <class R>
class NestedTaskAwaiter {
public:
    explicit NestedTaskAwaiter(Task<R>& task) noexcept : task_(task) {}

    bool await_ready() const { return task_.await_ready(); }
    template <std::derived_from<TaskFrame> Frame>
    void await_suspend(std::coroutine_handle<Frame> parent) const noexcept {
        task_.frame_->startWithin(parent.promise(), task_.frame_);
    }
    R await_resume() const { return task_.await_resume(); }

private:
    Task<R>& task_;
};

class TaskPromise : public TaskFrame, public PooledFrame {
public:
    std::suspend_always initial_suspend() const noexcept { return {}; }
    void unhandled_exception() noexcept { thrown = std::current_exception(); }

    auto final_suspend() noexcept {
        struct Return : std::suspend_always {
            TaskFrame& frame;
            std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*self*/) noexcept {
                return frame.finish();
            }
        };
        return Return{{}, *this};
    }

    template <class Awaitable>
    auto await_transform(Awaitable&& awaitable) const {
        using Awaiter = decltype(awaiterOf(std::declval<Awaitable>()));
        if constexpr (isTask<std::remove_reference_t<Awaitable>>) {
            return NestedTaskAwaiter(awaitable);
        } else if constexpr (std::derived_from<std::remove_cvref_t<Awaiter>, NativeAwaiter>) {
            return awaiterOf(std::forward<Awaitable>(awaitable));
        } else {
            return ForeignAwaiter<Awaiter>(std::in_place, std::forward<Awaitable>(awaitable));
        }
    }

    std::exception_ptr thrown;
};

template <class R>
struct TaskValue : TaskPromise {
    template <std::convertible_to<R> U = R>
    void return_value(U&& result) {
        value.emplace(std::forward<U>(result));
    }
    std::optional<R> value;
};

template <>
struct TaskValue<void> : TaskPromise {
    void return_void() const noexcept {}
};

} // namespace detail

template <class R = void>
class [[nodiscard("a Task does nothing until it is awaited")]] Task {
public:
    using value_type = R;

    struct promise_type : detail::TaskValue<R> {
        Task get_return_object() {
            const auto self = std::coroutine_handle<promise_type>::from_promise(*this);
            if (detail::hasCoroutineFaults && isMisplaced(self.address())) {
                throw std::logic_error(
                    "g++ 12 miscompiles this coroutine: it has co_await in the condition of an if, "
                    "while, for or switch. Store the result in a variable first.");
            }
            this->attach(self);
            return Task(*this);
        }

    private:
        // The faulty frame has the condition's value ahead of its header.
        static bool isMisplaced(const void* header) noexcept {
            const auto offset = reinterpret_cast<std::uintptr_t>(header) -
                                reinterpret_cast<std::uintptr_t>(promise_type::newest());
            return offset > 0 && offset < 4 * sizeof(void*);
        }
    };

    Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
    Task& operator=(Task other) noexcept {
        std::swap(frame_, other.frame_);
        return *this;
    }
    ~Task() {
        if (frame_ != nullptr) {
            frame_->destroy();
        }
    }

    bool await_ready() const {
        if (frame_ == nullptr || frame_->hasStarted()) {
            throw std::logic_error("a Task can be awaited only once");
        }
        return false;
    }

    // For a caller that is no Task.
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> caller) noexcept {
        if constexpr (std::is_same_v<Promise, detail::Root::promise_type>) {
            return frame_->startOutermost({caller, &caller.promise().handler});
        } else {
            return frame_->startOutermost({caller});
        }
    }

    R await_resume() {
        auto& frame = static_cast<promise_type&>(*frame_);
        if (frame.thrown) {
            std::rethrow_exception(frame.thrown);
        }
        if constexpr (!std::is_void_v<R>) {
            return std::move(*frame.value);
        }
    }

private:
    friend detail::NestedTaskAwaiter<R>;

    explicit Task(detail::TaskFrame& frame) noexcept : frame_(&frame) {}

    detail::TaskFrame* frame_;
};

namespace detail {

// g++ minds that the frame, a type with linkage, holds the user's, which may have none.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
template <class F, class... Args>
Root runTask(F function, Args... args) {
    Task<> task = function(std::move(args)...);
    co_await task;
}
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

// Calls a hook or a callback of the current endpoint. If it is a coroutine, it and its arguments
// are kept until it ends.
template <class F, class... Args>
void invokeHandler(F&& function, Args&&... args) {
    if constexpr (isTask<std::invoke_result_t<F&, Args...>>) {
        static_assert(std::is_same_v<std::invoke_result_t<F&, Args...>, Task<>>,
                      "missive: nobody would get this coroutine's result; return Task<void>.");
        if (currentContext.actor == nullptr) {
            throw std::logic_error("a callback can be a Task only inside an endpoint");
        }
        runTask(std::forward<F>(function), std::forward<Args>(args)...);
    } else {
        function(std::forward<Args>(args)...);
    }
}

} // namespace detail
} // namespace missive

// ---- missive/detail/dispatch/callback.hpp
// Callback: what an endpoint does when a promise is settled, such as a then(), a timer or a watch.
//
// It is on its endpoint's list until it runs, and travels through the mailbox once the promise is
// settled. An object that ends cannot wait for that journey, so it cancels what is on the list.
// The callback is then freed by whichever comes second: the cancellation or the journey's end.

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace missive::detail {

class Callback : public Envelope, public PromiseListener {
public:
    Promise& promise() const noexcept { return *promise_; }

    // Gives the promise up. With `mayRun`, a then() or a coroutine runs now, to hear of that. A
    // timer or a watch never does, since it would report something that has not happened.
    void cancel(bool mayRun) {
        const struct Cleanup {
            Callback& self;
            ~Cleanup() {
                self.dropFunction();
                self.freeIfSecond();
            }
        } cleanup{*this};
        keptOwner_ = Ptr(&owner_);
        const bool blamesEnv = kind == Kind::Resumption && owner_.dispatcher().isStopping();
        promise_->giveUp(blamesEnv ? Cause::envStopped() : Cause::waiterStopped());
        if (mayRun && kind != Kind::Event) {
            call();
        }
    }

    void onSettled(Promise& settled) noexcept override {
        if (settled.purpose() == Purpose::Stop) {
            setSource(settled.target().asSource()); // a watch follows its target's last message
        }
        owner_.postCallback(*this);
    }

    void open(Behaviour* /*object*/) override {
        if (const bool isCancelled = keptOwner_ != nullptr; isCancelled) {
            freeIfSecond();
            return;
        }
        owner_.removeCallback(*this);
        const std::unique_ptr<Callback> self(this);
        const Scoped reacting(currentContext.isReaction, kind != Kind::Event);
        owner_.dispatcher().isKilled ? dropFunction() : call();
    }

    // It stays on the list, so that cancel() still runs it.
    void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept override { freeIfSecond(); }

    Callback* earlier = nullptr; // on its endpoint's list
    Callback* later = nullptr;

protected:
    Callback(Kind what, SourceId from, Actor& owner, Ptr<Promise> promise) noexcept
        : Envelope(what, from), promise_(std::move(promise)), owner_(owner) {}

    virtual void call() = 0;
    virtual void dropFunction() noexcept = 0;

private:
    void freeIfSecond() noexcept {
        // Acquire and release: the second party frees what the first has finished with.
        if (hasFirstCome_.exchange(true, std::memory_order_acq_rel)) {
            delete this;
        }
    }

    Ptr<Promise> promise_;
    Actor& owner_;
    Ptr<Actor> keptOwner_; // once cancelled: the journey still leads through its mailbox
    std::atomic<bool> hasFirstCome_{false};
};

using CallbackList = IntrusiveList<Callback, &Callback::later, &Callback::earlier>;

// The callbacks of one endpoint that have yet to run. It locks only once it is shared.
class PendingCallbacks {
public:
    void shareBetweenThreads() noexcept { isShared_ = true; }
    bool isShared() const noexcept { return isShared_; }

    void add(Callback& callback) noexcept {
        const Locked guard(lock_, isShared_);
        list_.push(callback);
    }
    void remove(Callback& callback) noexcept {
        const Locked guard(lock_, isShared_);
        list_.remove(callback);
    }

    CallbackList take(bool sparesSignals) noexcept {
        const Locked guard(lock_, isShared_);
        CallbackList taken;
        for (CallbackList all = std::exchange(list_, {}); Callback* const each = all.pop();) {
            (sparesSignals && each->isSignal ? list_ : taken).push(*each);
        }
        return taken;
    }

    // Newest first.
    template <std::predicate<const Callback&> Filter>
    RetryingVector<Ptr<Promise>> promisesOf(const Filter& filter, std::size_t atMost = SIZE_MAX) {
        const Locked guard(lock_, isShared_);
        RetryingVector<Ptr<Promise>> found;
        for (Callback* each = list_.back(); each && found.size() < atMost; each = each->earlier) {
            if (filter(*each)) {
                found.emplace_back(&each->promise());
            }
        }
        return found;
    }

private:
    CallbackList list_;
    SpinLock lock_;
    bool isShared_ = false;
};

} // namespace missive::detail

// ---- missive/detail/base/yield_flag.hpp
// YieldFlag: how a runner asks a job to return after the step in hand.

#include <bit>
#include <chrono>
#include <cstdint>

namespace missive::detail {

class YieldFlag : public Relaxed<bool> {
public:
    using Relaxed::operator=;

    YieldFlag() = default;

    // For a runner that has no second thread to raise the flag.
    static YieldFlag afterAMillisecond() noexcept {
        return YieldFlag(std::chrono::steady_clock::now() + std::chrono::milliseconds(1));
    }

    // The clock costs as much as a quick step, so it is read ever more rarely.
    bool isDue(std::uint64_t stepsSoFar) const noexcept {
        return *this || (deadline_ != TimePoint() && std::has_single_bit(stepsSoFar) &&
                         std::chrono::steady_clock::now() > deadline_);
    }

private:
    explicit YieldFlag(TimePoint deadline) noexcept : deadline_(deadline) {}

    TimePoint deadline_;
};

} // namespace missive::detail

// ---- missive/detail/dispatch/runner.hpp
// Runner: whatever runs jobs. It may be a pool, one thread, the user's executor or the simulator.

#include <cstdint>

namespace missive::detail {

// Something to run once for each schedule(). It keeps itself alive until then.
class Job {
public:
    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;

    virtual void run(const YieldFlag& shouldYield) noexcept = 0;

    // An I/O job is brief and runs no handler, so any thread may run it.
    virtual bool isIo() const noexcept { return false; }

    Job* nextJob = nullptr;

protected:
    ~Job() = default;
};

using JobQueue = IntrusiveList<Job, &Job::nextJob>;

// When a job would best run. A runner may ignore it.
enum class When : std::uint8_t {
    Next,        // it has just been sent a message, which is still in this core's cache
    Later,       // after the jobs that are already waiting
    LaterHere,   // the same, and it is too brief to wake another thread for
    AfterAPause, // a thread is streaming messages to it, so let some gather first
};

class Runner {
public:
    Runner() = default;
    Runner(const Runner&) = delete;
    Runner& operator=(const Runner&) = delete;
    virtual ~Runner() = default;

    // Any thread. It never runs the job inside this call, unless it has stopped.
    virtual void schedule(Job& job, When when) noexcept = 0;

    // Finishes what is queued, and lets go of its threads.
    virtual void stop() noexcept {}

    // For runners on the user's event loop: the shutdown is overdue, or the process has forked.
    virtual void handOverTo(Runner& /*fallback*/) noexcept {}
    virtual void abandonIfInherited() noexcept {}

    const ProcessStamp origin{};
};

} // namespace missive::detail

// ---- missive/detail/typed/callbacks.hpp
// The two ways to run a function of the user's once a promise is settled.

#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

namespace missive::detail {

// In the endpoint's turn. A reply belongs to the source whose work asked for it.
template <std::invocable<Promise&> F>
void callBack(Actor& actor, Ptr<Promise> promise, F function,
              Envelope::Kind kind = Envelope::Kind::Reaction,
              SourceId source = currentContext.source, bool isUrgent = false) {
    class Bound final : public Callback {
    public:
        Bound(Kind what, SourceId from, Actor& owner, Ptr<Promise>&& awaited, F&& body)
            : Callback(what, from, owner, std::move(awaited)), body_(std::move(body)) {}

    private:
        void call() override { (*body_)(promise()); }
        void dropFunction() noexcept override { body_.reset(); }

        std::optional<F> body_;
    };
    Callback& callback = *new Bound(kind, source, actor, std::move(promise), std::move(function));
    callback.isUrgent = isUrgent;
    actor.addCallback(callback);
}

// Outside an endpoint: on a worker.
template <std::invocable<Promise&> F>
void callBackOnWorker(Ptr<Promise> promise, F function) {
    class Unbound final : public Job, public PromiseListener, public Pooled {
    public:
        Unbound(Ptr<Promise>&& awaited, F&& body, std::uint8_t late)
            : promise(std::move(awaited)), body_(std::move(body)), late_(late) {}

        void onSettled(Promise& settled) noexcept override {
            envOf(settled.target()).runOnWorker(*this);
        }

        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            const std::unique_ptr<Unbound> self(this);
            if (wasAlive_ && promise->target().dispatcher().isKilled) {
                return;
            }
            const Scoped outside(currentContext, Context{.lateCallbacks = late_});
            try {
                body_(*promise);
            } catch (...) {
                envOf(promise->target()).reportUncaught(std::current_exception());
            }
        }

        Ptr<Promise> promise;

    private:
        F body_;
        std::uint8_t late_;
        bool wasAlive_ = !promise->target().dispatcher().isKilled; // refs outlive their env
    };

    // After a shutdown every ask fails at once, so a callback that retries would never end.
    constexpr std::uint8_t longestLateChain = 16;
    const int late =
        promise->target().dispatcher().isStopping() ? currentContext.lateCallbacks + 1 : 0;
    if (late > longestLateChain && promise->isSettled()) {
        return;
    }
    // The callback may run, and drop its reference, before schedule() has returned.
    const Ptr<Promise> alive = promise;
    alive->listen(
        *new Unbound(std::move(promise), std::move(function), static_cast<std::uint8_t>(late)));
}

} // namespace missive::detail

// ---- missive/detail/typed/future_awaiter.hpp
// FutureAwaiter: how a coroutine awaits a Future.

#include <coroutine>
#include <type_traits>
#include <utility>

namespace missive::detail {

template <class R, bool Throws>
class FutureAwaiter : public NativeAwaiter {
public:
    explicit FutureAwaiter(Ptr<Promise> promise) noexcept : promise_(std::move(promise)) {}
    FutureAwaiter(const FutureAwaiter&) = default;
    FutureAwaiter(FutureAwaiter&&) noexcept = default;
    FutureAwaiter& operator=(const FutureAwaiter&) = default;
    FutureAwaiter& operator=(FutureAwaiter&&) noexcept = default;
    ~FutureAwaiter() {
        if (isWaiting_) {
            promise_->hasLostAwaiter = true;
        }
    }

    bool await_ready() const noexcept {
        return promise_->isSettled() || promise_->failIfInherited();
    }

    template <class Frame>
    bool await_suspend(std::coroutine_handle<Frame> coroutine) {
        isWaiting_ = true;
        EnvServices& env = envOf(promise_->target());
        if constexpr (std::is_base_of_v<TaskFrame, Frame>) {
            TaskFrame& frame = coroutine.promise();
            return frame.leaveLoop([&] { return env.suspend(*promise_, frame.suspension()); });
        } else {
            return env.suspend(*promise_, {coroutine});
        }
    }

    std::conditional_t<Throws, R, Result<R>> await_resume() {
        isWaiting_ = false;
        if constexpr (Throws) {
            return takeResult<R>(*promise_).value();
        } else {
            return takeResult<R>(*promise_);
        }
    }

private:
    Ptr<Promise> promise_;
    bool isWaiting_ = false;
};

} // namespace missive::detail

// ---- missive/api/future.hpp
// Future<R>: the outcome of an ask, a lookup or a delay, still to come.
//
// Take the outcome once, by get(), result(), then() or co_await. Copies are handles on the same
// outcome, and any of them may abort() it from any thread. Dropping a future aborts nothing.

#include <concepts>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace missive {

template <class R>
class Future {
public:
    using value_type = R;
    using Awaiter = detail::FutureAwaiter<R, true>;
    using ResultAwaiter = detail::FutureAwaiter<R, false>;

    Future() = default;

    bool isReady() const noexcept {
        return inside_ && (inside_->isSettled() || inside_->failIfInherited());
    }

    // Block until the outcome is there. get() throws the error.
    R get() const { return result().value(); }
    Result<R> result() const {
        claim();
        detail::envOf(inside_->target()).block(*inside_);
        return detail::takeResult<R>(*inside_);
    }

    // Inside an endpoint the callback takes its turn like a handler; outside it runs on a worker.
    template <std::invocable<Result<R>> F>
    void then(F callback) const& {
        Future(*this).then(std::move(callback));
    }
    template <std::invocable<Result<R>> F>
    void then(F callback) && {
        claim();
        auto deliver = [callback = std::move(callback)](detail::Promise& promise) mutable {
            detail::invokeHandler(std::move(callback), detail::takeResult<R>(promise));
        };
        if (detail::Actor* const actor = detail::currentContext.actor) {
            detail::callBack(*actor, std::move(inside_), std::move(deliver));
        } else {
            detail::callBackOnWorker(std::move(inside_), std::move(deliver));
        }
    }

    // Ends the wait with Aborted, unless it has ended. A message already sent is not recalled.
    void abort() const noexcept {
        if (inside_) {
            inside_->giveUp({Errc::Aborted, "it was aborted"});
        }
    }

    // `co_await future` throws the error; `co_await future.asResult()` gives a Result.
    Awaiter operator co_await() const& { return Future(*this).operator co_await(); }
    Awaiter operator co_await() && {
        claim();
        return Awaiter(std::move(inside_));
    }
    ResultAwaiter asResult() const {
        claim();
        return ResultAwaiter(inside_);
    }

protected:
    explicit Future(detail::Ptr<detail::Promise> promise) noexcept : inside_(std::move(promise)) {}

private:
    friend detail::Access;

    void claim() const {
        if (!inside_ || inside_->isTaken) {
            throw std::logic_error("this Future is empty, or its outcome has been taken already");
        }
        inside_->isTaken = true;
    }

    detail::Ptr<detail::Promise> inside_;
};

// Waits for every future, and gives their outcomes in order. One failure does not hide the rest.
template <class R>
Task<std::vector<Result<R>>> whenAll(std::vector<Future<R>> futures) {
    std::vector<Result<R>> results;
    results.reserve(futures.size());
    for (const Future<R>& future : futures) {
        Result<R> result = co_await future.asResult();
        results.push_back(std::move(result));
    }
    co_return results;
}

namespace detail {

// g++ 12 destroys the members of an aggregate twice if it is a temporary in a co_await. So there,
// asking such a message gives this future, which can be awaited only once it has a name.
template <class R>
class UnsafeToAwait : public Future<R> {
public:
    using Future<R>::Future;

    auto operator co_await() const& { return Future<R>::operator co_await(); }
    auto operator co_await() && { return refuse().operator co_await(); }
    auto asResult() const& { return Future<R>::asResult(); }
    auto asResult() && { return refuse().asResult(); }

private:
    Future<R> refuse() {
        static_assert(sizeof(R*) == 0,
                      "missive: g++ 12 would free this message twice; write co_await "
                      "ref.ask<Message>(fields...), or give the future a name first.");
        return *this;
    }
};

} // namespace detail
} // namespace missive

// ---- missive/api/protocol.hpp
// Protocol: the list of messages that an endpoint accepts.
//
// Nothing here looks inside a message, so they may be merely declared.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace missive {

template <class... Messages>
struct Protocol {
    static constexpr std::size_t size = sizeof...(Messages);

    template <class M>
    static constexpr bool contains = (std::is_same_v<M, Messages> || ...);

    template <class Wider>
    static constexpr bool isPartOf = (Wider::template contains<Messages> && ...);

    template <class M>
    static constexpr std::uint16_t indexOf = [] {
        const std::array<bool, size + 1> matches{std::is_same_v<M, Messages>..., true};
        std::uint16_t index = 0;
        while (!matches[index]) {
            ++index;
        }
        return index;
    }();
};

namespace detail {
template <class P>
inline constexpr bool isProtocol = false;
template <class... Messages>
inline constexpr bool isProtocol<Protocol<Messages...>> = true;
} // namespace detail

template <class P>
concept AnyProtocol = detail::isProtocol<P>;

} // namespace missive

// ---- missive/api/serializer_of.hpp
// SerializerOf: the serializer that an archive belongs to.
//
// A ref that travels inside a message uses it to pick its codecs. Give an archive of your own a
// member alias `Serializer`; specialise this trait for one that you cannot edit.

namespace missive {

template <class Archive>
struct SerializerOf {
    using type = typename Archive::Serializer;
};

} // namespace missive

// ---- missive/api/may_be_missing.hpp
// mayBeMissing: marks a field that older senders lack, and that does not lie inside the object
// being loaded, such as a local variable or a member of a pimpl.

#include <utility>

namespace missive {

template <class T>
struct MayBeMissing {
    T value; // a reference, unless a temporary was given

    // For cereal's own archives. missive's look through this wrapper.
    void serialize(auto& ar) { ar(value); }
};

// In a cereal function: `ar(mayBeMissing(x))`. If the sender's struct ends before x, then x keeps
// the value that it has, so give it one first.
template <class T>
MayBeMissing<T> mayBeMissing(T&& value) {
    return {std::forward<T>(value)};
}

} // namespace missive

// ---- missive/detail/base/fields.hpp
// The fields of a plain aggregate, found without its help.
//
// A structured binding of the wrong size is a hard error, so PlainAggregate holds only where the
// count is certain. Base classes, C arrays, unions and more than `mostFields` fields rule it out.

#include <cstddef>
#include <cstdlib>
#include <type_traits>
#include <utility>

namespace missive::detail {

inline constexpr std::size_t mostFields = 24;

// Initialises any field but a union. It is const, so that it loses to a field's own converting
// constructor instead of tying with it. Never called, but compilers may ask for the body.
template <std::size_t>
struct AnyField {
    template <class Field>
        requires(!std::is_union_v<Field>)
    operator Field() const {
        std::abort();
    }
};

struct AnyReference {
    template <class Field>
    operator Field&() const {
        std::abort();
    }
};

// Like AnyField, but initialises neither T itself nor a base class of it. The refusal is not const,
// so that it never loses.
template <class T>
struct FirstField {
    template <class Field>
        requires(!std::is_base_of_v<Field, T> && !std::is_union_v<Field>)
    operator Field() const {
        std::abort();
    }
    template <class Base>
        requires(std::is_base_of_v<Base, T> && !std::is_same_v<Base, T>)
    operator Base() = delete;
};

// Whether T, which takes that many initialisers and no more, has that many fields.
template <class T, std::size_t... Rest>
consteval bool takesOnePerField(std::index_sequence<Rest...>) {
    using First = FirstField<T>;
    // Braces spread initialisers over the parts of an array, union or base; parentheses do not.
    const bool spreads = !requires { T(First{}, AnyField<Rest>{}...); };
    const bool stoppedEarly = requires { T{First{}, AnyField<Rest>{}..., {}}; } || requires {
        T{First{}, AnyField<Rest>{}..., {AnyField<0>{}}};
    } || requires { T{First{}, AnyField<Rest>{}..., AnyReference{}}; };
    return !spreads && !stoppedEarly;
}

// Zero when the count is not certain.
template <class T, std::size_t... Index>
consteval std::size_t countFields(std::index_sequence<Index...> = {}) {
    constexpr std::size_t count = sizeof...(Index);
    if constexpr (count > mostFields) {
        return 0;
    } else if constexpr (
        count == 0 || !requires { T{AnyField<Index>{}...}; } ||
        requires { T{AnyField<Index>{}..., AnyField<count>{}}; }) {
        return countFields<T>(std::make_index_sequence<count + 1>{});
    } else {
        return takesOnePerField<T>(std::make_index_sequence<count - 1>{}) ? count : 0;
    }
}

template <class T>
concept PlainAggregate = std::is_class_v<T> && std::is_aggregate_v<T> &&
                         !requires { std::tuple_size<T>::value; } && countFields<T>() > 0;

// Calls `visit` once, with all the fields, and returns its result. Does nothing, and returns void,
// if it cannot take them, as when a reference that is not const would have to bind to a bit-field.
template <class Object, PlainAggregate T = std::remove_const_t<Object>>
auto withFields(Object& object, const auto& visit) {
#define MISSIVE_BIND(count, ...)                                                                   \
    if constexpr (countFields<T>() == (count)) {                                                   \
        auto& [__VA_ARGS__] = object;                                                              \
        if constexpr (requires { visit(__VA_ARGS__); }) {                                          \
            return visit(__VA_ARGS__);                                                             \
        }                                                                                          \
    }
    MISSIVE_BIND(1, a)
    MISSIVE_BIND(2, a, b)
    MISSIVE_BIND(3, a, b, c)
    MISSIVE_BIND(4, a, b, c, d)
    MISSIVE_BIND(5, a, b, c, d, e)
    MISSIVE_BIND(6, a, b, c, d, e, f)
    MISSIVE_BIND(7, a, b, c, d, e, f, g)
    MISSIVE_BIND(8, a, b, c, d, e, f, g, h)
    MISSIVE_BIND(9, a, b, c, d, e, f, g, h, i)
    MISSIVE_BIND(10, a, b, c, d, e, f, g, h, i, j)
    MISSIVE_BIND(11, a, b, c, d, e, f, g, h, i, j, k)
    MISSIVE_BIND(12, a, b, c, d, e, f, g, h, i, j, k, l)
    MISSIVE_BIND(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
    MISSIVE_BIND(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    MISSIVE_BIND(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
    MISSIVE_BIND(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
    MISSIVE_BIND(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
    MISSIVE_BIND(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
    MISSIVE_BIND(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
    MISSIVE_BIND(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
    MISSIVE_BIND(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
    MISSIVE_BIND(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
    MISSIVE_BIND(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
    MISSIVE_BIND(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
#undef MISSIVE_BIND
}

template <class... Fields>
struct FieldTypes {};

struct ListFieldTypes {
    template <class... Fields>
    FieldTypes<Fields...> operator()(Fields&... /*fields*/) const {
        return {};
    }
};

template <PlainAggregate T>
using FieldTypesOf = decltype(withFields(std::declval<T&>(), ListFieldTypes()));

// An aggregate whose every field can be changed through a reference.
template <class T>
concept WritableAggregate = PlainAggregate<T> && !std::is_void_v<FieldTypesOf<T>>;

} // namespace missive::detail

// ---- missive/detail/base/instance_of.hpp
// InstanceOf<T, std::optional>: whether T is that class template, with any arguments.

namespace missive::detail {

template <class T, template <class...> class Template>
inline constexpr bool isInstanceOf = false;

template <template <class...> class Template, class... Arguments>
inline constexpr bool isInstanceOf<Template<Arguments...>, Template> = true;

template <class T, template <class...> class Template>
concept InstanceOf = isInstanceOf<T, Template>;

} // namespace missive::detail

// ---- missive/detail/base/region.hpp
// Region: the memory of one object, to tell its members from what it merely refers to.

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

// ---- missive/detail/base/footprint.hpp
// heapBytesOf: an estimate of the heap memory that a message owns, to bound mailboxes in bytes.
//
// Promises: the work is bounded whatever the message holds, and an unknown type counts as 0.
// A member `std::size_t heapBytes() const` overrides everything else.
// Not promised: the same answer twice, since shared ownership changes. Keep the result.
// Threads: reads only what the message owns alone, or shares as const.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace missive::detail {

template <class T>
concept KnowsHeapBytes = requires(const T& value) {
    { value.heapBytes() } -> std::convertible_to<std::size_t>;
};

template <class T>
concept OwnsNoHeap = !KnowsHeapBytes<T> && std::is_trivially_destructible_v<T>;

template <class T>
concept AllocatingContainer = requires(const T& container) {
    typename T::allocator_type;
    typename T::value_type;
    container.begin() != container.end();
};

template <class T>
concept FixedSizeArray = std::is_array_v<T> || requires(const T& array) {
    std::tuple_size<T>::value;
    array.begin() != array.end();
};

// cereal's wrappers, known by their looks so that cereal need not be included.
template <class T>
concept NamedField = requires(T& pair) {
    { pair.name } -> std::same_as<const char*&>;
    pair.value;
};

template <class T>
concept BaseClassField = requires(T& wrapper) { *wrapper.base_ptr; };

// Walks one message.
class Footprint {
public:
    template <class T>
    std::size_t of(const T& value) {
        if constexpr (KnowsHeapBytes<T>) {
            return value.heapBytes();
        } else if constexpr (OwnsNoHeap<T>) {
            return 0;
        } else if constexpr (AllocatingContainer<T>) {
            return ofContainer(value);
        } else if constexpr (FixedSizeArray<T>) {
            return ofElements(std::begin(value), std::size(value));
        } else if constexpr (InstanceOf<T, std::optional>) {
            return value ? of(*value) : 0;
        } else if constexpr (InstanceOf<T, std::variant>) {
            const auto ofHeld = [this](const auto& held) { return this->of(held); };
            return value.valueless_by_exception() ? 0 : std::visit(ofHeld, value);
        } else if constexpr (InstanceOf<T, std::pair> || InstanceOf<T, std::tuple>) {
            Fields<T> fields{*this, value};
            std::apply(fields, value);
            return fields.bytes;
        } else if constexpr (InstanceOf<T, std::unique_ptr> || InstanceOf<T, std::shared_ptr>) {
            return ofPointer(value);
        } else {
            return ofObject(value);
        }
    }

private:
    static constexpr std::size_t mostSamples = 8;

    // Adds up the fields of one object. To a `serialize` function it looks like a saving archive.
    template <class Owner, bool isArchive = false>
    struct Fields {
        using is_saving = std::true_type;
        using is_loading = std::false_type;

        Footprint& footprint;
        const Owner& owner;
        std::size_t bytes = 0;

        Fields& operator()(const auto&... fields) {
            (add(fields), ...);
            return *this;
        }
        Fields& operator&(const auto& field) { return (*this)(field); }
        Fields& operator<<(const auto& field) { return (*this)(field); }

        template <class Field>
        void add(const Field& field) {
            if constexpr (isArchive && (NamedField<Field> || InstanceOf<Field, MayBeMissing>)) {
                add(field.value);
            } else if constexpr (isArchive && BaseClassField<Field>) {
                add(*field.base_ptr);
            } else if constexpr (!OwnsNoHeap<Field>) {
                // What a reference member refers to is somebody else's.
                if (isArchive || Region(std::addressof(owner)).contains(std::addressof(field))) {
                    bytes += footprint.of(field);
                }
            }
        }
    };

    template <class T>
    std::size_t ofObject(const T& object) {
        Fields<T, !PlainAggregate<T>> fields{*this, object};
        if constexpr (PlainAggregate<T>) {
            withFields(object, [&](const auto&... each) { fields(each...); });
        } else if constexpr (requires(T& target) { target.serialize(fields); }) {
            const_cast<T&>(object).serialize(fields);
        } else if constexpr (requires(T& target) { target.serialize(fields, 0U); }) {
            const_cast<T&>(object).serialize(fields, 0U);
        }
        return fields.bytes;
    }

    template <class T>
    std::size_t ofContainer(const T& container) {
        using Element = typename T::value_type;
        std::size_t count = 0;
        if constexpr (requires { container.size(); }) {
            count = static_cast<std::size_t>(container.size());
        } else {
            constexpr std::size_t longestWalk = 1024;
            for (auto at = container.begin(); at != container.end() && count < longestWalk; ++at) {
                ++count;
            }
        }
        std::size_t bytes = 0;
        if constexpr (requires { container.data() + container.capacity(); }) {
            const bool isInline = Region(std::addressof(container)).contains(container.data());
            bytes = isInline ? 0 : container.capacity() * sizeof(Element);
        } else if constexpr (requires(T& bits) { bits.flip(); }) {
            bytes = count / 8; // std::vector<bool>
        } else {
            constexpr std::size_t links = requires { container.begin() + 1; } ? 0 : 3;
            bytes = count * (sizeof(Element) + (links * sizeof(void*)));
        }
        if constexpr (!OwnsNoHeap<Element>) {
            bytes += ofElements(container.begin(), count);
        }
        return bytes;
    }

    template <class Iterator>
    std::size_t ofElements(Iterator first, std::size_t count) {
        std::array<std::size_t, mostSamples> samples{};
        const std::size_t wanted = std::min(count, mostSamples);
        std::size_t taken = 0;
        for (; taken < wanted && mayVisit(); ++taken) {
            if constexpr (std::random_access_iterator<Iterator>) {
                samples[taken] = of(first[static_cast<std::ptrdiff_t>(taken * count / wanted)]);
            } else {
                samples[taken] = of(*first);
                ++first;
            }
        }
        return extrapolate(samples, taken, count);
    }

    // From the median, because a mean would multiply one large element by the number of small ones.
    static std::size_t extrapolate(std::array<std::size_t, mostSamples>& samples, std::size_t taken,
                                   std::size_t count) noexcept {
        std::size_t bytes = 0;
        for (const std::size_t sample : samples) {
            bytes += sample;
        }
        if (taken > 1 && taken < count) {
            std::size_t* const median = samples.data() + ((taken - 1) / 2);
            std::nth_element(samples.data(), median, samples.data() + taken);
            bytes += *median * (count - taken);
        }
        return bytes;
    }

    template <class T>
    std::size_t ofPointee(const T* pointee) {
        if constexpr (requires { sizeof(T); }) {
            return pointee != nullptr && mayVisit() ? sizeof(T) + of(*pointee) : 0;
        } else {
            return 0;
        }
    }

    template <class T>
        requires std::is_class_v<T>
    std::size_t ofPointer(const std::unique_ptr<T>& pointer) {
        return ofPointee(pointer.get());
    }

    // Each owner is charged its share. Other owners may be changing a pointee that is not const.
    template <class T>
        requires std::is_class_v<T>
    std::size_t ofPointer(const std::shared_ptr<T>& pointer) {
        const auto owners = static_cast<std::size_t>(pointer.use_count());
        if (owners == 0 || (owners > 1 && !std::is_const_v<T>)) {
            return 0;
        }
        // use_count() is relaxed. Dropping a copy acquires what former owners wrote.
        std::shared_ptr<T>(pointer).reset();
        return ofPointee(pointer.get()) / owners;
    }

    // A number, an array of unknown length, or a handle with a deleter of its own.
    static std::size_t ofPointer(const auto&) noexcept { return 0; }

    bool mayVisit() noexcept { return visitsLeft_ > 0 && visitsLeft_-- > 0; }

    std::size_t visitsLeft_ = 256; // elements and pointees; this bounds the depth too
};

template <class T>
std::size_t heapBytesOf([[maybe_unused]] const T& message) noexcept {
    if constexpr (OwnsNoHeap<T>) {
        return 0;
    } else {
        try {
            return Footprint().of(message);
        } catch (...) {
            return 0; // a user's function threw, which is no reason to fail the send
        }
    }
}

} // namespace missive::detail

// ---- missive/api/call_context.hpp
// RpcCallContext<R>: the right, and the duty, to answer one ask.
//
// Threads: move-only, usable from any. It may outlive its endpoint and its env.

#include <concepts>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace missive {

class ByteBuffer;

namespace detail {

using Encoder = void (*)(const void* value, ByteBuffer& out);

// The source of remote messages, as far as answering them goes.
class Caller : public CreditLine {
public:
    using CreditLine::CreditLine;

    virtual void reply(std::uint64_t askId, Encoder encode, const void* value) noexcept = 0;
    virtual void fail(std::uint64_t askId, const Cause& cause) noexcept = 0;
    virtual void reject(const MessageType& type, const Cause& cause) noexcept = 0;
    virtual Peer peer() const = 0;
};

// Where an answer goes: a promise in this process, or a peer. The first answer wins.
class ReplyTo {
public:
    ReplyTo() = default;
    explicit ReplyTo(Ptr<Promise> promise) noexcept : asker_(std::move(promise)) {}
    ReplyTo(Caller& caller, std::uint64_t askId, Encoder encode) noexcept
        : asker_(&caller), askId_(askId), encode_(encode) {}

    explicit operator bool() const noexcept { return static_cast<bool>(asker_); }
    bool operator==(const ReplyTo&) const = default;

    template <class R>
    void reply(R value) const {
        if (isRemote()) {
            replyToPeer(&value);
        } else {
            static_cast<PromiseOf<R>&>(promise()).fulfil(std::move(value));
        }
    }
    void reply() const noexcept { isRemote() ? replyToPeer(nullptr) : promise().succeed(); }

    void fail(const Cause& cause) const noexcept {
        if (!isRemote()) {
            promise().fail(cause);
        } else if (!caller().isInherited()) {
            caller().fail(askId_, cause);
        }
    }
    [[gnu::cold]] void failWith(const std::exception_ptr& error) const noexcept {
        fail({Errc::HandlerFailed, textOf(error), true});
    }
    [[gnu::cold]] void failUnanswered() const noexcept {
        fail({Errc::NoReply, "the handler dropped its call context without an answer", true});
    }

    Peer sender() const { return isRemote() ? caller().peer() : promise().target().peer(); }

private:
    // After a fork, it is the parent that answers.
    void replyToPeer(const void* value) const noexcept {
        if (!caller().isInherited()) {
            caller().reply(askId_, encode_, value);
        }
    }

    bool isRemote() const noexcept { return encode_ != nullptr; }
    Caller& caller() const noexcept { return static_cast<Caller&>(*asker_); }
    Promise& promise() const noexcept { return static_cast<Promise&>(*asker_); }

    Ptr<Counted> asker_;
    std::uint64_t askId_ = 0;
    Encoder encode_ = nullptr;
};

// The ask that receiveAndReply is running for. If its context is dropped meanwhile, the verdict
// waits for the handler's end: it may be unwinding, and then the exception is the cause.
struct Answering {
    const ReplyTo* ask = nullptr;
    bool wasDropped = false;
};
[[gnu::visibility("default")]] inline constinit thread_local Answering currentAnswering{};

} // namespace detail

template <class R>
class RpcCallContext {
public:
    RpcCallContext() = default;
    RpcCallContext(RpcCallContext&& other) noexcept
        : replyTo_(std::move(other.replyTo_)), isAnswered_(other.isAnswered_) {}
    RpcCallContext& operator=(RpcCallContext&& other) noexcept {
        RpcCallContext replaced(std::move(other));
        std::swap(replyTo_, replaced.replyTo_);
        std::swap(isAnswered_, replaced.isAnswered_);
        return *this;
    }

    // Dropping a context fails its ask with NoReply.
    ~RpcCallContext() {
        if (!replyTo_ || isAnswered_) {
            return;
        }
        detail::Answering& current = detail::currentAnswering;
        if (current.ask != nullptr && *current.ask == replyTo_) {
            current.wasDropped = true;
        } else {
            replyTo_.failUnanswered();
        }
    }

    // Answering twice throws std::logic_error. An answer that nobody waits for is discarded.
    template <std::convertible_to<R> Value = R>
        requires(!std::is_void_v<R>)
    void reply(Value&& value) {
        R answer = std::forward<Value>(value);
        const detail::ReplyTo& asker = once();
        try {
            asker.reply(std::move(answer));
        } catch (...) {
            asker.failWith(std::current_exception()); // moving the reply threw
            throw;
        }
    }
    void reply()
        requires std::is_void_v<R>
    {
        once().reply();
    }

    // The ask fails with HandlerFailed and this text.
    void sendFailure(std::string text) {
        once().fail({Errc::HandlerFailed, std::move(text), true});
    }
    void sendFailure(const std::exception_ptr& error) { once().failWith(error); }

    // The env that asked.
    Peer sender() const { return replyTo_ ? replyTo_.sender() : Peer(); }

private:
    friend detail::Access;
    explicit RpcCallContext(detail::ReplyTo replyTo) noexcept : replyTo_(std::move(replyTo)) {}

    const detail::ReplyTo& once() {
        if (!replyTo_ || std::exchange(isAnswered_, true)) {
            throw std::logic_error("this RpcCallContext is empty, or has been answered already");
        }
        return replyTo_;
    }

    detail::ReplyTo replyTo_;
    bool isAnswered_ = false;
};

} // namespace missive

// ---- missive/detail/typed/message_envelope.hpp
// MessageEnvelope<M>: the envelope of a user's message.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

namespace missive::detail {

// What all of them share, so that refusing one is compiled once.
class AnyMessageEnvelope : public Envelope {
public:
    using Envelope::Envelope;

    void weigh(std::size_t size) noexcept {
        bytes = static_cast<std::uint32_t>(
            std::min<std::size_t>(size, std::numeric_limits<std::uint32_t>::max()));
    }

protected:
    [[gnu::cold]] void bounce(Target& target, const MessageType& type, const ReplyTo* replyTo,
                              const Cause& cause) noexcept {
        if (replyTo != nullptr) {
            replyTo->fail(cause);
        } else if (creditLine() != nullptr) {
            static_cast<Caller*>(creditLine())->reject(type, cause);
        } else {
            envOf(target).deadLetter(target, type, cause);
        }
        delete this;
    }
};

struct NoReplyTo {};

template <class M>
class MessageEnvelope final : public AnyMessageEnvelope {
public:
    template <class... Args>
    explicit MessageEnvelope(std::uint16_t place, Args&&... args)
        : AnyMessageEnvelope(Request<M> ? Kind::Ask : Kind::Send),
          message(std::forward<Args>(args)...) {
        indexOrCount = place;
    }

    void open(Behaviour* object) override { object->receive(messageType<M>, *this); }

    std::string_view name() const noexcept override { return messageType<M>.name; }

    void refuse(Target& target, const Cause& cause) noexcept override {
        if constexpr (Request<M>) {
            bounce(target, messageType<M>, &replyTo, cause);
        } else {
            bounce(target, messageType<M>, nullptr, cause);
        }
    }

    M message;
    [[no_unique_address]] std::conditional_t<Request<M>, ReplyTo, NoReplyTo> replyTo;
};

} // namespace missive::detail

// ---- missive/detail/typed/sending.hpp
// The steps of a send and of an ask, and the checks that explain a wrong one.

#include <cstdint>
#include <type_traits>
#include <utility>

namespace missive::detail {

template <class M, class P>
constexpr bool checkMember() {
    static_assert(P::template contains<M>,
                  "missive: this message is not in the ref's protocol; add it to the Protocol.");
    return P::template contains<M>;
}

template <class M, class P>
constexpr bool checkSend() {
    if constexpr (checkMember<M, P>()) {
        static_assert(!Request<M>, "missive: this message has a Reply; use ask(), not send().");
    }
    return P::template contains<M> && !Request<M>;
}

template <class M, class P>
constexpr bool checkAsk() {
    if constexpr (checkMember<M, P>()) {
        static_assert(Request<M>, "missive: this message has no Reply; use send(), or give it "
                                  "`using Reply = void;` for an acknowledgement.");
    }
    return P::template contains<M> && Request<M>;
}

// Lets a wrong ask get as far as the check that explains it.
template <class M>
struct ReplyOrVoid : std::type_identity<void> {};
template <Request M>
struct ReplyOrVoid<M> : std::type_identity<ReplyOf<M>> {};

// `ask` is null for a send.
template <class Arg, class Ask>
[[gnu::always_inline]] inline void deliver(Target& target, std::uint16_t place, Arg&& message,
                                           [[maybe_unused]] Ask ask) {
    using M = std::remove_cvref_t<Arg>;
    if (!target.isLocal()) {
        static_cast<RemoteTarget&>(target).transmit(messageType<M>, place, &message,
                                                    std::move(ask));
        return;
    }
    auto& envelope = *new MessageEnvelope<M>(place, std::forward<Arg>(message));
    envelope.weigh(sizeof envelope + heapBytesOf(envelope.message));
    if constexpr (Request<M>) {
        envelope.replyTo = ReplyTo(std::move(ask));
    }
    const Actor* const sender = currentContext.actor;
    envelope.setSource(sender != nullptr ? sourceOf(sender) : plainThreads);
    static_cast<Actor&>(target).post(envelope);
}

template <class Arg>
Ptr<Promise> startAsk(Target& target, std::uint16_t place, Arg&& message, const Timeout* timeout,
                      bool willBlock = false) {
    using M = std::remove_cvref_t<Arg>;
    Ptr<Promise> promise = make<PromiseFor<ReplyOf<M>>>(target, Purpose::Reply);
    promise->retainUnshared();
    auto forTarget = Ptr<Promise>::adopt(promise.get());
    promise->message = &messageType<M>;
    if (envOf(target).admitAsk(*promise, timeout, willBlock)) [[likely]] {
        try {
            deliver(target, place, std::forward<Arg>(message), std::move(forTarget));
        } catch (...) {
            promise->giveUp({Errc::Aborted, "copying the message threw"});
            throw;
        }
        envOf(target).noteIfFull(target);
    }
    return promise;
}

} // namespace missive::detail

// ---- missive/api/ref.hpp
// RpcEndpointRef<P>: the way to an endpoint that accepts the messages of P, here or elsewhere.
//
// Messages from one sender through one ref, or its copies, arrive in order and at most once.
// Threads: any, and a ref may outlive its env.

#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

namespace missive {

namespace detail {

// Turns refs into text and back. ref_codec.hpp defines it.
template <class Serializer, class P>
struct RefCodec;

} // namespace detail

// What asking a message gives: its Reply, and a Future of that.
template <class Message>
using ReplyFor = typename detail::ReplyOrVoid<std::remove_cvref_t<Message>>::type;
template <class Message>
using FutureFor =
    std::conditional_t<detail::hasCoroutineFaults && std::is_aggregate_v<Message> &&
                           !std::is_trivially_destructible_v<Message>,
                       detail::UnsafeToAwait<ReplyFor<Message>>, Future<ReplyFor<Message>>>;

template <AnyProtocol P>
class RpcEndpointRef : public AnyRef {
public:
    RpcEndpointRef() = default;

    template <AnyProtocol Wider>
        requires(P::template isPartOf<Wider>)
    RpcEndpointRef(RpcEndpointRef<Wider> wider) noexcept : AnyRef(std::move(wider)) {}

    // Outside a handler this waits for room, and throws Overloaded after sendTimeout without
    // progress. In a handler it never waits: the handler's source is held back instead.
    template <class Message>
    void send(Message&& message) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkSend<M, P>()) {
            detail::Target& to = target();
            if (detail::currentContext.actor == nullptr && to.seemsFull()) [[unlikely]] {
                detail::envOf(to).waitForRoom(to, detail::messageType<M>);
            }
            if (detail::envOf(to).admitSend(to, detail::messageType<M>)) {
                detail::deliver(to, P::template indexOf<M>, std::forward<Message>(message),
                                nullptr);
                detail::envOf(to).noteIfFull(to);
            }
        }
    }

    // Returns false, and leaves the message as it was, if there is no room.
    template <class Message>
    [[nodiscard]] bool trySend(Message&& message) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkSend<M, P>()) {
            detail::Target& to = target();
            if (to.seemsFull() && detail::envOf(to).isFull(to)) {
                return false;
            }
            if (detail::envOf(to).admitSend(to, detail::messageType<M>)) {
                detail::deliver(to, P::template indexOf<M>, std::forward<Message>(message),
                                nullptr);
            }
        }
        return true;
    }

    // Never waits. The timeout, askTimeout by default, covers connecting.
    template <std::same_as<void> = void, class Message>
    FutureFor<Message> ask(Message&& message, std::optional<Timespan> timeout = {}) const {
        return detail::Access::make<FutureFor<Message>>(
            start(std::forward<Message>(message), timeout, false));
    }

    // Makes the message from its fields, or from its constructor's arguments.
    template <class M, class... Args>
        requires std::is_class_v<M>
    Future<ReplyFor<M>> ask(Args&&... args) const {
        if constexpr (std::is_constructible_v<M, Args...>) {
            return ask(M(std::forward<Args>(args)...));
        } else {
            return ask(M{std::forward<Args>(args)...});
        }
    }

    // Blocks for the reply, and throws RpcError without one.
    template <class Message>
    ReplyFor<Message> askSync(Message&& message, std::optional<Timespan> timeout = {}) const {
        return detail::Access::make<Future<ReplyFor<Message>>>(
                   start(std::forward<Message>(message), timeout, true))
            .get();
    }

    template <class Archive>
    void save(Archive& archive) const {
        archive(CodecFor<Archive>::write(detail::Access::inside(*this).get()));
    }
    template <class Archive>
    void load(Archive& archive) {
        std::string text;
        archive(text);
        detail::Access::inside(*this) = CodecFor<Archive>::read(text);
    }

private:
    friend detail::Access;

    template <class Archive>
    using CodecFor = detail::RefCodec<typename SerializerOf<Archive>::type, P>;

    explicit RpcEndpointRef(detail::Ptr<detail::Target> target) noexcept
        : AnyRef(std::move(target)) {}

    template <class Message>
    detail::Ptr<detail::Promise> start(Message&& message, std::optional<Timespan> timeout,
                                       bool willBlock) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkAsk<M, P>()) {
            detail::Target& to = target();
            const detail::Timeout given{timeout.value_or(Duration()),
                                        "the timeout given in place of askTimeout"};
            return detail::startAsk(to, P::template indexOf<M>, std::forward<Message>(message),
                                    timeout ? &given : nullptr, willBlock);
        } else {
            return nullptr;
        }
    }
};

} // namespace missive

template <missive::AnyProtocol P>
struct std::hash<missive::RpcEndpointRef<P>> {
    std::size_t operator()(const missive::RpcEndpointRef<P>& ref) const { return ref.hash(); }
};

// ---- missive/detail/env/context_shutdown.hpp
// OnContextShutdown: calls a function when an Asio execution context is about to be destroyed.
//
// Whatever keeps a handler or an executor of the application's must let go of it then, as Asio's
// own services do: afterwards even destroying an executor touches freed memory.
//
// Threads: any. The function may run while the hook is being destroyed, so it must own what it
// uses.

#include <concepts>
#include <functional>
#include <list>
#include <memory>
#include <utility>

#include <asio/execution.hpp>
#include <asio/execution_context.hpp>
#include <asio/query.hpp>

namespace missive::detail {

template <class Executor>
concept NamesItsContext = requires(const Executor& executor) {
    {
        asio::query(executor, asio::execution::context)
    } -> std::convertible_to<asio::execution_context&>;
};

// Of the Networking TS, as io_context::strand is.
template <class Executor>
concept OlderExecutor =
    !asio::execution::is_executor<Executor>::value && requires(const Executor& executor) {
        { executor.context() } -> std::convertible_to<asio::execution_context&>;
    };

template <class Executor>
concept HasContext = NamesItsContext<Executor> || OlderExecutor<Executor>;

template <HasContext Executor>
asio::execution_context& contextOf(const Executor& executor) {
    if constexpr (NamesItsContext<Executor>) {
        return asio::query(executor, asio::execution::context);
    } else {
        return executor.context();
    }
}

class OnContextShutdown {
public:
    OnContextShutdown(asio::execution_context& context, std::function<void()> function)
        : hooks_(asio::use_service<Service>(context).hooks) {
        Hooks added;
        place_ = added.insert(added.end(), {std::move(function), {}});
        const Locked guard(forkLock);
        hooks_->splice(hooks_->begin(), added);
    }
    OnContextShutdown(OnContextShutdown&&) noexcept = default;
    OnContextShutdown& operator=(OnContextShutdown&&) = delete;
    ~OnContextShutdown() {
        if (hooks_) {
            Hooks removed;
            const Locked guard(forkLock);
            removed.splice(removed.end(), *hooks_, place_);
        }
    }

private:
    struct Hook {
        std::function<void()> function; // empty once it has been taken
        ProcessStamp origin;
    };
    using Hooks = std::list<Hook>; // under forkLock; those that have been taken are at the back

    // Services shut down newest first, so the context's scheduler still works meanwhile.
    class Service final : public asio::execution_context::service {
    public:
        static inline asio::execution_context::id id;

        explicit Service(asio::execution_context& context) : service(context) {}

        // For hooks that were added during the shutdown, by the destructor of some handler.
        ~Service() override { shutdown(); }

        const std::shared_ptr<Hooks> hooks = std::make_shared<Hooks>();

    private:
        void shutdown() override {
            for (Hook hook = takeNewest(); hook.function; hook = takeNewest()) {
                if (!hook.origin.isInherited()) {
                    hook.function();
                }
            }
        }

        Hook takeNewest() const noexcept {
            const Locked guard(forkLock);
            if (hooks->empty()) {
                return {};
            }
            hooks->splice(hooks->end(), *hooks, hooks->begin());
            return std::exchange(hooks->back(), {});
        }
    };

    std::shared_ptr<Hooks> hooks_;
    Hooks::iterator place_;
};

} // namespace missive::detail

// ---- missive/detail/env/asio_operation.hpp
// AsioOperation: a completion handler that waits for a promise, kept as Asio requires.
//
// Promises: the handler's executor has work until the handler has been submitted to it. The handler
// lies in memory from its own allocator, which is given back before it is called or destroyed.

#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include <asio/associated_allocator.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/system_executor.hpp>

namespace missive::detail {

// The executor of a handler that has none of its own. Asio's default for it varies by version.
using NoExecutor = asio::system_executor;

// Such as an io_context's or a strand, unlike an inline executor or that of use_future.
template <class Executor>
concept QueuesOnContext =
    HasContext<Executor> && !std::is_same_v<Executor, NoExecutor> &&
    (OlderExecutor<Executor> ||
     asio::can_require<const Executor&, asio::execution::blocking_t::never_t>::value);

// A handler together with its outcome.
template <class R, class Handler>
struct Completion {
    using allocator_type = asio::associated_allocator_t<Handler, RetryingAllocator<void>>;

    allocator_type get_allocator() const noexcept {
        return asio::get_associated_allocator(handler, RetryingAllocator<void>());
    }

    void operator()() {
        asio::get_associated_cancellation_slot(handler).clear();
        Result<R> result = takeResult<R>(*promise);
        const auto error = result ? std::exception_ptr() : std::make_exception_ptr(result.error());
        if constexpr (std::is_void_v<R>) {
            std::move(handler)(error);
        } else {
            std::move(handler)(error, result ? *std::move(result) : R());
        }
    }

    Handler handler;
    Ptr<Promise> promise;
};

class AsioOperation {
    struct Discard {
        void operator()(AsioOperation* operation) const noexcept { operation->finish(nullptr); }
    };

public:
    // Dropping it destroys the handler without calling it.
    using Owner = std::unique_ptr<AsioOperation, Discard>;

    static void complete(Owner operation, Promise& settled) {
        operation.release()->finish(&settled);
    }

protected:
    ~AsioOperation() = default;

    // Frees the operation. With a promise, it then submits the handler.
    virtual void finish(Promise* settled) = 0;
};

template <class R, class Handler, class Executor>
class AsioOperationFor final : public AsioOperation {
    using Traits = typename std::allocator_traits<
        typename Completion<R, Handler>::allocator_type>::template rebind_traits<AsioOperationFor>;
    using Allocator = typename Traits::allocator_type;

public:
    AsioOperationFor(Handler&& handler, const Executor& executor)
        : work_(executor), handler_(std::move(handler)) {}

    static Owner create(Handler handler, const Executor& executor) {
        Allocator allocator(asio::get_associated_allocator(handler, RetryingAllocator<void>()));
        AsioOperationFor* const memory = Traits::allocate(allocator, 1);
        try {
            return Owner(std::construct_at(memory, std::move(handler), executor));
        } catch (...) {
            Traits::deallocate(allocator, memory, 1);
            throw;
        }
    }

private:
    void finish(Promise* settled) override {
        // The handler may own what its allocator draws on, so it must outlive this memory.
        const asio::executor_work_guard<Executor> work = std::move(work_);
        Completion<R, Handler> completion{std::move(handler_), Ptr(settled)};
        Allocator allocator(completion.get_allocator());
        std::destroy_at(this);
        Traits::deallocate(allocator, this, 1);
        if (settled == nullptr) {
            return;
        }
        if constexpr (std::is_same_v<Executor, NoExecutor>) {
            completion();
        } else if constexpr (QueuesOnContext<Executor>) {
            asio::post(work.get_executor(), std::move(completion));
        } else {
            asio::dispatch(work.get_executor(), std::move(completion));
        }
    }

    asio::executor_work_guard<Executor> work_;
    Handler handler_;
};

} // namespace missive::detail

// ---- missive/api/async_ask.hpp
// Asks and futures as Asio operations, for any completion token.
//
// The signature is void(std::exception_ptr, R), or void(std::exception_ptr) for a void reply; the
// exception is an RpcError. The handler runs on its own executor, and never inside the call that
// starts the operation; a plain callback runs where then() would. Terminal or partial cancellation
// through its slot aborts the ask.

#include <concepts>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include <asio/associated_cancellation_slot.hpp>
#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/execution.hpp>
#include <asio/post.hpp>
#include <asio/system_executor.hpp>

namespace missive {

namespace detail {

template <class R>
struct CompletionOf : std::type_identity<void(std::exception_ptr, R)> {};
template <>
struct CompletionOf<void> : std::type_identity<void(std::exception_ptr)> {};

// Whoever settles the promise posts the handler, unless the context has destroyed it by then.
inline void completeOnContext(asio::execution_context& context, Promise& promise,
                              AsioOperation::Owner operation) {
    struct Pending {
        std::mutex mutex; // held while posting, which keeps the context from going
        AsioOperation::Owner operation;
    };
    const auto pending = retrying([] { return std::make_shared<Pending>(); });
    pending->operation = std::move(operation);
    const auto abandon = [pending] {
        std::unique_lock guard(pending->mutex);
        const AsioOperation::Owner abandoned = std::move(pending->operation);
        guard.unlock();
    };
    OnContextShutdown hook = retrying([&] { return OnContextShutdown(context, abandon); });
    promise.whenSettled([pending, hook = std::move(hook)](Promise& settled) {
        const std::lock_guard guard(pending->mutex);
        if (pending->operation) {
            AsioOperation::complete(std::move(pending->operation), settled);
        }
    });
}

inline auto completing(AsioOperation::Owner operation) {
    return [operation = std::move(operation)](Promise& settled) mutable {
        AsioOperation::complete(std::move(operation), settled);
    };
}

// An env that has ended has no workers, and calls back at once. Asio's own threads then stand in.
inline void completeOnWorker(const Ptr<Promise>& promise, AsioOperation::Owner operation) {
    static constinit thread_local bool isInitiating = false;
    const Scoped initiation(isInitiating, true);
    callBackOnWorker(promise, [operation = std::move(operation),
                               late = currentContext.lateCallbacks](Promise& settled) mutable {
        if (!isInitiating) {
            AsioOperation::complete(std::move(operation), settled);
            return;
        }
        asio::post(asio::system_executor(),
                   [promise = Ptr(&settled), late, operation = std::move(operation)]() mutable {
                       const Scoped chain(currentContext.lateCallbacks, late);
                       callBackOnWorker(std::move(promise), completing(std::move(operation)));
                   });
    });
}

// Whether the executor has no place of its own to run a handler.
template <class Executor>
bool runsInPlace([[maybe_unused]] const Executor& executor) {
    if constexpr (std::is_same_v<Executor, NoExecutor>) {
        return true;
    } else if constexpr (std::convertible_to<NoExecutor, Executor>) {
        return executor == Executor(NoExecutor()); // the handler's type is erased
    } else if constexpr (asio::can_query<const Executor&, asio::execution::blocking_t>::value) {
        return asio::query(executor, asio::execution::blocking) == asio::execution::blocking.always;
    } else {
        return false;
    }
}

// Total cancellation promises that nothing has happened, and a message cannot be taken back.
inline bool isCancelledBy(asio::cancellation_type kinds, const Promise& promise) noexcept {
    using Kind = asio::cancellation_type;
    const Kind supported =
        promise.purpose() == Purpose::Delay ? Kind::all : Kind::terminal | Kind::partial;
    return (kinds & supported) != Kind::none;
}

template <class R, class Handler>
void completeFrom(const Future<R>& future, Handler handler) {
    const Ptr<Promise> promise = Access::claim(future);
    if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
        const auto cancel = [future](asio::cancellation_type kinds) {
            if (isCancelledBy(kinds, *Access::inside(future))) {
                future.abort();
            }
        };
        retrying([&] { slot.assign(cancel); });
    }
    using Executor = asio::associated_executor_t<Handler, NoExecutor>;
    const Executor executor = asio::get_associated_executor(handler, NoExecutor());
    auto operation = AsioOperationFor<R, Handler, Executor>::create(std::move(handler), executor);
    if constexpr (QueuesOnContext<Executor>) {
        completeOnContext(contextOf(executor), *promise, std::move(operation));
    } else if (Actor* const actor = currentContext.actor; actor && runsInPlace(executor)) {
        callBack(*actor, promise, completing(std::move(operation)));
    } else {
        completeOnWorker(promise, std::move(operation));
    }
}

} // namespace detail

// Waits for any future, such as a lookup's or a download's.
template <class R, class Token>
auto asyncWait(Future<R> future, Token&& token) {
    return asio::async_initiate<Token, typename detail::CompletionOf<R>::type>(
        [](auto handler, const Future<R>& awaited) {
            detail::completeFrom(awaited, std::move(handler));
        },
        token, std::move(future));
}

template <AnyProtocol P, class Message, class Token>
auto asyncAsk(RpcEndpointRef<P> ref, Message&& message, std::optional<Timespan> timeout,
              Token&& token) {
    using R = ReplyFor<Message>;
    auto initiate = [ref = std::move(ref), timeout](auto handler,
                                                    std::remove_cvref_t<Message> asked) {
        detail::completeFrom<R>(ref.ask(std::move(asked), timeout), std::move(handler));
    };
    const auto start = [&] {
        return asio::async_initiate<Token, typename detail::CompletionOf<R>::type>(
            std::move(initiate), token, std::forward<Message>(message));
    };
    static_assert(
        std::is_same_v<FutureFor<Message>, Future<R>> || !requires { start().await_ready(); },
        "missive: g++ 12 would free this message twice; give it a name, and pass that.");
    return start();
}

template <AnyProtocol P, class Message, class Token>
auto asyncAsk(RpcEndpointRef<P> ref, Message&& message, Token&& token) {
    return asyncAsk(std::move(ref), std::forward<Message>(message), std::nullopt,
                    std::forward<Token>(token));
}

} // namespace missive

// ---- missive/detail/base/system.hpp
// What the library asks of the operating system beyond Asio and the standard library.

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#if defined(__linux__)
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
#else
#include <random>
#endif

namespace missive::detail {

#if defined(__linux__)

// A file under /proc or /sys, if it can be read.
inline std::optional<std::string> readKernelFile(const std::string& path) {
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return std::nullopt;
    }
    const struct Closer {
        int descriptor;
        ~Closer() { ::close(descriptor); }
    } closer{file};
    std::string text;
    std::array<char, 4096> part{};
    for (ssize_t size = 0; (size = ::read(file, part.data(), part.size())) > 0;) {
        text.append(part.data(), static_cast<std::size_t>(size));
    }
    return text;
}

inline void nameThisThread(std::string_view name) {
    constexpr std::size_t longest = 15;
    pthread_setname_np(pthread_self(), std::string(name.substr(0, longest)).c_str());
}

inline std::uint64_t randomNumber() {
    std::uint64_t number = 0;
    if (getentropy(&number, sizeof number) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot get a random number");
    }
    return number;
}

#else

inline void nameThisThread(std::string_view /*name*/) {}
inline std::uint64_t randomNumber() {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
}

#endif

} // namespace missive::detail

// ---- missive/detail/base/cores.hpp
// How many cores this process may keep busy.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#endif

namespace missive::detail {

#if defined(__linux__)

// Room for the 8,192 cores that a kernel can have. It refuses a mask that is too small.
using CoreMask = std::array<cpu_set_t, 8192 / CPU_SETSIZE>;

// The CPU quota of this process's control group, of version 1 or 2, and of the groups above it.
class CpuQuota {
public:
    static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

    // In cores, rounded up. `process` is the folder that has the files "cgroup" and "mountinfo".
    [[gnu::cold]] static std::size_t of(const std::string& process) {
        const std::string groups = readKernelFile(process + "/cgroup").value_or("");
        const std::string mounts = readKernelFile(process + "/mountinfo").value_or("");
        std::size_t cores = unlimited;
        for (std::string_view rest = mounts; !rest.empty();) {
            cores = std::min(cores, underMount(take(rest, '\n'), groups));
        }
        return cores;
    }

private:
    // Cuts the first field off `text`.
    static std::string_view take(std::string_view& text, char separator) {
        const std::string_view field = text.substr(0, text.find(separator));
        text.remove_prefix(std::min(field.size() + 1, text.size()));
        return field;
    }

    static bool listsCpu(std::string_view controllers) {
        while (!controllers.empty()) {
            if (take(controllers, ',') == "cpu") {
                return true;
            }
        }
        return false;
    }

    // Mounts have a space or the like as a backslash and three octal digits.
    [[gnu::cold]] static std::string unescaped(std::string_view path) {
        std::string plain(take(path, '\\'));
        while (path.size() >= 3) {
            plain += static_cast<char>((path[0] - '0') * 64 + (path[1] - '0') * 8 + path[2] - '0');
            path.remove_prefix(3);
            plain += take(path, '\\');
        }
        return plain;
    }

    // Each line of `groups` is "number:controllers:path". That of version 2 has no controllers.
    static std::string_view ownGroup(std::string_view groups, bool isVersion2) {
        while (!groups.empty()) {
            std::string_view line = take(groups, '\n');
            take(line, ':');
            const std::string_view controllers = take(line, ':');
            if (isVersion2 ? controllers.empty() : listsCpu(controllers)) {
                return line;
            }
        }
        return {};
    }

    // A mount is "id parent device root folder ... - type source options". It shows the groups
    // from `root` down, which in a container is often the container's own.
    [[gnu::cold]] static std::size_t underMount(std::string_view mount, std::string_view groups) {
        const bool isVersion2 = mount.find(" - cgroup2 ") != std::string_view::npos;
        if (!isVersion2 && (mount.find(" - cgroup ") == std::string_view::npos ||
                            !listsCpu(mount.substr(mount.rfind(' ') + 1)))) {
            return unlimited;
        }
        for (int skipped = 0; skipped < 3; ++skipped) {
            take(mount, ' ');
        }
        const std::string root = unescaped(take(mount, ' '));
        const std::string top = unescaped(take(mount, ' '));
        const std::string prefix = root.ends_with('/') ? root : root + '/';
        const std::string group = std::string(ownGroup(groups, isVersion2)) + '/';
        if (!group.starts_with(prefix) || group.find("/../") != std::string::npos) {
            return unlimited;
        }
        std::string folder = top + '/';
        std::size_t cores = ofGroup(folder, isVersion2);
        for (auto below = std::string_view(group).substr(prefix.size()); below.size() > 1;) {
            (folder += take(below, '/')) += '/';
            cores = std::min(cores, ofGroup(folder, isVersion2));
        }
        return cores;
    }

    // Without a limit, the quota is "max" or "-1".
    [[gnu::cold]] static std::size_t ofGroup(const std::string& folder, bool isVersion2) {
        const auto read = [&](const char* name) {
            return readKernelFile(folder + name).value_or("");
        };
        const std::string limit = isVersion2
                                      ? read("cpu.max")
                                      : read("cpu.cfs_quota_us") + ' ' + read("cpu.cfs_period_us");
        char* rest = nullptr;
        const long long quota = std::strtoll(limit.c_str(), &rest, 10);
        const long long period = std::strtoll(rest, nullptr, 10);
        return quota > 0 && period > 0 ? static_cast<std::size_t>((quota - 1) / period + 1)
                                       : unlimited;
    }
};

// The calling thread's affinity mask, capped by the CPU quota.
template <class>
std::size_t usableCores() {
    CoreMask mask{};
    const std::size_t cores = sched_getaffinity(0, sizeof mask, mask.data()) == 0
                                  ? static_cast<std::size_t>(CPU_COUNT_S(sizeof mask, mask.data()))
                                  : std::thread::hardware_concurrency();
    return cores > 1 ? std::min(cores, CpuQuota::of("/proc/self")) : 1;
}

#else

template <class>
std::size_t usableCores() {
    return std::max(std::thread::hardware_concurrency(), 1U);
}

#endif

} // namespace missive::detail

// ---- missive/detail/base/thread_state.hpp
// ThreadState: what a new thread inherits from the one that starts it, kept for threads that some
// other thread will start. That is the floating-point environment, the signal mask, and on Linux
// the affinity, the scheduling policy and the nice value.
//
// A priority can be raised only with privileges. Without them the new thread keeps its starter's.

#include <cfenv>
#include <functional>
#include <thread>
#include <utility>

#if !defined(_WIN32)
#include <csignal>

#include <pthread.h>
#endif
#if defined(__linux__)
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace missive::detail {

#if defined(__linux__)

// It makes the system calls itself, since glibc's pthread functions answer from a cache and musl
// refuses the sched ones.
class Scheduling {
public:
    Scheduling() noexcept {
        sched_getaffinity(0, sizeof cores_, cores_.data());
        syscall(SYS_sched_getparam, 0, &priority_);
        // With this flag, a thread does not pass a raised priority on.
        if ((policy_ & SCHED_RESET_ON_FORK) != 0) {
            policy_ = SCHED_OTHER;
            priority_ = {};
            nice_ = nice_ < 0 ? 0 : nice_;
        }
    }

    // Sets only what differs, because a sandbox may end a process that makes these calls at all.
    void apply() const noexcept {
        const Scheduling current;
        if (!CPU_EQUAL_S(sizeof cores_, cores_.data(), current.cores_.data())) {
            sched_setaffinity(0, sizeof cores_, cores_.data());
        }
        if (policy_ != current.policy_ ||
            priority_.sched_priority != current.priority_.sched_priority) {
            syscall(SYS_sched_setscheduler, 0, policy_, &priority_);
        }
        if (nice_ != current.nice_) {
            setpriority(PRIO_PROCESS, 0, nice_);
        }
    }

private:
    CoreMask cores_{};
    long policy_ = syscall(SYS_sched_getscheduler, 0);
    sched_param priority_{};
    int nice_ = getpriority(PRIO_PROCESS, 0);
};

#else

struct Scheduling {
    void apply() const noexcept {}
};

#endif

#if !defined(_WIN32)

class SignalMask {
public:
    SignalMask() noexcept { pthread_sigmask(SIG_BLOCK, nullptr, &blocked_); }
    void apply() const noexcept { pthread_sigmask(SIG_SETMASK, &blocked_, nullptr); }
    void applyInAddition() const noexcept { pthread_sigmask(SIG_BLOCK, &blocked_, nullptr); }

private:
    sigset_t blocked_{};
};

#else

struct SignalMask {
    void apply() const noexcept {}
    void applyInAddition() const noexcept {}
};

#endif

class ThreadState {
public:
    // That of the calling thread.
    ThreadState() noexcept { std::fegetenv(&floatingPoint_); }

    // Any thread. Throws std::system_error if no thread can be started.
    std::thread startThread(std::function<void()> body) const {
        const struct Restorer {
            SignalMask callers;
            ~Restorer() { callers.apply(); }
        } restorer{};
        // The new thread must not take an unwanted signal even before its first instruction.
        signals_.applyInAddition();
        return std::thread([state = *this, body = std::move(body)] {
            state.scheduling_.apply();
            state.signals_.apply();
            std::fesetenv(&state.floatingPoint_);
            body();
        });
    }

private:
    Scheduling scheduling_{};
    SignalMask signals_{};
    std::fenv_t floatingPoint_{};
};

} // namespace missive::detail

// ---- missive/detail/base/thread_group.hpp
// ThreadGroup: the threads of one env, which come and go, and are all waited for at its end.
//
// A thread outlasts its function by the destructors of its thread_local objects, and those may use
// the env. So nobody who has work to do joins one: a thread that ends joins the one that ended
// before it, and join() the last.
//
// Threads: any, except that join() is for one at a time that is not in the group.

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace missive::detail {

[[gnu::visibility("default")]] inline constinit thread_local const void* currentThreadGroup =
    nullptr;

class ThreadGroup {
public:
    // Without `state`, the thread inherits the caller's. Throws std::system_error.
    [[gnu::cold]] void start(std::string name, std::function<void()> body,
                             const ThreadState* state = nullptr) {
        std::list<std::thread> started(1);
        std::function<void()> main = [members = members_, self = started.begin(),
                                      name = std::move(name), body = std::move(body)] {
            nameThisThread(name);
            currentThreadGroup = members.get();
            const ProcessStamp origin;
            body();
            if (!origin.isInherited()) {
                members->leave(self);
            }
        };
        const std::lock_guard guard(members_->mutex);
        started.front() =
            state != nullptr ? state->startThread(std::move(main)) : std::thread(std::move(main));
        members_->running.splice(members_->running.end(), started);
    }

    // Also true in the destructors of a member's thread_local objects.
    bool hasThisThread() const noexcept { return currentThreadGroup == members_.get(); }

    bool isEmpty() const {
        const std::lock_guard guard(members_->mutex);
        return members_->running.empty() && !members_->lastEnded.joinable();
    }

    void join() {
        std::unique_lock guard(members_->mutex);
        members_->changed.wait(guard, [&] { return members_->running.empty(); });
        members_->replaceLastEnded({}, guard);
    }

private:
    struct Members {
        // A thread that was started too late to be waited for ends by itself.
        ~Members() {
            if (lastEnded.joinable()) {
                lastEnded.detach();
            }
        }

        void leave(std::list<std::thread>::iterator member) {
            std::unique_lock guard(mutex);
            std::thread thread = std::move(*member);
            running.erase(member);
            changed.notify_all();
            replaceLastEnded(std::move(thread), guard);
        }

        void replaceLastEnded(std::thread thread, std::unique_lock<std::mutex>& guard) {
            lastEnded.swap(thread);
            guard.unlock();
            if (thread.joinable()) {
                thread.join();
            }
        }

        std::mutex mutex; // guards the rest
        std::condition_variable changed;
        std::list<std::thread> running;
        std::thread lastEnded;
    };

    std::shared_ptr<Members> members_ = std::make_shared<Members>();
};

} // namespace missive::detail

// ---- missive/detail/pool/own_thread.hpp
// OwnThread: the runner of an isolated endpoint. One thread runs its jobs in order.
//
// Threads: any may schedule. Whoever makes the runner starts a thread on threadBody().
// Ownership: the thread shares the queue, so it may outlast the runner.

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

namespace missive::detail {

class OwnThread final : public Runner {
public:
    ~OwnThread() override { stop(); }

    // It returns once the runner has stopped and its queue is empty.
    std::function<void()> threadBody() const {
        return [queue = queue_] { work(*queue); };
    }

    void schedule(Job& job, When /*when*/) noexcept override {
        Queue& queue = *queue_;
        const std::lock_guard guard(queue.mutex);
        queue.jobs.push(job);
        queue.changed.notify_one();
    }

    void stop() noexcept override {
        const std::lock_guard guard(queue_->mutex);
        queue_->isStopping = true;
        queue_->changed.notify_one();
    }

private:
    struct Queue {
        std::mutex mutex; // guards the rest
        std::condition_variable changed;
        JobQueue jobs;
        bool isStopping = false;
    };

    static void work(Queue& queue) {
        const ProcessStamp process;
        std::unique_lock guard(queue.mutex);
        while (!queue.isStopping || !queue.jobs.empty()) {
            if (Job* const job = queue.jobs.pop()) {
                guard.unlock();
                job->run(YieldFlag::afterAMillisecond());
                if (process.isInherited()) {
                    return;
                }
                guard.lock();
            } else {
                queue.changed.wait(guard);
            }
        }
    }

    std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

} // namespace missive::detail

// ---- missive/detail/pool/driver.hpp
// Driver: the runner of a whole env, which also keeps its time and decides how a thread waits.
// It is a ThreadPool, the user's EventLoop, or a simulated Process.
//
// Threads: any. Ownership: the env's runtime owns it, and it owns the env's threads.

#include <chrono>
#include <functional>
#include <memory>
#include <string>

namespace missive::detail {

class Promise;

class Driver : public Runner {
public:
    virtual TimePoint now() const noexcept { return std::chrono::steady_clock::now(); }

    // `tick` is called at or after the earliest time given to tickAt() since it was last called.
    virtual void start(std::function<void()> tick) = 0;
    virtual void tickAt(TimePoint time) noexcept = 0;

    // How late a long timeout may ring. With zero, every alarm rings at its exact time.
    virtual Duration timerSlack() const noexcept { return std::chrono::milliseconds(10); }

    // The runner of an isolated endpoint, or null if this driver runs those too. Throws
    // std::system_error.
    virtual std::shared_ptr<Runner> makeOwnRunner(const std::string& name) {
        auto runner = std::make_shared<OwnThread>();
        startThread(name, runner->threadBody());
        return runner;
    }

    // Whether the caller is on a thread that runs this driver's jobs.
    virtual bool isRunningHere() const noexcept = 0;

    // False where waiting would stop the very loop that must end the wait.
    virtual bool mayBlock() const noexcept { return true; }

    // Returns once the promise is settled.
    virtual void block(Promise& promise) = 0;

    // Like block(), for the end of the env, which a loop that has stopped must still be brought to.
    virtual void blockForEnd(Promise& promise) { block(promise); }

    // Whether that end cannot come while the calling thread waits for it.
    virtual bool needsThisThread() const noexcept {
        return isRunningHere() || threads.hasThisThread();
    }

    virtual bool hasThreads() const noexcept { return false; }

    // Adds a thread to `threads`. Whoever calls this, the thread gets the priority, affinity and so
    // on of the one that made the env. Throws std::system_error.
    virtual void startThread(const std::string& name, const std::function<void()>& body) {
        threads.start(name, body, &creator_);
    }

    // After stop(): waits for the env's threads. Never called on one of them.
    virtual void join() { threads.join(); }

    ThreadGroup threads;

private:
    ThreadState creator_;
};

} // namespace missive::detail

// ---- missive/detail/env/fork_service.hpp
// For a child process that goes on running the application's io_context after fork(). The envs
// that it has inherited must neither run there, nor keep run() from returning.

#include <algorithm>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <asio/dispatch.hpp>
#include <asio/execution.hpp>
#include <asio/execution_context.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/query.hpp>

namespace missive::detail {

// A loop, as the process that made this may use it.
struct OwnLoop : ProcessStamp {
    asio::io_context::executor_type executor;
};

// Runs functions on a loop, and drops them in a child process. It is a single pointer, so that a
// strand of it still fits into an any_io_executor without an allocation.
template <bool MayRunInline = true>
class ParentOnlyExecutor {
public:
    explicit ParentOnlyExecutor(const OwnLoop& loop) noexcept : loop_(&loop) {}
    bool operator==(const ParentOnlyExecutor&) const = default;

    asio::io_context& query(asio::execution::context_t /*property*/) const noexcept {
        return asio::query(loop_->executor, asio::execution::context);
    }
    static constexpr asio::execution::blocking_t
    query(asio::execution::blocking_t /*property*/) noexcept {
        if constexpr (MayRunInline) {
            return asio::execution::blocking_t::possibly_t();
        } else {
            return asio::execution::blocking_t::never_t();
        }
    }
    ParentOnlyExecutor<false> require(asio::execution::blocking_t::never_t /*property*/) const {
        return ParentOnlyExecutor<false>(*loop_);
    }
    ParentOnlyExecutor<true> require(asio::execution::blocking_t::possibly_t /*property*/) const {
        return ParentOnlyExecutor<true>(*loop_);
    }

    template <class F>
    void execute(F function) const {
        auto unlessForked = [loop = loop_, function = std::move(function)]() mutable {
            if (!loop->isInherited()) {
                function();
            }
        };
        if constexpr (MayRunInline) {
            asio::dispatch(loop_->executor, std::move(unlessForked));
        } else {
            asio::post(loop_->executor, std::move(unlessForked));
        }
    }

private:
    const OwnLoop* loop_;
};

// Gives up the work once its loop runs. A loop that loses its last work stops, so giving it up at
// once would make the child's first run() return without doing anything.
template <class Executor>
void releaseOnLoop(std::optional<asio::executor_work_guard<Executor>>& work) {
    if (work) {
        const Executor executor = work->get_executor();
        asio::post(executor, [released = std::move(*work)] {});
        work.reset();
    }
}

// Threads: any.
class ForkService final : public asio::execution_context::service {
public:
    using key_type = ForkService;
    static inline asio::execution_context::id id;

    explicit ForkService(asio::execution_context& context) : service(context) {}

    static ForkService& of(asio::execution_context& context) {
        return asio::use_service<ForkService>(context);
    }

    static ParentOnlyExecutor<> parentOnly(const asio::io_context::executor_type& executor) {
        std::list<OwnLoop>& loops = of(asio::query(executor, asio::execution::context)).loops_;
        const Locked guard(forkLock);
        const auto found = std::ranges::find_if(loops, [&](const OwnLoop& loop) {
            return !loop.isInherited() && loop.executor == executor;
        });
        return ParentOnlyExecutor<>(
            found != loops.end() ? *found : loops.emplace_back(OwnLoop{{}, executor}));
    }

    // The runner is abandoned when the child calls notify_fork().
    void add(std::weak_ptr<Runner> runner) {
        const Locked guard(forkLock);
        if (runners_.size() == runners_.capacity()) {
            std::erase_if(runners_, [](const auto& each) { return each.expired(); });
            runners_.reserve(2 * runners_.size());
        }
        runners_.push_back(std::move(runner));
    }

private:
    void shutdown() override {}

    void notify_fork(asio::execution_context::fork_event event) override {
        if (event == asio::execution_context::fork_child) {
            for (const std::weak_ptr<Runner>& each : runners_) {
                if (const std::shared_ptr<Runner> runner = each.lock()) {
                    runner->abandonIfInherited();
                }
            }
        }
    }

    // Both under forkLock.
    std::list<OwnLoop> loops_;
    std::vector<std::weak_ptr<Runner>> runners_;
};

} // namespace missive::detail

// ---- missive/detail/pool/blocking_wait.hpp
// BlockingWait: lets a thread sleep until a promise is settled.
//
// Threads: the one that waits. Ownership: the promise's listener shares the condition variable,
// since it may still be signalling when the waiter has gone.

#include <condition_variable>
#include <memory>
#include <mutex>

namespace missive::detail {

class BlockingWait {
public:
    explicit BlockingWait(Promise& promise) : promise_(promise) {
        promise.whenSettled([shared = shared_](Promise& /*settled*/) {
            // After this the waiter is either asleep, or has yet to look at the promise.
            std::unique_lock(shared->mutex).unlock();
            shared->settled.notify_one();
        });
    }

    void wait() const {
        std::unique_lock guard(shared_->mutex);
        shared_->settled.wait(guard, [&] { return promise_.isSettled(); });
    }

    // Returns whether the promise is settled.
    bool waitFor(Duration time) const {
        std::unique_lock guard(shared_->mutex);
        return shared_->settled.wait_for(guard, time, [&] { return promise_.isSettled(); });
    }

private:
    struct Shared {
        std::mutex mutex;
        std::condition_variable settled;
    };

    Promise& promise_;
    std::shared_ptr<Shared> shared_ = retrying([] { return std::make_shared<Shared>(); });
};

} // namespace missive::detail

// ---- missive/detail/pool/run_later.hpp
// runLater: has a runner call a function.

#include <concepts>
#include <utility>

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

// ---- missive/api/config.hpp
// RpcEnvConfig: every setting of an env, and what its hooks are given.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace missive {

namespace detail {
// A seam; see src.hpp.
template <class = void>
std::size_t usableCores();
} // namespace detail

// Sends that were not delivered, or whose delivery cannot be confirmed.
struct DeadLetter {
    std::string target;  // the endpoint's URI
    std::string message; // its wire name or C++ name; empty when it stands for several kinds
    RpcError reason;
    std::size_t count = 1;
};

enum class LogLevel : std::uint8_t { Info, Warning };

struct RpcEnvConfig {
    std::string name = "missive";
    std::string bindAddress = "127.0.0.1";
    std::string advertiseAddress{}; // what peers dial; required with a wildcard bind
    std::optional<int> port{};      // 0 lets the system choose; none is client mode
    int portMaxRetries = 0;

    std::size_t threads = detail::usableCores();
    std::size_t maxThreads = 256; // with the spares that stand in for blocked handlers

    Timespan askTimeout = std::chrono::seconds(120);
    Timespan lookupTimeout = std::chrono::seconds(120);
    Timespan sendTimeout = std::chrono::seconds(120);
    Timespan heartbeatInterval = std::chrono::seconds(5);
    Timespan heartbeatTimeout = std::chrono::seconds(30);
    Timespan shutdownTimeout = std::chrono::seconds(10);

    std::size_t mailboxCapacity = 16'384; // messages, from this env and from each peer
    std::size_t maxMessageBytes = std::size_t{128} << 20U;
    bool allowInsecure = false;

    // The hooks are called on any thread, several at once, and must not block.
    std::function<void(const DeadLetter&)> onDeadLetter{};        // default: a warning
    std::function<void(LogLevel, std::string_view line)> onLog{}; // default: warnings to stderr

    bool deferAccept = false;                           // keep peers waiting until startAccepting()
    Timespan connectTimeout = std::chrono::seconds(20); // dialling and handshake together
    Timespan maxReconnectDelay = std::chrono::seconds(1);

    std::size_t mailboxBytes = std::size_t{16} << 20U;
    std::size_t maxBacklogMessages = std::size_t{16} << 20U; // past either, a send is refused
    std::size_t maxBacklogBytes = std::size_t{2} << 30U;
    std::size_t maxNesting = 1024;
    std::size_t maxDecodeExpansion = 64; // bytes of memory per byte received
    std::size_t maxConnections = 65'536;
    std::size_t maxHandshakes = 1024;
    std::size_t maxChannels = std::size_t{4} << 20U; // endpoints, or watches, that one peer uses
};

} // namespace missive

// ---- missive/detail/dispatch/mailbox.hpp
// Mailbox: the envelopes that wait for one endpoint, and the right to open them.
//
// Whoever pushes into an idle mailbox claims it, and must see that it is run. The claim lasts until
// refill() finds nothing to do. So handlers never overlap, and because every hand-over goes through
// the lock, each sees what the last one wrote.
//
// Threads: any, but only the claimant may refill.

#include <cstdint>
#include <utility>

namespace missive::detail {

// Adds up the messages that a turn has consumed, so that their room is given back in bulk.
class Receipt {
public:
    // Call this before the envelope is disposed of. Its credit line lives until the next call.
    void add(const Envelope& envelope) noexcept {
        if (!envelope.isMessage()) {
            return;
        }
        ++messages;
        if (envelope.creditLine() == nullptr) {
            load += {1, envelope.bytes};
            return;
        }
        if (envelope.creditLine() != line_) {
            returnCredit();
            line_ = envelope.creditLine();
        }
        credit_ += {1, envelope.bytes};
        sends_ += envelope.kind == Envelope::Kind::Send ? 1 : 0;
    }

    void returnCredit() noexcept {
        if (line_ != nullptr) {
            repay(*std::exchange(line_, nullptr));
        }
    }

    std::uint64_t messages = 0;
    Load load; // of those that count in the mailbox

private:
    [[gnu::noinline]] void repay(CreditLine& line) noexcept {
        line.returnCredit(credit_, std::exchange(sends_, 0));
        line.release(static_cast<std::uint32_t>(std::exchange(credit_, {}).messages));
    }

    CreditLine* line_ = nullptr;
    Load credit_;
    std::uint64_t sends_ = 0;
};

class Mailbox {
public:
    enum class State : std::uint8_t {
        Idle,
        Claimed,
        Paused, // only a signal claims it; other envelopes queue
    };
    enum class Outcome : std::uint8_t {
        Queued,
        Claimed, // the envelope was not queued: the caller hands it to the endpoint
        Closed,
        Overloaded,
    };
    struct Pushed {
        Outcome outcome;
        bool isFull = false;
    };

    [[gnu::always_inline]] Pushed push(Envelope& envelope, const MailboxLimits& limits) noexcept {
        // Read before the lock, whose atomic operation would otherwise hold these loads up.
        const Load added{1, envelope.bytes};
        const Load capacity = limits.capacity;
        const bool addsLoad = envelope.isMessage() && envelope.creditLine() == nullptr;
        const Locked guard(lock_);
        if (isClosed_ && (isSealed_ || !envelope.isSignal)) [[unlikely]] {
            return {Outcome::Closed};
        }
        const bool isFull = addsLoad && (load_ + added).reaches(capacity);
        if (isFull && load_.reaches(limits.maximum)) [[unlikely]] {
            return {Outcome::Overloaded, true};
        }
        if (addsLoad) [[likely]] {
            load_ += added;
            ++accepted_;
        } else if (envelope.isMessage()) {
            accepted_ += envelope.kind == Envelope::Kind::Bundle ? envelope.indexOrCount : 1;
        }
        if (state_ == State::Idle || (state_ == State::Paused && envelope.isSignal)) {
            state_ = State::Claimed;
            return {Outcome::Claimed, isFull};
        }
        envelope.isSignal ? queue_.pushFront(envelope) : queue_.push(envelope);
        return {Outcome::Queued, isFull};
    }

    enum class Next : std::uint8_t {
        Continue,
        Released, // the claim is gone, so the caller must not touch its endpoint any more
        Drained,  // it is closed and empty, and the caller keeps the claim
    };

    // Books the receipt, puts signals in front of `batch`, and refills that if it is empty. If
    // there is then nothing to open, the mailbox goes to `ifEmpty`. Claimed keeps the claim.
    [[gnu::always_inline]] Next refill(Receipt& receipt, Envelope*& batch, State ifEmpty,
                                       const MailboxLimits& limits) noexcept {
        receipt.returnCredit();
        Locked guard(lock_);
        const Ptr<Promise> room = book(receipt, limits);
        while (!queue_.empty() && queue_.front()->isSignal) {
            Envelope* const signal = queue_.pop();
            signal->next = std::exchange(batch, signal);
        }
        batch = batch != nullptr ? batch : queue_.take();
        Next next = Next::Continue;
        if (ifEmpty != State::Claimed &&
            (batch == nullptr || (ifEmpty == State::Paused && !batch->isSignal))) {
            next = isClosed_ && ifEmpty == State::Idle ? Next::Drained : Next::Released;
            state_ = next == Next::Released ? ifEmpty : State::Claimed;
        }
        guard.unlock();
        announce(room);
        return next;
    }

    // Books a receipt outside a turn, and adds `debt` to the load until a later receipt has it.
    void adjust(Receipt& receipt, Load debt, const MailboxLimits& limits) noexcept {
        receipt.returnCredit();
        Locked guard(lock_);
        load_ += debt;
        const Ptr<Promise> room = book(receipt, limits);
        guard.unlock();
        announce(room);
    }

    // From now on only signals get in.
    void close() noexcept {
        const Locked guard(lock_);
        isClosed_ = true;
    }

    // From now on nothing does. Returns the chain of what was still queued.
    Envelope* seal() noexcept {
        const Locked guard(lock_);
        isClosed_ = isSealed_ = true;
        return queue_.take();
    }

    // The promise succeeds when there is room, or at endWaitForRoom().
    void awaitRoom(Promise& promise, const MailboxLimits& limits) noexcept {
        Locked guard(lock_);
        if (!isClosed_ && load_.reaches(limits.capacity)) {
            room_ = Ptr(&promise);
            return;
        }
        guard.unlock();
        promise.succeed();
    }
    void endWaitForRoom() noexcept {
        Locked guard(lock_);
        const Ptr<Promise> room = std::move(room_);
        guard.unlock();
        announce(room);
    }

    struct Status {
        bool isIdle; // with no message left anywhere in the cell
        bool isSealed;
        Load load;
        std::uint64_t accepted; // messages so far
        std::uint64_t handled;
    };
    Status status() const noexcept {
        const Locked guard(lock_);
        return {state_ == State::Idle && accepted_ == handled_, isSealed_, load_, accepted_,
                handled_};
    }

private:
    // Call with the lock held. Returns the wait for room, if that is now over.
    Ptr<Promise> book(Receipt& receipt, const MailboxLimits& limits) noexcept {
        load_ -= std::exchange(receipt.load, {});
        handled_ += std::exchange(receipt.messages, 0);
        return room_ && load_.fractionOf(limits.capacity) <= roomyFill ? std::move(room_) : nullptr;
    }
    static void announce(const Ptr<Promise>& room) noexcept {
        if (room) [[unlikely]] {
            room->succeed();
        }
    }

    mutable SpinLock lock_;        // guards everything
    State state_ = State::Claimed; // by whoever sets the endpoint up
    bool isClosed_ = false;
    bool isSealed_ = false;
    EnvelopeList queue_; // signals stand at its front, newest first
    Load load_;
    std::uint64_t accepted_ = 0;
    std::uint64_t handled_ = 0;
    Ptr<Promise> room_;
};

} // namespace missive::detail

// ---- missive/detail/dispatch/policy.hpp
// Policy: a feature that is attached to a cell only when its endpoint uses it. The cell calls these
// hooks in its turn, in the order of the policies' ranks.

#include <cstdint>
#include <memory>

namespace missive::detail {

class Policy : public Counted, public Pooled {
public:
    enum class Rank : std::uint8_t {
        Restart,
        UrgentTimers,
        BackPressure,
        Concurrency,
        ForeignWaits
    };

    explicit Policy(Rank place) noexcept : rank(place) {}

    // Returns true to take the envelope over, instead of having it opened now.
    virtual bool intercept(Envelope& /*envelope*/) noexcept { return false; }
    // Called between envelopes, unless the cell is paused. May return one to go next.
    virtual Envelope* beforeNext() noexcept { return nullptr; }
    // The user's code has thrown. Returns true if the policy will replace the object.
    virtual bool onFault(bool /*isStarting*/) noexcept { return false; }
    // The endpoint was told to stop, or its env's shutdown has moved on.
    virtual void onInterrupt() noexcept {}
    // The mailbox is drained. Returns false to put the end off until after the next signal.
    virtual bool mayFinish() noexcept { return true; }
    // The object has had its onStop. Returns true if the policy takes it, to destroy it later.
    virtual bool keepsObject(std::unique_ptr<Behaviour>& /*object*/) noexcept { return false; }

    const Rank rank;
    Ptr<Policy> nextPolicy;
};

} // namespace missive::detail

// ---- missive/detail/dispatch/cell.hpp
// Cell: one endpoint, which is a mailbox and the user's object. It calls onStart first, then opens
// envelopes one at a time, and calls onStop last.
//
// A cell runs in turns, on whichever thread its runner picks. To wait without a thread, as for a
// coroutine, it pauses: then it opens only signals, one of which will resume it.
// See runtime/resumption.hpp for that.
//
// Threads: the first group of members is for any thread, and the rest for the cell's own turn.
// Forks: after the user's code has forked, the child leaves the turn without touching anything.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

namespace missive::detail {

class Cell : public Actor, private Job {
public:
    // Call this once. Until then the mailbox keeps what it is sent.
    void launch(std::unique_ptr<Behaviour> object, bool hasOnStart) noexcept {
        object_ = std::move(object);
        phase_ = hasOnStart ? Phase::Unstarted : Phase::Running;
        owesOnStop_ = !hasOnStart;
        Receipt nothing;
        if (hasOnStart || refill(nothing, Mailbox::State::Idle) != Mailbox::Next::Released) {
            runner().schedule(*this, When::Later);
        }
    }

    void post(Envelope& message) final {
        const bool addsLoad = message.creditLine() == nullptr;
        const auto [outcome, isFull] = mailbox_.push(message, dispatcher().limits);
        if (addsLoad) {
            noteFull(isFull);
        }
        if (outcome == Mailbox::Outcome::Claimed) {
            wakeWith(message);
        } else if (outcome != Mailbox::Outcome::Queued) [[unlikely]] {
            turnAway(message, outcome);
        }
    }

    // Like post(), for an envelope that is no message.
    void notify(Envelope& envelope) noexcept {
        const Mailbox::Outcome outcome = mailbox_.push(envelope, dispatcher().limits).outcome;
        if (outcome == Mailbox::Outcome::Claimed) {
            wakeWith(envelope);
        } else if (outcome == Mailbox::Outcome::Closed) {
            envelope.refuse(*this, {Errc::EndpointStopped, {}});
        }
    }

    bool isOpen() const noexcept final { return isOpen_; }
    void stop() noexcept final {
        if (!dispatcher().isInherited()) {
            const Ptr<Cell> alive(this); // once closed, it may finish at any moment
            const bool wasOpen = isOpen_.exchange(false);
            mailbox_.close();
            if (wasOpen) {
                interrupt();
            }
        }
    }

    // Ends the waits that a stop does not sit out. If the env is stopping, so are coroutines'
    // waits.
    void interrupt() noexcept {
        mailbox_.endWaitForRoom();
        notify(makeSignal([this] {
            const auto ends = [this](const Callback& each) { return endsAtShutdown(each); };
            for (const Ptr<Promise>& promise : callbacks_.promisesOf(ends)) {
                promise->giveUp(Cause::envStopped());
            }
            for (Policy* each = policies_.get(); each != nullptr; each = each->nextPolicy.get()) {
                each->onInterrupt();
            }
        }));
    }

    Mailbox::Status status() const noexcept { return mailbox_.status(); }
    void adjustLoad(Receipt& consumed, Load debt = {}) noexcept {
        mailbox_.adjust(consumed, debt, dispatcher().limits);
    }
    double fill() final { return status().load.fractionOf(dispatcher().limits.capacity); }
    std::uint64_t progress() final { return status().handled; }
    void awaitRoom(Promise& promise) final { mailbox_.awaitRoom(promise, dispatcher().limits); }

    virtual Runner& runner() const noexcept = 0;
    virtual Cause whyGone() const = 0; // what the messages that it refuses are told

    // The cell's own turn.

    void attach(Ptr<Policy> policy) noexcept {
        Ptr<Policy>* end = &policies_;
        while (*end && (*end)->rank < policy->rank) {
            end = &(*end)->nextPolicy;
        }
        policy->nextPolicy = std::move(*end);
        *end = std::move(policy);
    }

    void pause() noexcept { ++pauses_; }
    void resume() noexcept { --pauses_; }
    bool isPaused() const noexcept { return pauses_ > 0; }
    bool isStarting() const noexcept { return phase_ == Phase::Starting; }
    bool hasFailed() const noexcept { return phase_ == Phase::Failed; }
    bool isObjectOver() const noexcept { return phase_ == Phase::ObjectOver; }

    void putFirst(Envelope& envelope) noexcept { envelope.next = std::exchange(batch_, &envelope); }

    void open(Envelope& envelope) noexcept {
        currentContext.source = envelope.source();
        callUser([&] { envelope.open(object_.get()); });
    }

    void addCallback(Callback& callback) noexcept override {
        // Nothing runs after onStop, and a callback that retries must not put onStop off for ever.
        if (isObjectOver()) [[unlikely]] {
            if (callback.kind == Envelope::Kind::Event) {
                callback.promise().giveUp(Cause::waiterStopped());
            }
            delete &callback;
            return;
        }
        callbacks_.add(callback);
        if (endsAtShutdown(callback)) [[unlikely]] {
            callback.promise().giveUp(Cause::envStopped());
        }
        callback.promise().listen(callback);
    }
    void removeCallback(Callback& callback) noexcept final { callbacks_.remove(callback); }
    PendingCallbacks& callbacks() noexcept { return callbacks_; }

    // Cancels the pending callbacks, or only those that are no signals.
    void cancelCallbacks(bool sparesSignals) noexcept {
        const bool mayRun = owesOnStop_ && !dispatcher().isKilled;
        for (CallbackList doomed = callbacks_.take(sparesSignals);
             !doomed.empty() && !dispatcher().isInherited();) {
            callUser([&] { doomed.pop()->cancel(mayRun); });
        }
    }

    // Only notes what must follow, since the code that threw may still be on the stack.
    [[gnu::cold]] void fault(const std::exception_ptr& error) noexcept final {
        if (dispatcher().isInherited() || dispatcher().isKilled) {
            return;
        }
        const bool isReplaced =
            anyPolicy([this](Policy& policy) { return policy.onFault(isStarting()); });
        if (isStarting()) {
            owesOnStop_ = false;
            phase_ = Phase::Running;
            if (!isReplaced) {
                fail({Errc::EndpointStopped, join({"its onStart threw: ", textOf(error)})});
            }
        }
        try {
            if (!object_ || !object_->onError(error)) {
                onUnhandled(error, "");
            }
        } catch (...) {
            onUnhandled(std::current_exception(), "onError of ");
        }
    }

    // Stops the endpoint, and refuses what is queued.
    void fail(Cause cause) noexcept {
        owesOnStop_ = owesOnStop_ && !isStarting();
        phase_ = Phase::Failed;
        onFailed(std::move(cause));
        stop();
    }

    template <std::invocable Build>
    void startObject(const Build& buildIfNone) noexcept {
        phase_ = Phase::Starting;
        owesOnStop_ = true;
        currentContext.source = asSource();
        callUser([&] {
            object_ = object_ ? std::move(object_) : buildIfNone();
            object_->onStart();
        });
    }

    // Ends the pending callbacks, runs onStop if onStart has succeeded, and destroys the object.
    void endObject() noexcept {
        phase_ = Phase::ObjectOver;
        cancelCallbacks(false);
        if (std::exchange(owesOnStop_, false) && !dispatcher().isKilled &&
            !dispatcher().isInherited()) {
            callUser([this] { object_->onStop(); });
        }
        if (!dispatcher().isInherited()) {
            anyPolicy([this](Policy& policy) { return policy.keepsObject(object_); });
            object_.reset();
        }
    }

protected:
    explicit Cell(Dispatcher& dispatcher) noexcept : Actor(dispatcher) {}

    // Refuses a message, or a bundle, that the mailbox did not take.
    virtual void turnAway(Envelope& message, Mailbox::Outcome why) = 0;
    virtual void onRepliesPileUp(CreditLine& /*line*/) noexcept {} // before each of its messages
    virtual void onUnhandled(const std::exception_ptr& error, const char* culprit) noexcept = 0;
    virtual void onFailed(Cause cause) noexcept = 0;
    virtual void onFinished() noexcept = 0; // may destroy the cell

    // Nothing gets in from now on.
    void seal() noexcept {
        isOpen_ = false;
        for (Envelope* rest = mailbox_.seal(); rest != nullptr;) {
            takeFirst(rest).refuse(*this, {Errc::EndpointStopped, {}});
        }
    }

private:
    enum class Phase : std::uint8_t { Unstarted, Starting, Running, ObjectOver, Failed };

    // A signal keeps its endpoint from ending, so a shutdown fails what it waits for.
    bool endsAtShutdown(const Callback& callback) const noexcept {
        return callback.isSignal && callback.kind != Envelope::Kind::Event &&
               dispatcher().isStopping();
    }

    void wakeWith(Envelope& envelope) noexcept {
        putFirst(envelope);
        runner().schedule(*this, When::Next);
    }

    [[gnu::always_inline]] Mailbox::Next refill(Receipt& receipt, Mailbox::State ifEmpty) noexcept {
        return mailbox_.refill(receipt, batch_, ifEmpty, dispatcher().limits);
    }

    // One turn. It is long enough to spread its cost, and short enough for replies to be written
    // and for senders to get room, both of which happen only between turns.
    void run(const YieldFlag& shouldYield) noexcept final {
        const Scoped context(currentContext, Context{this});
        const Dispatcher& env = dispatcher();
        const Load budget{std::min<std::uint64_t>(128, env.limits.capacity.messages / 4 + 1),
                          env.limits.capacity.bytes / 4 + 1};
        Receipt receipt;
        for (Load used;;) {
            const bool mayHaveMore = openNext(env, receipt, used);
            if (env.isInherited()) [[unlikely]] {
                return;
            }
            const bool isOver = used.reaches(budget) || shouldYield.isDue(used.messages) ||
                                currentContext.hasBlocked;
            if (mayHaveMore && !isOver) {
                continue;
            }
            Mailbox::Next next = refill(receipt, stateWhenEmpty(mayHaveMore));
            if (next == Mailbox::Next::Drained) [[unlikely]] {
                next = tryToFinish(receipt);
            }
            if (next == Mailbox::Next::Released) {
                return;
            }
            const bool isStreamedTo = batch_ != nullptr && batch_->kind == Envelope::Kind::Send &&
                                      batch_->source() == plainThreads;
            if (isOver || isStreamedTo) {
                runner().schedule(*this, isOver ? When::Later : When::AfterAPause);
                return;
            }
        }
    }

    // A policy may hold envelopes of its own, so the claim is kept until it has been asked.
    Mailbox::State stateWhenEmpty(bool mayHaveMore) const noexcept {
        if (isPaused()) {
            return Mailbox::State::Paused;
        }
        return mayHaveMore && policies_ ? Mailbox::State::Claimed : Mailbox::State::Idle;
    }

    // Returns whether there may be more to do without a refill.
    [[gnu::always_inline]] bool openNext(const Dispatcher& env, Receipt& receipt,
                                         Load& used) noexcept {
        const bool isPlain =
            phase_ == Phase::Running && !isPaused() && !policies_ && env.stage != Stage::Overdue;
        Envelope* envelope = isPlain ? nullptr : chooseNext();
        envelope = isPlain && batch_ != nullptr ? &takeFirst(batch_) : envelope;
        if (envelope == nullptr) {
            return false;
        }
        const std::uint32_t bytes = envelope->bytes;
        const CreditLine* const line = envelope->creditLine();
        const bool mayBeDiverted = !isPlain || (line != nullptr && line->seemsFull);
        if (const bool isDiverted = mayBeDiverted && divert(*envelope, receipt); !isDiverted) {
            receipt.add(*envelope);
            open(*envelope);
        }
        used += {1, bytes};
        return batch_ != nullptr || policies_ || !isPlain;
    }

    // The order is: onStart, signals, what the policies give back, the batch.
    [[gnu::noinline]] Envelope* chooseNext() noexcept {
        if (phase_ == Phase::Unstarted) {
            dispatcher().isKilled ? fail(Cause::envStopped())
                                  : startObject([] { return std::unique_ptr<Behaviour>(); });
        }
        if (isStarting() && !isPaused()) {
            phase_ = Phase::Running;
        }
        Envelope* given = nullptr;
        if (batch_ == nullptr || !batch_->isSignal) {
            anyPolicy([&](Policy& policy) {
                given = isPaused() ? nullptr : policy.beforeNext();
                return given != nullptr;
            });
        }
        const bool mayTake = given == nullptr && batch_ != nullptr &&
                             (batch_->isSignal || !isPaused()) && !dispatcher().isInherited();
        return mayTake ? &takeFirst(batch_) : given;
    }

    // Returns true if the envelope was refused, or if a policy has taken it.
    [[gnu::noinline]] bool divert(Envelope& envelope, Receipt& receipt) noexcept {
        if (!envelope.isSignal && (hasFailed() || dispatcher().stage == Stage::Overdue)) {
            receipt.add(envelope);
            envelope.refuse(*this, whyGone());
            return true;
        }
        if (CreditLine* const line = envelope.creditLine(); line && line->seemsFull) {
            onRepliesPileUp(*line);
        }
        return anyPolicy([&](Policy& policy) { return policy.intercept(envelope); });
    }

    [[gnu::noinline]] Mailbox::Next tryToFinish(Receipt& receipt) noexcept {
        const bool mustWait = anyPolicy([](Policy& policy) { return !policy.mayFinish(); });
        if (!mustWait) {
            endObject();
        }
        if (dispatcher().isInherited()) {
            return Mailbox::Next::Released;
        }
        if (mustWait) {
            return refill(receipt, Mailbox::State::Paused);
        }
        policies_ = nullptr; // they may hold refs to this cell, which would keep it alive
        seal();
        onFinished();
        return Mailbox::Next::Released;
    }

    template <std::invocable Code>
    void callUser(const Code& code) noexcept {
        try {
            code();
        } catch (...) {
            fault(std::current_exception());
        }
    }

    template <std::predicate<Policy&> Hook>
    bool anyPolicy(const Hook& hook) const noexcept {
        Policy* each = policies_.get();
        while (each != nullptr && !hook(*each)) {
            each = each->nextPolicy.get();
        }
        return each != nullptr;
    }

    // Senders write the mailbox for every message, and the turn uses the members from `phase_`
    // on. Those in between keep the two off each other's cache line.
    Mailbox mailbox_;

public:
    std::uint64_t serial = 0; // these three are the registry's
    Cell* older = nullptr;
    Cell* newer = nullptr;

private:
    [[no_unique_address]] PendingCallbacks callbacks_;
    Phase phase_ = Phase::Unstarted;
    std::uint8_t pauses_ = 0;
    bool owesOnStop_ = false;
    std::atomic<bool> isOpen_{true};
    Ptr<Policy> policies_;
    std::unique_ptr<Behaviour> object_;
    Envelope* batch_ = nullptr; // a chain that was taken from the mailbox and is not yet opened
};

} // namespace missive::detail

// ---- missive/detail/dispatch/registry.hpp
// Registry: the living endpoints of an env, by age and by name.
//
// Threads: any; one mutex guards everything. Sending never comes here while its target lives.
// Ownership: it keeps each endpoint alive from add() to remove().

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace missive::detail {

// A Resident is a Cell.
template <class Resident>
class Registry {
public:
    // `name` is empty for an unnamed endpoint. Throws EnvStopped or NameTaken.
    void add(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        if (isClosed_) {
            throw RpcError(Errc::EnvStopped, "cannot set up an endpoint: the env has shut down");
        }
        if (!name.empty()) {
            // A name is free as soon as its endpoint is told to stop.
            if (const Resident* const bearer = bearerOf(name); bearer && bearer->isOpen()) {
                throw RpcError(Errc::NameTaken, join({"an endpoint named \"", printable(name),
                                                      "\" already exists"}));
            }
            bearers_[name] = &resident;
        }
        resident.serial = ++serials_;
        residents_.push(resident);
        resident.retain();
    }

    // Lets an unnamed endpoint be found by its generated name, unless it has stopped.
    void addName(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        if (resident.isOpen() && bearerOf(name) == nullptr) {
            bearers_[name] = &resident;
        }
    }

    // Returns the registry's reference.
    Ptr<Resident> remove(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        residents_.remove(resident);
        if (bearerOf(name) == &resident) {
            bearers_.erase(name);
        }
        return Ptr<Resident>::adopt(&resident);
    }

    void close() {
        const std::lock_guard guard(mutex_);
        isClosed_ = true;
    }

    // The endpoint that has the name, which may be stopping.
    Ptr<Resident> find(std::string_view name) const {
        const std::lock_guard guard(mutex_);
        return Ptr<Resident>(bearerOf(name));
    }
    Ptr<Resident> findOpen(std::string_view name) const {
        Ptr<Resident> found = find(name);
        return found && found->isOpen() ? found : nullptr;
    }
    Ptr<Resident> newest() const {
        const std::lock_guard guard(mutex_);
        return Ptr<Resident>(static_cast<Resident*>(residents_.back()));
    }

    RetryingVector<Ptr<Resident>> all() const { // newest first
        const std::lock_guard guard(mutex_);
        RetryingVector<Ptr<Resident>> living;
        for (Cell* each = residents_.back(); each != nullptr; each = each->older) {
            living.emplace_back(static_cast<Resident*>(each));
        }
        return living;
    }

private:
    Resident* bearerOf(std::string_view name) const noexcept {
        const auto found = bearers_.find(name);
        return found != bearers_.end() ? found->second : nullptr;
    }

    mutable std::mutex mutex_;
    bool isClosed_ = false;
    std::uint64_t serials_ = 0;
    IntrusiveList<Cell, &Cell::newer, &Cell::older> residents_;
    RetryingMap<std::string, Resident*> bearers_;
};

} // namespace missive::detail

// ---- missive/detail/runtime/alarms.hpp
// Alarms: all timeouts and timers of an env, on the driver's one timer.
//
// Nearly every ask is answered long before its timeout, so a long alarm is not even dated when it
// is armed. It waits in a plain list, and the few still there at the next tick are dated from
// then: never early, at most the driver's slack late, and with no clock read on the way.
//
// Threads: any. Each thread arms in its own shard.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace missive::detail {

class Alarms {
public:
    explicit Alarms(Driver& driver) : driver_(driver), slack_(driver.timerSlack()) {}

    // Arm an alarm once, before any other thread sees it. It must be kept alive until it
    // is disarmed or has rung.
    void armAt(Alarm& alarm, TimePoint deadline) { arm(alarm, &deadline); }
    void armTimeout(Alarm& alarm, Duration delay) {
        alarm.delay_ = delay;
        if (slack_ > Duration() && delay / 100 >= slack_) {
            arm(alarm, nullptr);
        } else {
            armAt(alarm, saturatingAdd(driver_.now(), delay));
        }
    }

    void disarm(Alarm& alarm) noexcept {
        Shard& shard = shards_[alarm.shard_];
        const Locked guard(shard.lock);
        if (alarm.state_ == Alarm::State::Undated) {
            (shard.undated[alarm.slot_] = shard.undated.back())->slot_ = alarm.slot_;
            shard.undated.pop_back();
        } else if (alarm.state_ == Alarm::State::Dated) {
            shard.dated.erase(alarm.place_);
        }
        alarm.state_ = Alarm::State::Off;
    }

    // It rings a limited number and then asks for another tick, since the thread has other duties.
    void tick() noexcept {
        for (Shard& shard : shards_) {
            if (ring(shard, alarmsPerTick, false) == alarmsPerTick) {
                letOthersPass(shard);
                driver_.tickAt(driver_.now());
            }
        }
    }

    // Rings every alarm as cancelled, and from now on each one as it is armed.
    void close() noexcept {
        for (Shard& shard : shards_) {
            ring(shard, SIZE_MAX, true);
        }
    }

    std::size_t countAsks() {
        std::size_t count = 0;
        for (Shard& shard : shards_) {
            const Locked guard(shard.lock);
            for (const Alarm* alarm : shard.undated) {
                count += alarm->isAsk() ? 1 : 0;
            }
            for (const auto& [deadline, alarm] : shard.dated) {
                count += alarm->isAsk() ? 1 : 0;
            }
        }
        return count;
    }

private:
    static constexpr std::size_t shardCount = 16;
    static constexpr std::size_t alarmsPerTick = 1024; // in each shard

    struct alignas(64) Shard {
        SpinLock lock;
        bool closed = false;
        bool datingIsDue = false;
        TimePoint nextTick = TimePoint::max();
        TimePoint checkedUntil; // by letOthersPass()
        RetryingVector<Alarm*> undated;
        RetryingMultimap<TimePoint, Alarm*> dated;

        void date(Alarm& alarm, TimePoint deadline) {
            alarm.place_ = dated.emplace_hint(dated.end(), deadline, &alarm);
            alarm.state_ = Alarm::State::Dated;
        }
    };

    static std::uint8_t ownShard() noexcept {
        static constinit std::atomic<unsigned> threads{0};
        static constinit thread_local unsigned number = 0;
        if (number == 0) [[unlikely]] {
            number = ++threads;
        }
        return static_cast<std::uint8_t>(number % shardCount);
    }

    void arm(Alarm& alarm, const TimePoint* deadline) {
        alarm.shard_ = slack_ > Duration() ? ownShard() : 0; // exact times need one order
        Shard& shard = shards_[alarm.shard_];
        Locked guard(shard.lock);
        if (shard.closed) [[unlikely]] {
            guard.unlock();
            alarm.ring(true);
            return;
        }

        if (deadline != nullptr) {
            shard.date(alarm, *deadline);
        } else {
            alarm.slot_ = static_cast<std::uint32_t>(shard.undated.size());
            shard.undated.push_back(&alarm);
            alarm.state_ = Alarm::State::Undated;
            if (std::exchange(shard.datingIsDue, true)) [[likely]] {
                return;
            }
        }
        const TimePoint tick = deadline != nullptr ? *deadline : driver_.now() + slack_;
        if (tick < shard.nextTick) {
            shard.nextTick = tick;
            guard.unlock();
            driver_.tickAt(tick);
        }
    }

    // Returns how many have rung.
    std::size_t ring(Shard& shard, std::size_t atMost, bool closing) noexcept {
        std::size_t rung = 0;
        for (Ptr<Alarm> alarm; rung < atMost && (alarm = takeDue(shard, closing)); ++rung) {
            alarm->ring(closing);
        }
        return rung;
    }

    // A flood of timeouts that fall due together takes seconds to ring. Meanwhile timers, and
    // timeouts of another length, are moved ahead of it as they fall due, the shortest first.
    [[gnu::cold]] void letOthersPass(Shard& shard) noexcept {
        const Locked guard(shard.lock);
        if (shard.dated.empty()) {
            return;
        }
        const Duration floodsDelay = shard.dated.begin()->second->delay_;
        const TimePoint now = driver_.now();
        auto next = shard.dated.lower_bound(std::exchange(shard.checkedUntil, now));
        while (next != shard.dated.end() && next->first <= now) {
            Alarm& alarm = *(next++)->second;
            if (const bool isTimer = alarm.delay_ <= Duration();
                isTimer || alarm.delay_ != floodsDelay) {
                shard.dated.erase(alarm.place_);
                shard.date(alarm, TimePoint::min() + (isTimer ? Duration() : alarm.delay_));
            }
        }
    }

    Ptr<Alarm> takeDue(Shard& shard, bool closing) {
        Locked guard(shard.lock);
        shard.closed |= closing;
        shard.datingIsDue = false;
        shard.nextTick = TimePoint::max();
        if (shard.undated.empty() && shard.dated.empty()) {
            return nullptr;
        }
        // Read under the lock, so that it is later than every arming seen here.
        const TimePoint now = driver_.now();
        for (Alarm* alarm : shard.undated) {
            shard.date(*alarm, saturatingAdd(now, alarm->delay_));
        }
        shard.undated.clear();
        const auto [deadline, alarm] = *shard.dated.begin();
        if (deadline > now && !closing) {
            shard.nextTick = deadline;
            guard.unlock();
            driver_.tickAt(deadline);
            return nullptr;
        }
        shard.dated.erase(shard.dated.begin());
        alarm->state_ = Alarm::State::Off;
        return Ptr(alarm);
    }

    Driver& driver_;
    const Duration slack_;
    std::array<Shard, shardCount> shards_;
};

} // namespace missive::detail

// ---- missive/detail/base/lingering_map.hpp
// LingeringMap: a map whose entries are counted by their users, and outlast the last one for a
// while. A key that comes back finds its old value, and keys that never do cost bounded memory.
//
// Threads: one at a time.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

namespace missive::detail {

template <class Key, class Value>
class LingeringMap {
public:
    // An entry stays at least until this many others have lost their last user.
    static constexpr std::size_t lingering = 1024;

    // Adds a user. The value of a new key is value-initialized.
    Value& acquire(const Key& key) {
        const auto [found, isNew] = entries_.try_emplace(key);
        if (found->second.users++ == 0 && !isNew) {
            --unused_;
        }
        return found->second.value;
    }

    // Removes a user, after which `update` may change the value. If that leaves it as it would
    // be for a new key, there is nothing to remember. A key that is not in the map is ignored.
    template <std::invocable<Value&> Update>
    void release(const Key& key, const Update& update) noexcept {
        const auto found = entries_.find(key);
        if (found == entries_.end()) {
            return;
        }
        Entry& entry = found->second;
        update(entry.value);
        if (--entry.users > 0) {
            return;
        }
        if (entry.value == Value()) {
            entries_.erase(found);
            return;
        }
        entry.releasedAt = ++releases_;
        ++unused_;
        forgetOldest();
    }

    template <std::totally_ordered_with<Key> Lookup>
    const Value* find(const Lookup& key) const noexcept {
        const auto found = entries_.find(key);
        return found != entries_.end() ? &found->second.value : nullptr;
    }

    // Calls `visit(key, value)` for each entry that has a user, in the order of the keys.
    template <std::invocable<const Key&, const Value&> Visit>
    void forEachInUse(const Visit& visit) const {
        for (const auto& [key, entry] : entries_) {
            if (entry.users > 0) {
                visit(key, entry.value);
            }
        }
    }

private:
    struct Entry {
        Value value{};
        std::size_t users = 0;
        std::uint64_t releasedAt = 0;
    };

    // A sweep reads every entry, so it waits until it can erase a good part of them.
    void forgetOldest() noexcept {
        const std::size_t inUse = entries_.size() - unused_;
        if (unused_ >= 2 * lingering + inUse) {
            unused_ -= std::erase_if(entries_, [this](const auto& each) {
                return each.second.users == 0 && each.second.releasedAt + lingering <= releases_;
            });
        }
    }

    std::map<Key, Entry, std::less<>> entries_;
    std::size_t unused_ = 0;
    std::uint64_t releases_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/runtime/handled_counts.hpp
// HandledCounts: the messages that ended endpoints have handled, so that no metric ever falls.
//
// Threads: any.

#include <concepts>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace missive::detail {

class HandledCounts {
public:
    struct Counts {
        std::uint64_t total = 0;
        // The part of that for each name in use, and under the empty name for all the unnamed.
        std::map<std::string, std::uint64_t> byName;
    };

    void begin(const std::string& name) {
        const std::lock_guard guard(mutex_);
        retrying([&] { named_.acquire(name); });
    }

    // In these two, `step` changes or reads which endpoints are alive. It runs under the lock, so
    // that none is ever counted both as living and as ended.

    template <std::invocable Step>
    void end(const std::string& name, std::uint64_t handled, const Step& step) {
        const std::lock_guard guard(mutex_);
        total_ += handled;
        if (name.empty() || name.starts_with(unnamedPrefix)) {
            unnamed_ += handled;
        } else {
            named_.release(name, [&](std::uint64_t& earlier) { earlier += handled; });
        }
        step();
    }

    template <std::invocable Step>
    Counts read(const Step& step) const {
        const std::lock_guard guard(mutex_);
        Counts counts{total_, {}};
        const auto add = [&](const std::string& name, std::uint64_t handled) {
            if (handled > 0) {
                counts.byName[name] = handled;
            }
        };
        add("", unnamed_);
        named_.forEachInUse(add);
        step();
        return counts;
    }

private:
    mutable std::mutex mutex_;
    std::uint64_t total_ = 0;
    std::uint64_t unnamed_ = 0;
    LingeringMap<std::string, std::uint64_t> named_;
};

} // namespace missive::detail

// ---- missive/detail/runtime/reporter.hpp
// Reporter: the way to the user's log and dead-letter hooks.
//
// Threads: any, with no lock held.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>

namespace missive::detail {

// Warnings that can come in floods. Each is limited apart, so that one cannot hide another.
enum class Topic : std::uint8_t { DeadLetters, Handlers, Peers };

class Reporter {
public:
    Reporter(RpcEnvConfig& config, const Driver& clock) : config_(config), clock_(clock) {}

    void log(LogLevel level, std::initializer_list<Phrase> phrases) noexcept {
        const std::string line = printable(join({"[", config_.name, "] ", join(phrases)}));
        if (!call(config_.onLog, level, line) && level == LogLevel::Warning) {
            static_cast<void>(std::fprintf(stderr, "missive: %s\n", line.c_str()));
        }
    }

    void warn(Topic topic, std::initializer_list<Phrase> phrases) noexcept {
        Ration& ration = rations_[static_cast<std::size_t>(topic)];
        const TimePoint now = clock_.now();
        Locked guard(lockOf(ration));
        if (now >= ration.renewal) {
            ration.renewal = now + std::chrono::seconds(1);
            ration.left = linesPerSecond;
        }
        if (ration.left == 0) {
            ++ration.withheld;
            return;
        }
        --ration.left;
        guard.unlock();
        admitWithheld(ration);
        log(LogLevel::Warning, phrases);
    }

    // The user's code has thrown, and no onError has taken it.
    void uncaught(const std::exception_ptr& error, std::initializer_list<Phrase> phrases) noexcept {
        warn(Topic::Handlers, phrases);
        if (onUncaught) {
            call(onUncaught, join({"[", config_.name, "] ", join(phrases)}), error);
        }
    }

    // Set before the first endpoint is. Unlike the log, it is not rationed.
    std::function<void(const std::string&, const std::exception_ptr&)> onUncaught;

    void deadLetter(const DeadLetter& letter) noexcept {
        deadLetters_ += letter.count;
        if (!call(config_.onDeadLetter, letter)) {
            warn(Topic::DeadLetters, {letter.count, " dead letter",
                                      letter.count == 1 ? ": " : "s: ", letter.reason.what()});
        }
    }

    std::uint64_t deadLetters() const noexcept { return deadLetters_; }

    // Refs outlive their env, but what its hooks refer to may not: from here on, use the defaults.
    void dropHooks() noexcept {
        if (origin_.isInherited()) {
            dropped_ = true; // `callers_` counts threads that this process does not have
            return;
        }
        for (Ration& ration : rations_) {
            admitWithheld(ration);
        }
        // Sequentially consistent with call(): it sees the flag, or this sees its count.
        dropped_ = true;
        const bool isInHook = isInsideHook();
        for (SpinWait wait; callers_ != (isInHook ? 1 : 0);) {
            wait.pause();
        }
        if (!isInHook) {
            config_.onLog = nullptr;
            config_.onDeadLetter = nullptr;
        }
    }

private:
    static constexpr unsigned linesPerSecond = 10;

    struct Ration {
        SpinLock lock;
        TimePoint renewal;
        unsigned left = 0;
        std::uint64_t withheld = 0;
    };

    struct HookCall {
        const Reporter* reporter;
        const HookCall* outer;
    };

    SpinLock& lockOf(Ration& ration) const noexcept {
        return origin_.isInherited() ? forkLock : ration.lock;
    }

    static const HookCall*& innermost() noexcept {
        static constinit thread_local const HookCall* call = nullptr;
        return call;
    }

    bool isInsideHook() const noexcept {
        const HookCall* call = innermost();
        while (call != nullptr && call->reporter != this) {
            call = call->outer;
        }
        return call != nullptr;
    }

    void admitWithheld(Ration& ration) noexcept {
        Locked guard(lockOf(ration));
        const std::uint64_t count = std::exchange(ration.withheld, 0);
        guard.unlock();
        if (count > 0) {
            log(LogLevel::Warning, {count, " more warnings of a kind were left out"});
        }
    }

    // False if the default must stand in: there is no hook, it threw, or it led back to itself.
    template <class Hook, class... Args>
    bool call(const Hook& hook, const Args&... args) noexcept {

        ++callers_;
        bool called = !dropped_ && !isInsideHook() && hook;
        if (called) {
            const HookCall call{this, innermost()};
            const Scoped reentry(innermost(), &call);
            const Scoped context(currentContext, Context{.mayBlock = false});
            try {
                hook(args...);
            } catch (...) {
                called = false;
            }
        }
        --callers_;
        return called;
    }

    RpcEnvConfig& config_;
    const Driver& clock_;
    ProcessStamp origin_;
    std::array<Ration, 3> rations_;
    std::atomic<std::uint64_t> deadLetters_{0};
    std::atomic<unsigned> callers_{0};
    std::atomic<bool> dropped_{false};
};

} // namespace missive::detail

// ---- missive/detail/runtime/runtime.hpp
// Runtime: what the endpoints of one env share. It lives as long as any ref or future does, which
// is what makes them safe to use after the env is gone.

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

namespace missive::detail {

class LocalEndpoint;

// What a sender is slowed at, and what it is refused at.
inline Load capacityOf(const RpcEnvConfig& config) noexcept {
    return {config.mailboxCapacity, config.mailboxBytes};
}
inline Load hardLimitOf(const RpcEnvConfig& config) noexcept {
    return {config.maxBacklogMessages, config.maxBacklogBytes};
}

inline Cause backlogIsFull(const RpcEnvConfig& config) {
    return {Errc::Overloaded,
            join({"its backlog has reached maxBacklogMessages (", config.maxBacklogMessages,
                  ") or maxBacklogBytes (", config.maxBacklogBytes, ")"})};
}

// A handler that forks is, in the child, a plain thread.
inline const AtFork leaveContextAtFork([] { currentContext = {}; });

class Runtime : public EnvServices {
public:
    Runtime(RpcEnvConfig settings, std::shared_ptr<Driver> runner, std::uint64_t id)
        : EnvServices({capacityOf(settings), hardLimitOf(settings)}), config(std::move(settings)),
          driver(std::move(runner)), self{id}, alarms(*driver), reporter(config, *driver) {}

    TimePoint now() const noexcept final { return driver->now(); }

    void expireAfter(Promise& promise, const Timeout& timeout) {
        promise.prepareToArm(timeout.setting);
        alarms.armTimeout(promise, timeout.length);
    }

    // For what cannot fail through a future or a dead letter.
    void throwIfInherited() const {
        if (isInherited()) {
            throw RpcError(Errc::EnvStopped, Cause::inherited().text);
        }
    }

    // These are set before the first endpoint is, and then only read.
    RpcEnvConfig config;
    std::shared_ptr<Driver> driver;
    Peer self;
    SipKey nameKey{}; // for the names of unnamed endpoints; it never leaves the process

    Alarms alarms;
    Reporter reporter;
    Registry<LocalEndpoint> registry;
    HandledCounts handled;
    std::atomic<std::uint64_t> failedAsks{0};
    std::atomic<std::uint64_t> timedOutAsks{0};

    // The env says how to shut down. Only the first call does it, and lets go of what it needed.
    void onShutdown(Action begin) { beginShutdown_ = std::move(begin); }
    void shutdown() final {
        if (Stage running = Stage::Running;
            !isInherited() && stage.compare_exchange_strong(running, Stage::Stopping)) {
            registry.close();
            std::exchange(beginShutdown_, {})();
        }
    }

    bool hasOwnThreads() {
        const std::lock_guard guard(mutex_);
        return driver->hasThreads() || !runners_.empty() || !driver->threads.isEmpty();
    }

    // The runners of single endpoints, until those have stopped.
    void adopt(std::shared_ptr<Runner> runner) {
        const std::lock_guard guard(mutex_);
        runners_[runner.get()].swap(runner);
    }
    void retire(Runner& runner) {
        runner.stop();
        const std::lock_guard guard(mutex_);
        runners_.erase(&runner); // its endpoint still has it
    }
    void reclaimRunners() {
        const std::lock_guard guard(mutex_);
        for (const auto& [runner, owner] : runners_) {
            runner->handOverTo(*driver);
        }
    }

    // The endpoints that have a hook for network events.
    void addListener(Cell& cell) {
        const std::lock_guard guard(mutex_);
        listeners_[cell.serial] = &cell;
    }
    void removeListener(const Cell& cell) {
        const std::lock_guard guard(mutex_);
        listeners_.erase(cell.serial);
    }

    // The event has the peer for its source, and so follows that peer's messages.
    void tellListeners(const NetworkEvent& event) {
        RetryingVector<Ptr<Cell>> cells;
        std::unique_lock guard(mutex_);
        for (const auto& [serial, cell] : listeners_) {
            cells.emplace_back(cell);
        }
        guard.unlock();
        for (const Ptr<Cell>& cell : cells) {
            cell->notify(makeTask([event](Behaviour* object) { object->onEvent(event); },
                                  event.peer.id | peerBit));
        }
    }

private:
    Action beginShutdown_;
    std::mutex mutex_; // guards the rest
    RetryingMap<std::uint64_t, Cell*> listeners_;
    RetryingMap<Runner*, std::shared_ptr<Runner>> runners_;
};

inline Runtime& runtimeOf(const Target& target) noexcept {
    return static_cast<Runtime&>(target.dispatcher());
}

inline RpcError sendError(const std::string& uri, std::string_view message, const Cause& cause) {
    return {cause.code,
            join({"sending ", message.empty() ? "messages" : message, " to ", uri, " failed"}),
            printable(cause.text), cause.mayHaveRun};
}

inline void reportDeadLetters(Runtime& runtime, const std::string& uri, std::string_view message,
                              const Cause& cause, std::size_t count = 1) {
    runtime.reporter.deadLetter(retrying([&] {
        return DeadLetter{uri, std::string(message), sendError(uri, message, cause), count};
    }));
}

} // namespace missive::detail

// ---- missive/detail/env/event_loop.hpp
// EventLoop: the driver of an env that runs on the user's io_context, with no threads of its own.
//
// It keeps run() from returning until the env has shut down, and touches the io_context no more
// after that. Any number of threads may run it.

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/query.hpp>
#include <asio/steady_timer.hpp>

namespace missive::detail {

class EventLoop final : public Driver, public std::enable_shared_from_this<EventLoop> {
public:
    using Executor = asio::io_context::executor_type;

    explicit EventLoop(Executor executor) : executor_(std::move(executor)) {}

    void start(std::function<void()> tick) override {
        ForkService::of(context()).add(weak_from_this());
        timer_.emplace(executor_);
        // Last, since these keep the loop and the env alive even if something above throws.
        work_.emplace(executor_);
        tick_ = std::move(tick);
    }

    void schedule(Job& job, When /*when*/) noexcept override {
        if (isStopped_) {
            job.run(YieldFlag());
            return;
        }
        ++jobsWaiting_;
        retrying([&] {
            asio::post(executor_, [self = shared_from_this(), &job] {
                self->hasRun_ = true;
                --self->jobsWaiting_;
                if (!self->origin.isInherited()) {
                    job.run(YieldFlag::afterAMillisecond());
                }
            });
        });
    }

    void tickAt(TimePoint time) noexcept override {
        const std::lock_guard guard(mutex_);
        if (timer_ && time < nextTick_) {
            timer_->expires_at(nextTick_ = time);
            retrying([this] {
                timer_->async_wait([self = shared_from_this()](const asio::error_code& cancelled) {
                    if (!cancelled && !self->origin.isInherited()) {
                        self->tick();
                    }
                });
            });
        }
    }

    void stop() noexcept override {
        isStopped_ = true;
        const std::lock_guard guard(mutex_);
        tick_ = {};
        timer_.reset();
        work_.reset();
    }

    void abandonIfInherited() noexcept override {
        if (origin.isInherited()) {
            timer_.reset();
            releaseOnLoop(work_);
        }
    }

    bool isRunningHere() const noexcept override {
        return !isStopped_ && executor_.running_in_this_thread();
    }
    bool mayBlock() const noexcept override { return !isRunningHere(); }

    // The waiter rings the alarms itself, so that its timeout holds even if the loop stands still.
    void block(Promise& promise) override {
        const BlockingWait wait(promise);
        for (const TimePoint start = now(); !wait.waitFor(checkInterval);) {
            tick();
            if (!isStopped_ && isStandingStill(start)) {
                promise.giveUp({Errc::WouldDeadlock, "nobody is running the env's io_context"});
            }
        }
    }

    // A shutdown must finish. If nobody else runs the loop, this thread does, and with it any
    // other handlers that are ready there.
    void blockForEnd(Promise& promise) override {
        Runtime& runtime = runtimeOf(promise.target());
        const BlockingWait wait(promise);
        for (TimePoint start = now();;) {
            if (!runtime.isStopping()) {
                start = now();
            } else if (isStandingStill(start) || isIgnored(start, runtime.config.shutdownTimeout)) {
                break;
            }
            if (wait.waitFor(checkInterval)) {
                return;
            }
        }
        asio::io_context& loop = context();
        const bool wasStopped = loop.stopped();
        while (!promise.isSettled() || jobsWaiting_ > 0) {
            if (loop.stopped()) {
                loop.restart();
            }
            try {
                loop.run_one_for(checkInterval);
            } catch (...) { // this may be the env's destructor
                runtime.reporter.warn(Topic::Handlers,
                                      {"a handler of the io_context threw during the shutdown: ",
                                       textOf(std::current_exception())});
            }
        }
        if (wasStopped) {
            loop.stop();
        }
    }

private:
    static constexpr Duration checkInterval = std::chrono::milliseconds(10);

    asio::io_context& context() const noexcept {
        return asio::query(executor_, asio::execution::context);
    }

    bool isStandingStill(TimePoint since) {
        if (!hasRun_ && !hasPostedProbe_.exchange(true)) {
            runLater(*this, [] {});
        }
        return context().stopped() || (!hasRun_ && now() - since > std::chrono::seconds(2));
    }

    // Say, by a program that has finished calling poll() or run_for().
    bool isIgnored(TimePoint since, Duration patience) const {
        return jobsWaiting_ > 0 &&
               now() - since > std::max<Duration>(patience, std::chrono::seconds(2));
    }

    void tick() {
        std::unique_lock guard(mutex_);
        nextTick_ = TimePoint::max();
        const Action ring = tick_;
        guard.unlock();
        if (ring) {
            ring();
        }
    }

    Executor executor_;
    std::atomic<bool> isStopped_{false};
    std::atomic<bool> hasPostedProbe_{false};
    Relaxed<bool> hasRun_;
    std::atomic<std::size_t> jobsWaiting_{0};

    std::mutex mutex_; // guards the rest
    Action tick_;
    TimePoint nextTick_ = TimePoint::max();
    std::optional<asio::steady_timer> timer_;
    std::optional<asio::executor_work_guard<Executor>> work_;
};

} // namespace missive::detail

// ---- missive/detail/base/size_limit.hpp
// SizeLimit: stops a serializer that writes too much, by an exception from its buffer.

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

// ---- missive/api/bytes.hpp
// ByteBuffer, which serializers append to, and little-endian access to raw bytes.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace missive {

namespace detail {
class LimitedGrowth;
} // namespace detail

using Bytes = std::span<const std::byte>;

// A growable run of bytes. Unlike std::vector, it does not zero what is about to be overwritten.
class ByteBuffer {
public:
    ByteBuffer() = default;
    ByteBuffer(ByteBuffer&& other) noexcept { swap(other); }
    ByteBuffer& operator=(ByteBuffer&& other) noexcept {
        ByteBuffer(std::move(other)).swap(*this);
        return *this;
    }
    ByteBuffer(const ByteBuffer&) = delete;
    ByteBuffer& operator=(const ByteBuffer&) = delete;
    ~ByteBuffer() {
        if (data_ != nullptr) {
            deallocate();
        }
    }

    std::byte* data() noexcept { return data_; }
    const std::byte* data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    std::size_t capacity() const noexcept { return capacity_; }
    bool empty() const noexcept { return size_ == 0; }
    Bytes bytes() const noexcept { return {data(), size_}; }

    // Adds `count` bytes for the caller to fill. Earlier pointers into the buffer become invalid.
    [[gnu::always_inline]] std::byte* extend(std::size_t count) {
        if (count > capacity_ - size_) [[unlikely]] {
            grow(count);
        }
        return data() + std::exchange(size_, size_ + count);
    }

    void append(Bytes more) {
        if (!more.empty()) {
            std::memcpy(extend(more.size()), more.data(), more.size());
        }
    }
    void append(std::string_view text) { append(std::as_bytes(std::span(text))); }

    void truncate(std::size_t size) noexcept { size_ = std::min(size, size_); }
    void clear() noexcept { size_ = 0; }

    [[gnu::noinline]] void reserve(std::size_t capacity) {
        if (capacity > capacity_) {
            if (limit_ != nullptr) {
                limit_->check(0, capacity);
            }
            moveTo(capacity);
        }
    }

    void swap(ByteBuffer& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        std::swap(capacity_, other.capacity_);
    }

private:
    friend detail::LimitedGrowth;

    [[gnu::noinline]] void moveTo(std::size_t capacity) {
        ByteBuffer grown;
        grown.allocate(capacity);
        grown.size_ = size_;
        std::copy_n(data_, size_, grown.data_);
        swap(grown);
    }

    [[gnu::always_inline]] void allocate(std::size_t capacity) {
        const std::span<std::byte> block =
            capacity >= detail::LargeBlocks::smallest
                ? detail::LargeBlocks::allocate(capacity)
                : std::span(static_cast<std::byte*>(detail::BlockPool::allocate(capacity)),
                            capacity);
        data_ = block.data();
        capacity_ = block.size();
    }

    [[gnu::noinline]] void deallocate() noexcept {
        if (capacity_ >= detail::LargeBlocks::smallest) {
            detail::LargeBlocks::deallocate({data_, capacity_});
        } else {
            detail::BlockPool::deallocate(data_, capacity_);
        }
    }

    // The slack lets a few small fields follow a large one without another copy.
    [[gnu::noinline]] void grow(std::size_t count) {
        constexpr std::size_t smallest = 256;
        if (data_ == nullptr && count <= smallest) {
            allocate(smallest);
            return;
        }
        std::size_t doubled = 2 * capacity_;
        if (limit_ != nullptr) {
            limit_->check(size_, count);
            doubled = std::min(doubled, limit_->most());
        }
        moveTo(std::max(size_ + count + smallest, doubled));
    }

    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    std::size_t capacity_ = 0;
    detail::SizeLimit* limit_ = nullptr; // stays with this object when the bytes move
};

inline std::string_view asText(Bytes bytes) noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

namespace detail {

// While this lives, the buffer may grow by about `bytes`. Only growing looks at the limit, so
// appending costs what it always does, and the caller checks the exact size at the end.
class LimitedGrowth : public SizeLimit {
public:
    LimitedGrowth(ByteBuffer& buffer, std::size_t bytes) noexcept
        : SizeLimit(buffer.size() + bytes), buffer_(buffer) {
        buffer_.limit_ = this;
    }
    LimitedGrowth(const LimitedGrowth&) = delete;
    LimitedGrowth& operator=(const LimitedGrowth&) = delete;
    ~LimitedGrowth() { buffer_.limit_ = nullptr; }

private:
    ByteBuffer& buffer_;
};

static_assert(std::endian::native == std::endian::little,
              "missive's wire format is little-endian, and so must the machine be.");

template <class T>
    requires std::is_trivially_copyable_v<T>
void store(std::byte* to, const T& value) noexcept {
    std::memcpy(to, &value, sizeof value);
}

template <class T>
    requires std::is_trivially_copyable_v<T>
T load(const std::byte* from) noexcept {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

} // namespace detail
} // namespace missive

// ---- missive/transport/transport.hpp
// The transport policy: how two envs get an ordered, reliable stream of bytes.
//
// Threads: the env gives its transport one executor, which runs one function at a time. It calls
// everything here on that executor, except where noted, and expects every callback there: exactly
// once, after close() too, and never from inside the call that was given it. A call that throws
// std::bad_alloc must have started nothing: its callback is not expected, and the connection ends.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include <asio/any_io_executor.hpp>

namespace missive {

using IoExecutor = asio::any_io_executor;

// One connection. It is kept until its callbacks have run, with at most one read and one write
// under way. Errors give the bare cause: the env adds the endpoint and the address.
class Stream {
public:
    using Opened = std::function<void(Result<void>)>;
    using Transferred = std::function<void(Result<std::size_t>)>;

    Stream() = default;
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    virtual ~Stream() = default;

    // Connects, if this side dialled, and authenticates. Fails with Unreachable or AuthFailed.
    virtual void open(Opened done) = 0;

    // Reads at least one byte, or none when the peer has closed.
    virtual void read(std::span<std::byte> into, Transferred done) = 0;

    // Writes at least one byte. The list of pieces, like the bytes, stays valid until `done`.
    virtual void write(std::span<const Bytes> pieces, Transferred done) = 0;

    // Optional shortcut, called on any thread, in place of a write: takes what fits without
    // waiting. It may race with read() and close(). On any trouble it returns 0. What it
    // leaves is offered next, unchanged, to write().
    virtual std::size_t tryWrite(std::span<const Bytes> /*pieces*/) { return 0; }

    // Ends whatever is under way, open() included. May be called again.
    virtual void close() = 0;

    // Once open: whether a loopback address means the same machine at both ends.
    virtual bool isSameHost() const = 0;

    // The far end, for log lines.
    virtual std::string remoteName() const = 0;
};

class Listener {
public:
    using Accepted = std::function<void(Result<std::unique_ptr<Stream>>)>;

    Listener() = default;
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    virtual ~Listener() = default;

    virtual std::uint16_t port() const = 0;

    // Waits for one connection. The env calls again after `done`, and pauses after an error.
    virtual void accept(Accepted done) = 0;

    virtual void close() = 0;
};

// `listen` is called by the env's constructor, once per port that it tries. It throws BindFailed
// if another port might do, and InvalidConfig if none would. `dial` only makes the stream.
template <class T>
concept Transport =
    std::move_constructible<T> && requires(T transport, const IoExecutor& executor,
                                           const RpcAddress& address, const RpcEnvConfig& config) {
        { transport.listen(executor, address, config) } -> std::same_as<std::unique_ptr<Listener>>;
        { transport.dial(executor, address) } -> std::same_as<std::unique_ptr<Stream>>;
    };

} // namespace missive

// ---- missive/detail/env/platform.hpp
// Platform: what an env runs on. The default is a pool of its own around an io_context.

#include <cstdint>
#include <functional>
#include <memory>

namespace missive::detail {

class Driver;

struct Platform {
    std::shared_ptr<Driver> driver;
    IoExecutor executor;              // runs one function at a time
    std::function<void()> activate{}; // called before the executor is first used
    std::uint64_t envId = randomNumber() | 1U;
    SipKey nameKey{randomNumber(), randomNumber()};
};

// A seam; see src.hpp.
template <class = void>
Platform makePoolPlatform(const RpcEnvConfig& config);

struct OwnPool {
    static Platform makePlatform(const RpcEnvConfig& config) { return makePoolPlatform(config); }
};

} // namespace missive::detail

// ---- missive/detail/typed/cancellation.hpp
// Cancellation: ends a series of waits, such as a timer's ticks or a lookup's asks.
//
// Threads: any.

#include <utility>

namespace missive::detail {

class Cancellation : public Counted {
public:
    bool isCancelled() const noexcept { return isCancelled_; }

    void cancel() noexcept {
        isCancelled_ = true;
        if (const Ptr<Promise> wait = isInherited() ? nullptr : replace(nullptr)) {
            wait->giveUp({Errc::Aborted, {}});
        }
    }

    // A cancel() that comes before the lock is seen after it.
    void track(Ptr<Promise> wait) noexcept {
        replace(std::move(wait));
        if (isCancelled()) {
            cancel();
        }
    }

private:
    Ptr<Promise> replace(Ptr<Promise> wait) noexcept {
        const Locked guard(lock_);
        return std::exchange(current_, std::move(wait));
    }

    SpinLock lock_;
    Relaxed<bool> isCancelled_;
    Ptr<Promise> current_;
};

} // namespace missive::detail

// ---- missive/api/timer.hpp
// Timer: the handle of an endpoint's after() or every(). Dropping it cancels nothing.
//
// Threads: cancel() may be called from any. From the endpoint's own handlers it also stops a tick
// that is already due.

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

namespace missive {

// As the last argument of after() or every(): ticks go ahead of the endpoint's waiting messages.
struct Urgent {};

namespace detail {

// Each timer is a source of its own. But one that is started by a timer's work continues that
// source, or a chain of after() calls would escape back-pressure.
inline SourceId sourceOfNewTimer() noexcept {
    static constinit std::atomic<SourceId> timers{0};
    const SourceId current = currentContext.source;
    return (current & (peerBit | timerBit)) == timerBit ? current : timerBit | ++timers;
}

struct TimerPlan {
    SourceId source;
    TimePoint due;
    std::optional<Duration> period;
    bool isUrgent;
};

// The handles and the pending callback share the state; only the callback has the function, which
// therefore ends with the timer or its endpoint.
template <class F>
void armTimer(Actor& actor, const Ptr<Cancellation>& state, const TimerPlan& plan,
              std::shared_ptr<F> function) {
    Ptr<Promise> tick = actor.dispatcher().delayUntil(actor, plan.due);
    state->track(tick);
    auto onTick = [=, &actor](const Promise& rung) {
        // Stopping silences timers, except those that a waiting handler may need to get to its end.
        const bool isStopping = !actor.isOpen() || actor.dispatcher().isStopping();
        if (rung.error() || state->isCancelled() ||
            (isStopping && !currentContext.servesForeignAwait)) {
            return;
        }
        if (const auto& period = plan.period) {
            const auto missed = (actor.dispatcher().now() - plan.due) / *period;
            TimerPlan next = plan;
            next.due = saturatingAdd(plan.due + missed * *period, *period);
            armTimer(actor, state, next, function);
        }
        invokeHandler([function] { return (*function)(); });
    };
    callBack(actor, std::move(tick), std::move(onTick), Envelope::Kind::Event, plan.source,
             plan.isUrgent);
}

} // namespace detail

class Timer {
public:
    Timer() = default;

    void cancel() const noexcept {
        if (state_) {
            state_->cancel();
        }
    }

private:
    friend detail::Access;
    explicit Timer(detail::Ptr<detail::Cancellation> state) noexcept : state_(std::move(state)) {}

    detail::Ptr<detail::Cancellation> state_;
};

} // namespace missive

// ---- missive/api/rpc_endpoint.hpp
// RpcEndpoint<P>: the base of every endpoint.
//
// Give the derived class a public handler for each message of P, and any of the hooks:
//
//     Reply receive(M);                               // or Task<Reply>
//     void receiveAndReply(M, RpcCallContext<Reply>); // to answer later
//
// Promises: onStart runs first, onStop last and once. Handlers, hooks, timers and then() callbacks
// never overlap and see each other's writes, on whichever threads they run.

#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace missive {

template <AnyProtocol P>
class RpcEndpoint;

namespace detail {
template <class P>
P protocolOf(const RpcEndpoint<P>&);
} // namespace detail

template <class E>
concept Endpoint = requires(const E& endpoint) { detail::protocolOf(endpoint); };

template <Endpoint E>
using ProtocolOf = decltype(detail::protocolOf(std::declval<const E&>()));

// What the hooks that an endpoint leaves out return.
struct NoHook {};

namespace detail {

// launch.hpp
template <Endpoint E, class... Args>
RpcEndpointRef<ProtocolOf<E>> launch(EnvServices& dispatcher, Setup setup, Args&&... args);

} // namespace detail

// What an endpoint may do with its env.
class EnvHandle {
public:
    // Sets up an endpoint without a name. Options come first, then the constructor's arguments.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> spawn(Args&&... args) const {
        return detail::launch<E>(*dispatcher_, {}, std::forward<Args>(args)...);
    }

    // Returns at once. The endpoint handles what it has accepted, then runs onStop.
    void stop(const AnyRef& ref) const {
        const detail::Ptr<detail::Target>& target = detail::Access::inside(ref);
        if (!target || !target->isLocal() || &target->dispatcher() != dispatcher_.get()) {
            throw RpcError(Errc::InvalidAddress,
                           detail::join({"cannot stop ", target ? ref.uri() : "an empty ref",
                                         ": it is no endpoint of this env"}));
        }
        dispatcher_->stop(static_cast<detail::Actor&>(*target));
    }

    // Starts the shutdown and returns at once.
    void shutdown() const { dispatcher_->shutdown(); }

    // Whether the shutdown has begun, or the env is inherited.
    bool isStopping() const noexcept { return dispatcher_->isStopping(); }

    // Whether this process was forked from the one that made the env.
    bool isInherited() const noexcept { return dispatcher_->isInherited(); }

private:
    friend detail::Access;
    explicit EnvHandle(detail::EnvServices& dispatcher) noexcept : dispatcher_(&dispatcher) {}

    detail::Ptr<detail::EnvServices> dispatcher_;
};

template <AnyProtocol P>
class RpcEndpoint {
public:
    // Hide these with your own, which return void. All but onStop and onError may return Task<>.
    NoHook onStart() const noexcept { return {}; }
    NoHook onStop() const noexcept { return {}; }
    NoHook onError(const std::exception_ptr& /*error*/) const noexcept { return {}; }
    NoHook onConnected(const Peer& /*peer*/) const noexcept { return {}; }
    NoHook onDisconnected(const Peer& /*peer*/) const noexcept { return {}; }
    NoHook onNetworkError(const RpcError& /*error*/, const Peer& /*peer*/) const noexcept {
        return {};
    }

    // The helpers work from onStart on. These three may be called from any thread.

    RpcEndpointRef<P> self() const {
        return detail::Access::make<RpcEndpointRef<P>>(detail::Ptr(&actor()));
    }
    EnvHandle env() const { return detail::Access::make<EnvHandle>(detail::envOf(actor())); }
    void stop() const { actor().stop(); }

    // The rest are for the endpoint's own handlers. Timers and watches end with the endpoint.

    template <std::invocable F>
    Timer after(Timespan delay, F function, std::optional<Urgent> urgent = {}) const {
        return startTimer(delay, std::nullopt, std::move(function), urgent.has_value());
    }

    // Ticks that are overdue merge into one.
    template <std::invocable F>
    Timer every(Timespan period, F function, std::optional<Urgent> urgent = {}) const {
        if (period <= Duration::zero()) {
            throw RpcError(Errc::InvalidConfig, "the period of every() must be positive");
        }
        return startTimer(period, period, std::move(function), urgent.has_value());
    }

    // For co_await.
    Future<void> delay(Timespan length) const {
        return detail::Access::make<Future<void>>(detail::delayFor(actor(), length));
    }

    // Calls `function` once, after the last message from the watched endpoint, with the reason:
    // it has stopped, was not found, or is out of reach. Cancel the handle to stop watching.
    template <std::invocable<const RpcError&> F>
    Timer watch(const AnyRef& ref, F function) const {
        const detail::Ptr<detail::Target>& target = detail::Access::inside(ref);
        if (!target) {
            throw RpcError(Errc::InvalidAddress, "cannot watch an empty ref");
        }
        detail::Actor& watcher = ownTurn();
        const auto state = detail::make<detail::Cancellation>();
        auto end = detail::envOf(*target).watch(*target, watcher.identity().name);
        state->track(end);
        auto onEnd = [state, function = std::move(function)](detail::Promise& ended) mutable {
            if (const auto& reason = ended.error(); !state->isCancelled()) {
                detail::invokeHandler(std::move(function), *reason);
            }
        };
        detail::callBack(watcher, std::move(end), std::move(onEnd), detail::Envelope::Kind::Event);
        return detail::Access::make<Timer>(state);
    }

private:
    friend detail::Access;

    detail::Actor& actor() const {
        if (inside_ == nullptr) {
            throw std::logic_error("an endpoint's helpers work from onStart on, not in its "
                                   "constructor");
        }
        return *inside_;
    }

    detail::Actor& ownTurn() const {
        if (detail::currentContext.actor != &actor()) {
            throw std::logic_error("after(), every() and watch() are for the endpoint's own "
                                   "handlers; from elsewhere, send it a message");
        }
        return *inside_;
    }

    template <class F>
    Timer startTimer(Duration delay, std::optional<Duration> period, F function,
                     bool isUrgent) const {
        detail::Actor& owner = ownTurn();
        const auto state = detail::make<detail::Cancellation>();
        const TimePoint due = detail::saturatingAdd(owner.dispatcher().now(), delay);
        detail::armTimer(owner, state, {detail::sourceOfNewTimer(), due, period, isUrgent},
                         std::make_shared<F>(std::move(function)));
        return detail::Access::make<Timer>(state);
    }

    detail::Actor* inside_ = nullptr;
};

} // namespace missive

// ---- missive/detail/typed/checks.hpp
// The compile-time checks of an endpoint. Each failure is one sentence that says what to do, and
// each check returns its verdict, so that nothing more is compiled on top of a mistake.

#include <exception>
#include <type_traits>
#include <utility>

namespace missive::detail {

template <class E, class M>
concept Receives = requires(E& endpoint, M&& message) { endpoint.receive(std::move(message)); };

template <class E, class M>
concept AnswersLater = Request<M> && requires(E& endpoint, M&& message) {
    endpoint.receiveAndReply(std::move(message), std::declval<RpcCallContext<ReplyOf<M>>>());
};

template <class E, class M>
using ReceiveResult = decltype(std::declval<E&>().receive(std::declval<M>()));

template <class T>
struct Awaited : std::type_identity<T> {};
template <class R>
struct Awaited<Task<R>> : std::type_identity<R> {};

// Any implicit conversion will do but one that could change a number.
template <class From, class To>
concept FitsReply =
    std::is_convertible_v<From, To> &&
    (!std::is_arithmetic_v<To> || requires(From&& value) { To{std::forward<From>(value)}; });

template <class M, class E>
constexpr bool checkHandler() {
    if constexpr (AnswersLater<E, M>) {
        constexpr bool isVoid = std::is_void_v<decltype(std::declval<E&>().receiveAndReply(
            std::declval<M>(), std::declval<RpcCallContext<ReplyOf<M>>>()))>;
        static_assert(isVoid, "missive: receiveAndReply must return void; answer through its "
                              "context, or use receive() to return the reply or a Task.");
        return isVoid;
    } else if constexpr (Receives<E, M>) {
        using Returned = typename Awaited<ReceiveResult<E, M>>::type;
        constexpr bool fits = FitsReply<Returned, ReplyFor<M>>;
        static_assert(fits || !Request<M>,
                      "missive: receive() must return this message's Reply type, or a Task of it.");
        static_assert(fits || Request<M>,
                      "missive: this message has no Reply, so its receive() must return void.");
        return fits;
    } else {
        static_assert(Receives<E, M>,
                      "missive: the endpoint has no handler for this message; add a public "
                      "receive(Message) or receiveAndReply(Message, RpcCallContext<Reply>).");
        return false;
    }
}

template <class T>
concept PlainHook = std::is_void_v<T> || std::is_same_v<T, NoHook>;
template <class T>
concept Hook = PlainHook<T> || std::is_same_v<T, Task<>>;

// A hook of any other shape hides the default, and so cannot be overlooked.
template <class E>
constexpr bool checkHooks() {
    constexpr bool start = requires(E& e) {
        { e.onStart() } -> Hook;
    };
    constexpr bool stop = requires(E& e) {
        { e.onStop() } -> PlainHook;
    };
    constexpr bool error = requires(E& e, const std::exception_ptr& thrown) {
        { e.onError(thrown) } -> PlainHook;
    };
    constexpr bool connected = requires(E& e, const Peer& peer) {
        { e.onConnected(peer) } -> Hook;
    };
    constexpr bool disconnected = requires(E& e, const Peer& peer) {
        { e.onDisconnected(peer) } -> Hook;
    };
    constexpr bool failed = requires(E& e, const RpcError& cause, const Peer& peer) {
        { e.onNetworkError(cause, peer) } -> Hook;
    };
    static_assert(start, "missive: declare the hook as a public `void onStart()`.");
    static_assert(stop, "missive: declare the hook as a public `void onStop()`.");
    static_assert(error,
                  "missive: declare the hook as a public `void onError(std::exception_ptr)`.");
    static_assert(connected,
                  "missive: declare the hook as a public `void onConnected(const Peer&)`.");
    static_assert(disconnected,
                  "missive: declare the hook as a public `void onDisconnected(const Peer&)`.");
    static_assert(failed, "missive: declare the hook as a public `void onNetworkError(const "
                          "RpcError&, const Peer&)`.");
    return start && stop && error && connected && disconnected && failed;
}

template <class M, class... All>
constexpr bool checkWireName() {
    constexpr bool isUnique =
        !WireMessage<M> ||
        ((WireMessage<All> && messageType<All>.wireId == messageType<M>.wireId ? 1 : 0) + ...) == 1;
    static_assert(isUnique, "missive: two messages of this protocol have the same wireName; give "
                            "each its own.");
    return isUnique;
}

template <class... Ms>
constexpr bool checkWireNames(Protocol<Ms...> /*protocol*/) {
    return (checkWireName<Ms, Ms...>() && ...);
}

template <class E, class... Ms>
constexpr bool checkHandlers(Protocol<Ms...> /*protocol*/) {
    return (checkHandler<Ms, E>() && ...);
}

template <Endpoint E>
constexpr bool checkEndpoint() {
    return checkHandlers<E>(ProtocolOf<E>()) && checkHooks<E>() && checkWireNames(ProtocolOf<E>());
}

} // namespace missive::detail

// ---- missive/detail/typed/host.hpp
// Host<E>: holds a user's endpoint, and turns envelopes into calls of its handlers.

#include <array>
#include <exception>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

namespace missive::detail {

template <class M, class Produce>
void answer(const MessageEnvelope<M>& envelope, const Produce& produce) {
    if constexpr (!Request<M>) {
        produce();
    } else if constexpr (std::is_void_v<ReplyOf<M>>) {
        produce();
        envelope.replyTo.reply();
    } else {
        envelope.replyTo.template reply<ReplyOf<M>>(produce());
    }
}

// Call this in a catch block.
template <class M>
[[noreturn]] void failAndRethrow(const MessageEnvelope<M>& envelope) {
    if constexpr (Request<M>) {
        envelope.replyTo.failWith(std::current_exception());
    }
    throw;
}

// g++ minds that the frame, a type with linkage, holds the user's, which may have none.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
template <class E, class M>
Root receiveTask(E& endpoint, std::unique_ptr<MessageEnvelope<M>> envelope) {
    try {
        auto task = endpoint.receive(std::move(envelope->message));
        if constexpr (std::is_void_v<ReplyFor<M>>) {
            co_await task;
            answer(*envelope, [] {});
        } else {
            ReplyOf<M> reply = co_await task;
            envelope->replyTo.reply(std::move(reply));
        }
    } catch (...) {
        failAndRethrow(*envelope);
    }
}

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

template <class E, class M>
void receiveAndReply(E& endpoint, MessageEnvelope<M>& envelope) {
    const Scoped answering(currentAnswering, Answering{&envelope.replyTo});
    endpoint.receiveAndReply(std::move(envelope.message),
                             Access::make<RpcCallContext<ReplyOf<M>>>(envelope.replyTo));
    if (currentAnswering.wasDropped) {
        envelope.replyTo.failUnanswered();
    }
}

template <class E, class M>
concept ReceivesInTask = !AnswersLater<E, M> && isTask<ReceiveResult<E, M>>;

template <class E, class M>
void handle(E& endpoint, Envelope& untyped) {
    std::unique_ptr<MessageEnvelope<M>> envelope(&static_cast<MessageEnvelope<M>&>(untyped));
    if constexpr (ReceivesInTask<E, M>) {
        receiveTask(endpoint, std::move(envelope));
    } else {
        try {
            if constexpr (AnswersLater<E, M>) {
                receiveAndReply(endpoint, *envelope);
            } else {
                answer(*envelope, [&] { return endpoint.receive(std::move(envelope->message)); });
            }
        } catch (...) {
            failAndRethrow(*envelope);
        }
    }
}

template <class E>
struct HandlerRow {
    const MessageType* type;
    void (*handle)(E&, Envelope&);
};

template <class E, class... Ms>
constexpr std::array<HandlerRow<E>, sizeof...(Ms)> handlersFor(Protocol<Ms...> /*protocol*/) {
    return {HandlerRow<E>{&messageType<Ms>, &handle<E, Ms>}...};
}

inline Cause unknownMessage() {
    return {Errc::UnknownMessage, "the endpoint's protocol has no such message"};
}

template <class T>
inline constexpr bool isDefined = !std::is_same_v<T, NoHook>;

template <Endpoint E>
class Host final : public Behaviour {
    E endpoint_;

public:
    template <class... Args>
    explicit Host(Actor& actor, Args&&... args) : endpoint_(build(std::forward<Args>(args)...)) {
        Access::inside(static_cast<RpcEndpoint<ProtocolOf<E>>&>(endpoint_)) = &actor;
    }

    static constexpr bool hasOnStart = isDefined<decltype(endpoint_.onStart())>;
    static constexpr bool hearsNetwork =
        isDefined<decltype(endpoint_.onConnected(std::declval<const Peer&>()))> ||
        isDefined<decltype(endpoint_.onDisconnected(std::declval<const Peer&>()))> ||
        isDefined<decltype(endpoint_.onNetworkError(std::declval<const RpcError&>(),
                                                    std::declval<const Peer&>()))>;

    E& endpoint() noexcept { return endpoint_; }

    void onStart() override {
        invokeHandler([this] { return endpoint_.onStart(); });
    }

    void receive(const MessageType& type, Envelope& envelope) override {
        static constexpr auto handlers = handlersFor<E>(ProtocolOf<E>());
        if (const auto* row = findRow<HandlerRow<E>>(handlers, type, envelope.indexOrCount))
            [[likely]] {
            row->handle(endpoint_, envelope);
        } else {
            envelope.refuse(*currentContext.actor, unknownMessage());
        }
    }

    void onEvent([[maybe_unused]] const NetworkEvent& event) override {
        if constexpr (hearsNetwork) {
            if (event.kind == NetworkEvent::Kind::Connected) {
                invokeHandler([this, event] { return endpoint_.onConnected(event.peer); });
            } else if (event.kind == NetworkEvent::Kind::Disconnected) {
                invokeHandler([this, event] { return endpoint_.onDisconnected(event.peer); });
            } else {
                invokeHandler(
                    [this, event] { return endpoint_.onNetworkError(*event.error, event.peer); });
            }
        }
    }

    void onStop() override { endpoint_.onStop(); }

    bool onError(const std::exception_ptr& error) override {
        endpoint_.onError(error);
        return isDefined<decltype(endpoint_.onError(error))>;
    }

private:
    // An endpoint without a constructor takes the arguments as its first members.
    template <class... Args>
    static E build(Args&&... args) {
        if constexpr (std::is_aggregate_v<E> && sizeof...(Args) > 0) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
            return E{{}, std::forward<Args>(args)...};
#pragma GCC diagnostic pop
        } else {
            return E(std::forward<Args>(args)...);
        }
    }
};

} // namespace missive::detail

// ---- missive/detail/typed/launch.hpp
// Setting up an endpoint: its options are taken from the front of its constructor's arguments.

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace missive::detail {

inline void apply(Isolated /*option*/, Setup& setup) {
    setup.isIsolated = true;
}

inline void apply(Concurrent /*option*/, Setup& setup) {
    setup.isConcurrent = true;
}

inline void apply(const Restart& option, Setup& setup) {
    setup.restart = option;
}

// Other headers add options by deriving from this, with a member makeRunner().
struct RunnerOption {};

void apply(const std::derived_from<RunnerOption> auto& option, Setup& setup) {
    setup.runner = Access::makeRunner(option);
}

template <class T>
concept EndpointOption = std::same_as<T, Isolated> || std::same_as<T, Concurrent> ||
                         std::same_as<T, Restart> || std::derived_from<T, RunnerOption>;

template <class E, bool Restarts>
struct Launcher {
    template <class Option, class... Args>
        requires EndpointOption<std::remove_cvref_t<Option>>
    static Ptr<Actor> launch(EnvServices& dispatcher, Setup& setup, Option&& option,
                             Args&&... args) {
        detail::apply(option, setup);
        constexpr bool isRestart = std::is_same_v<std::remove_cvref_t<Option>, Restart>;
        return Launcher<E, (Restarts || isRestart)>::launch(dispatcher, setup,
                                                            std::forward<Args>(args)...);
    }

    template <class... Args>
    static Ptr<Actor> launch(EnvServices& dispatcher, Setup& setup, Args&&... args) {
        setup.hasOnStart = Host<E>::hasOnStart;
        setup.hearsNetwork = Host<E>::hearsNetwork;
        auto actor = dispatcher.makeActor();
        std::unique_ptr<Behaviour> behaviour;
        if constexpr (Restarts) {
            static_assert((std::copy_constructible<std::decay_t<Args>> && ...),
                          "missive: Restart keeps copies of the constructor's arguments; pass "
                          "copyable ones, and std::ref(x) for a reference.");
            setup.rebuild = [... kept = std::forward<Args>(args)](Actor& owner) {
                return std::make_unique<Host<E>>(owner, kept...);
            };
            behaviour = setup.rebuild(*actor);
        } else {
            behaviour = std::make_unique<Host<E>>(*actor, std::forward<Args>(args)...);
        }
        dispatcher.launch(*actor, std::move(behaviour), std::move(setup));
        return actor;
    }
};

template <Endpoint E, class... Args>
RpcEndpointRef<ProtocolOf<E>> launch(EnvServices& dispatcher, Setup setup, Args&&... args) {
    if constexpr (checkEndpoint<E>()) {
        return Access::make<RpcEndpointRef<ProtocolOf<E>>>(
            Launcher<E, false>::launch(dispatcher, setup, std::forward<Args>(args)...));
    } else {
        return {};
    }
}

} // namespace missive::detail

// ---- missive/api/run_on.hpp
// runOn(executor): runs an env, or one endpoint, on the application's executor.
//
//     RpcEnv env(runOn(io.get_executor()), {.port = 7077});  // starts no threads
//     env.setupEndpoint<Window>("window", runOn(guiExecutor)); // any Asio executor

#include <concepts>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <asio/executor_work_guard.hpp>
#include <asio/is_executor.hpp>
#include <asio/post.hpp>
#include <asio/strand.hpp>

namespace missive {

namespace detail {

// The runner of one endpoint, so there is at most one job.
template <class Executor>
class Pinned final : public Runner, public std::enable_shared_from_this<Pinned<Executor>> {
public:
    explicit Pinned(const Executor& executor) : work_(std::in_place, executor) {}

    // Once the context is destroyed, the endpoint is as one whose loop is run no more.
    void follow(asio::execution_context& context) {
        ForkService::of(context).add(this->weak_from_this());
        hook_.emplace(context, [weak = this->weak_from_this()] {
            if (const auto self = weak.lock()) {
                self->stop();
            }
        });
    }

    void schedule(Job& job, When when) noexcept override {
        const std::lock_guard guard(mutex_);
        if (fallback_ != nullptr) {
            fallback_->schedule(job, when);
            return;
        }
        waiting_ = &job;
        if (!work_) {
            return;
        }
        retrying([this] {
            asio::post(work_->get_executor(), [self = this->shared_from_this()] {
                if (Job* const due = self->origin.isInherited() ? nullptr : self->takeJob()) {
                    due->run(YieldFlag::afterAMillisecond());
                }
            });
        });
    }

    void handOverTo(Runner& fallback) noexcept override {
        std::unique_lock guard(mutex_);
        fallback_ = &fallback;
        guard.unlock();
        if (Job* const job = takeJob()) {
            fallback.schedule(*job, When::Later);
        }
    }

    void stop() noexcept override {
        const std::lock_guard guard(mutex_);
        work_.reset();
    }

    void abandonIfInherited() noexcept override {
        if (origin.isInherited()) {
            releaseOnLoop(work_);
        }
    }

private:
    Job* takeJob() noexcept {
        const std::lock_guard guard(mutex_);
        return std::exchange(waiting_, nullptr);
    }

    std::optional<OnContextShutdown> hook_;
    std::mutex mutex_; // guards the rest
    std::optional<asio::executor_work_guard<Executor>> work_;
    Job* waiting_ = nullptr;
    Runner* fallback_ = nullptr;
};

} // namespace detail

template <class Executor>
struct RunOn : detail::RunnerOption {
    Executor executor;

private:
    friend detail::Access;

    std::shared_ptr<detail::Runner> makeRunner() const {
        auto runner = std::make_shared<detail::Pinned<Executor>>(executor);
        if constexpr (detail::HasContext<Executor>) {
            runner->follow(detail::contextOf(executor));
        }
        return runner;
    }

    detail::Platform makePlatform(const RpcEnvConfig& /*config*/) const
        requires std::same_as<Executor, asio::io_context::executor_type>
    {
        return {std::make_shared<detail::EventLoop>(executor),
                asio::make_strand(detail::ForkService::parentOnly(executor))};
    }
};

template <class Executor>
    requires(asio::execution::is_executor<Executor>::value || asio::is_executor<Executor>::value)
RunOn<Executor> runOn(Executor executor) {
    return {{}, std::move(executor)};
}

} // namespace missive

// ---- missive/addons/files/file_channel.hpp
// FileChannel: reads a served file from start to end.
//
// Promises: the bytes are all from one version of the file, and the last of them is given only
// once that is certain. Anything else throws RpcError, at that read and every later one.
// Threads: one at a time. It may outlive its env.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace missive {

namespace detail {

class FileSource {
public:
    FileSource() = default;
    FileSource(const FileSource&) = delete;
    FileSource& operator=(const FileSource&) = delete;
    virtual ~FileSource() = default;

    virtual std::size_t read(std::span<std::byte> into) = 0;
    virtual std::uint64_t size() = 0;
};

} // namespace detail

class FileChannel {
public:
    // Blocks for at least one byte, and returns how many it gave: 0 at the end of the file.
    std::size_t read(std::span<std::byte> into) { return source_->read(into); }
    std::size_t read(std::span<char> into) { return read(std::as_writable_bytes(into)); }

    // Of the whole file. Before the first read this blocks, and throws, like one.
    std::uint64_t size() { return source_->size(); }

private:
    friend detail::Access;

    explicit FileChannel(std::unique_ptr<detail::FileSource> source) : source_(std::move(source)) {}

    std::unique_ptr<detail::FileSource> source_;
};

} // namespace missive

// ---- missive/addons/files/file_server.hpp
// FileServer: the files and directories that an env offers to its peers.
//
// Promises: only regular files are served, and none from outside what was added, by `..` or by a
// link, whatever changes meanwhile. A peer never learns a path of this machine.
// Threads: any. Copies are handles on the same server, and may outlive the env.

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace missive {

// A path as text or as a std::filesystem::path, which spares every program that header.
class FilePath {
public:
    template <std::convertible_to<std::string_view> Text>
    FilePath(const Text& text) : text_(std::string_view(text)) {}

    template <class Path>
        requires requires(const Path& path) { path.u8string(); }
    FilePath(const Path& path)
        : text_(asText(std::as_bytes(std::span<const char8_t>(path.u8string())))) {}

    const std::string& text() const noexcept { return text_; }

private:
    std::string text_;
};

namespace detail {

// Abstract, so that the files of a program that adds some do not compile FileCatalog.
class ServedFiles {
public:
    virtual std::string addFile(const std::string& path, std::optional<std::string_view> name) = 0;
    virtual std::string addDirectory(std::string_view prefix, const std::string& path,
                                     bool mayBeInUse) = 0;
    virtual bool remove(std::string_view uri) = 0;

protected:
    ~ServedFiles() = default;
};

} // namespace detail

// The add functions follow links now, and read contents only when a peer asks. They throw
// FileNotFound if the path is not what they serve, and NameTaken if its URI is in use.
class FileServer {
public:
    // Returns missive://host:port/files/NAME. Adding the same file again does no harm.
    std::string addFile(const FilePath& path) const {
        return files_->addFile(path.text(), std::nullopt);
    }

    // The same under a name of your choice.
    std::string addFile(const FilePath& path, std::string_view name) const {
        return files_->addFile(path.text(), name);
    }

    // Returns missive://host:port/PREFIX; append "/" and a path below the directory.
    std::string addDirectory(std::string_view prefix, const FilePath& path) const {
        return files_->addDirectory(prefix, path.text(), false);
    }

    // The same, but a prefix that is in use keeps its directory.
    std::string addDirectoryIfAbsent(std::string_view prefix, const FilePath& path) const {
        return files_->addDirectory(prefix, path.text(), true);
    }

    // Takes a URI that an add function returned. Reads under way fail. False if it was not served.
    bool remove(std::string_view uri) const { return files_->remove(uri); }

private:
    friend detail::Access;

    explicit FileServer(std::shared_ptr<detail::ServedFiles> files) : files_(std::move(files)) {}

    std::shared_ptr<detail::ServedFiles> files_;
};

} // namespace missive

// ---- missive/api/lookup.hpp
// The options and the outcome of looking an endpoint up. net/lookup.hpp does the asking.

#include <optional>
#include <utility>

namespace missive {

struct LookupOptions {
    std::optional<Timespan> timeout{}; // lookupTimeout by default
    // Wait for the peer to listen and the endpoint to exist, rather than fail at once.
    bool keepTrying = false;
};

namespace detail {

// A LookupResult without the type of its ref.
struct PendingLookup {
    using Found = void (*)(Promise& result, Ptr<Target> target);

    Ptr<Promise> result;
    Ptr<Cancellation> cancellation;
    Found found;
};

template <class Ref>
class LookupResult final : public PromiseOf<Ref> {
public:
    explicit LookupResult(Target& wanted) : PromiseOf<Ref>(wanted, Purpose::Operation) {}

    PendingLookup pending() { return {Ptr<Promise>(this), cancellation_, &found}; }

private:
    static void found(Promise& result, Ptr<Target> target) {
        static_cast<LookupResult&>(result).fulfil(Access::make<Ref>(std::move(target)));
    }

    bool withdraw(bool /*recall*/) noexcept override {
        cancellation_->cancel();
        return false;
    }

    const Ptr<Cancellation> cancellation_ = make<Cancellation>();
};

} // namespace detail
} // namespace missive

// ---- missive/api/metrics.hpp
// Metrics: a snapshot of an env's counters, and its form as Prometheus text.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace missive {

struct EndpointMetrics {
    std::string name; // empty for the sum of all unnamed endpoints
    std::uint64_t mailboxDepth = 0;
    std::uint64_t messagesHandled = 0; // by those that have stopped too
};

// The bytes include those of earlier connections.
struct PeerMetrics {
    Peer peer;
    std::uint64_t connections = 0;
    std::uint64_t bytesSent = 0;
    std::uint64_t bytesReceived = 0;
};

struct Metrics {
    std::string env;
    std::uint64_t liveEndpoints = 0;
    std::uint64_t messagesHandled = 0; // by stopped endpoints too
    std::uint64_t asksPending = 0;
    std::uint64_t asksFailed = 0; // those that timed out included
    std::uint64_t asksTimedOut = 0;
    std::uint64_t deadLetters = 0;
    std::uint64_t connections = 0; // those still in their handshake included
    std::vector<EndpointMetrics> endpoints;
    std::vector<PeerMetrics> peers;

    // The text exposition format, version 0.0.4.
    std::string toPrometheus() const;
};

namespace detail {

// Percent-encoding keeps a label on its line, valid as UTF-8, and distinct from every other.
inline std::string label(std::string_view key, std::string_view value) {
    return join({key, "=\"", percentEncode(value, " !#$&'()*+,/:;<=>?@[]^{|}"), "\""});
}

class Exposition {
public:
    explicit Exposition(std::string_view env) : env_(label("env", env)) {}

    Exposition& family(std::string_view name, std::string_view help) {
        name_ = name;
        text += join({"# HELP missive_", name, " ", help, "\n# TYPE missive_", name,
                      name.ends_with("_total") ? " counter\n" : " gauge\n"});
        return *this;
    }
    void sample(std::uint64_t value, std::string_view labels = {}) {
        text += join(
            {"missive_", name_, "{", env_, labels.empty() ? "" : ",", labels, "} ", value, "\n"});
    }

    void samples(const std::vector<EndpointMetrics>& rows, std::uint64_t EndpointMetrics::* value) {
        for (const EndpointMetrics& row : rows) {
            sample(row.*value, label("endpoint", row.name));
        }
    }
    void samples(const std::vector<PeerMetrics>& rows, std::uint64_t PeerMetrics::* value) {
        for (const PeerMetrics& row : rows) {
            sample(row.*value, label("peer", row.peer.toString()));
        }
    }

    std::string text;

private:
    std::string env_;
    std::string_view name_;
};

} // namespace detail

inline std::string Metrics::toPrometheus() const {
    detail::Exposition out(env);
    out.family("endpoints", "Living endpoints.").sample(liveEndpoints);
    out.family("messages_handled_total", "Messages handled.").sample(messagesHandled);
    out.family("asks_pending", "Asks that await their reply.").sample(asksPending);
    out.family("asks_failed_total", "Asks that ended in an error.").sample(asksFailed);
    out.family("asks_timed_out_total", "Asks that timed out.").sample(asksTimedOut);
    out.family("dead_letters_total", "Sends that were lost or not confirmed.").sample(deadLetters);
    out.family("connections", "Open connections.").sample(connections);
    out.family("endpoint_mailbox_depth", "Messages accepted and not yet handled.")
        .samples(endpoints, &EndpointMetrics::mailboxDepth);
    out.family("endpoint_messages_handled_total", "Messages handled by an endpoint.")
        .samples(endpoints, &EndpointMetrics::messagesHandled);
    out.family("peer_connections", "Connections with a peer.")
        .samples(peers, &PeerMetrics::connections);
    out.family("peer_sent_bytes_total", "Bytes written to a peer.")
        .samples(peers, &PeerMetrics::bytesSent);
    out.family("peer_received_bytes_total", "Bytes read from a peer.")
        .samples(peers, &PeerMetrics::bytesReceived);
    return out.text;
}

} // namespace missive

// ---- missive/api/self_encoding.hpp
// SelfEncoding: a message or a reply that writes and reads its own bytes.
//
// It bypasses the env's serializer, so it has the same bytes beside any of them.
// Threads: writeBytes() runs on the thread that sends or replies, readBytes() on one of the env's.

namespace missive {

// `writeBytes` appends to the buffer. `readBytes` fills a value-initialised T from exactly those
// bytes, which come from a peer and last only for the call. A throw fails that message alone.
template <class T>
concept SelfEncoding = requires(const T& value, T& target, ByteBuffer& out, Bytes in) {
    value.writeBytes(out);
    target.readBytes(in);
};

} // namespace missive

// ---- missive/api/serializer.hpp
// The serializer policy: how a message becomes bytes, and bytes a message.
//
// A serializer is a type with static members; both functions may be called on many threads at once.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace missive {

// What a decoder may spend on bytes that came from the network.
struct DecodeLimits {
    std::size_t maxNesting;
    std::size_t maxDecodeExpansion;

    // The floor lets small, sparse messages through.
    constexpr std::size_t memoryFor(std::size_t receivedBytes) const noexcept {
        constexpr std::size_t floor = std::size_t{16} << 10U;
        std::size_t bytes = 0;
        return __builtin_mul_overflow(receivedBytes + floor, maxDecodeExpansion, &bytes) ? SIZE_MAX
                                                                                         : bytes;
    }
};

// Peers compare `name` in the handshake.
template <class S>
concept Serializer = requires {
    { S::name } -> std::convertible_to<std::string_view>;
};

// `encode` appends to the buffer. `decode` fills a value-initialised T from exactly those bytes.
// Either reports failure by throwing, which fails that message alone.
template <class S, class T>
concept SerializerFor = Serializer<S> && requires(const T& value, T& target, ByteBuffer& out,
                                                  Bytes in, const DecodeLimits& limits) {
    S::encode(value, out);
    S::decode(in, target, limits);
};

} // namespace missive

// ---- missive/detail/typed/codecs.hpp
// The tables that join a protocol to a serializer: encoders for a ref, decoders for an endpoint.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace missive::detail {

using ReplyDecoder = void (*)(Bytes payload, const DecodeLimits& limits, Promise& promise);

struct EncoderRow {
    const MessageType* type;
    Encoder encode;
    ReplyDecoder decodeReply;
};

struct DecoderRow {
    const MessageType* type;
    bool isRequest;
    // Null for a message that stays in the process.
    Envelope* (*decode)(Bytes payload, const DecodeLimits& limits, Caller& caller,
                        std::uint64_t askId);
};

struct DecoderTable {
    std::span<const DecoderRow> rows;
};

// The serializer of SelfEncoding types, and of nothing else.
struct OwnBytes {
    static constexpr std::string_view name = "own-bytes";

    template <SelfEncoding T>
    static void encode(const T& value, ByteBuffer& out) {
        value.writeBytes(out);
    }
    template <SelfEncoding T>
    static void decode(Bytes in, T& value, const DecodeLimits& /*limits*/) {
        value.readBytes(in);
    }
};

// What encodes a T in an env whose serializer is S.
template <class S, class T>
using CodecOf = std::conditional_t<SelfEncoding<T>, OwnBytes, S>;

template <class S, class T>
void encodeAs([[maybe_unused]] const void* value, [[maybe_unused]] ByteBuffer& out) {
    if constexpr (!std::is_void_v<T>) {
        CodecOf<S, T>::encode(*static_cast<const T*>(value), out);
    }
}

template <class S, class R>
void decodeReplyAs([[maybe_unused]] Bytes payload, [[maybe_unused]] const DecodeLimits& limits,
                   Promise& promise) {
    if constexpr (std::is_void_v<R>) {
        promise.succeed();
    } else {
        R reply{};
        CodecOf<S, R>::decode(payload, reply, limits);
        static_cast<PromiseOf<R>&>(promise).fulfil(std::move(reply));
    }
}

template <class S, class M, std::uint16_t Place>
Envelope* decodeMessage(Bytes payload, const DecodeLimits& limits, [[maybe_unused]] Caller& caller,
                        [[maybe_unused]] std::uint64_t askId) {
    auto envelope = std::make_unique<MessageEnvelope<M>>(Place);
    CodecOf<S, M>::decode(payload, envelope->message, limits);
    if constexpr (Request<M>) {
        envelope->replyTo = ReplyTo(caller, askId, &encodeAs<S, ReplyOf<M>>);
    }
    return envelope.release();
}

template <class T, class S>
concept Travels =
    std::is_void_v<T> || (SerializerFor<CodecOf<S, T>, T> && std::is_default_constructible_v<T>);

template <class M, class S>
constexpr bool checkTravels() {
    static_assert(WireMessage<M>,
                  "missive: this message has no wireName, so its protocol cannot be used remotely; "
                  "give it one, or use a protocol without it.");
    static_assert(!WireMessage<M> || Travels<M, S>,
                  "missive: this message has a wireName but cannot be serialized; give it a "
                  "`void serialize(auto& ar)` of its own and a default constructor.");
    static_assert(!WireMessage<M> || Travels<ReplyFor<M>, S>,
                  "missive: this message's Reply cannot be serialized; give that type a "
                  "`void serialize(auto& ar)` of its own and a default constructor.");
    return WireMessage<M> && Travels<M, S> && Travels<ReplyFor<M>, S>;
}

template <class S, class M>
constexpr EncoderRow encoderRow() {
    if constexpr (checkTravels<M, S>()) {
        return {&messageType<M>, &encodeAs<S, M>, &decodeReplyAs<S, ReplyFor<M>>};
    }
    return {};
}

template <class S, class M, std::uint16_t Place>
constexpr DecoderRow decoderRow() {
    if constexpr (WireMessage<M>) {
        if constexpr (checkTravels<M, S>()) {
            return {&messageType<M>, Request<M>, &decodeMessage<S, M, Place>};
        }
    }
    return {&messageType<M>, false, nullptr};
}

// These are functions, so that protocols which refer to each other are looked at only when whole.

template <class S, class... Ms>
std::span<const EncoderRow> encodersFor(Protocol<Ms...> protocol) {
    checkWireNames(protocol);
    static constexpr std::array<EncoderRow, sizeof...(Ms)> rows{encoderRow<S, Ms>()...};
    return rows;
}

template <class S, class... Ms>
const DecoderTable& decodersFor(Protocol<Ms...> /*protocol*/) {
    static constexpr std::array<DecoderRow, sizeof...(Ms)> rows{
        decoderRow<S, Ms, Protocol<Ms...>::template indexOf<Ms>>()...};
    static constexpr DecoderTable table{rows};
    return table;
}

} // namespace missive::detail

// ---- missive/transport/abstract_transport.hpp
// AbstractTransport: the Transport concept as an interface, for code that is no template.

#include <memory>
#include <utility>

namespace missive::detail {

class AbstractTransport {
public:
    AbstractTransport() = default;
    AbstractTransport(const AbstractTransport&) = delete;
    AbstractTransport& operator=(const AbstractTransport&) = delete;
    virtual ~AbstractTransport() = default;

    virtual std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                             const RpcEnvConfig& config) = 0;
    virtual std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) = 0;
};

template <Transport T>
class TransportAdapter final : public AbstractTransport {
public:
    explicit TransportAdapter(T transport) : transport_(std::move(transport)) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& config) override {
        return transport_.listen(executor, address, config);
    }
    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) override {
        return transport_.dial(executor, address);
    }

private:
    T transport_;
};

} // namespace missive::detail

// ---- missive/detail/env/engine.hpp
// Engine: all of an env that does not depend on its policies, as AnyEnv sees it.
//
// It is abstract, and made by a seam, so that it can be compiled apart; see src.hpp.
// Threads: any.

#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace missive::detail {

class Engine {
public:
    Engine() = default;
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    virtual ~Engine() = default;

    virtual EnvServices& dispatcher() const noexcept = 0;
    virtual RpcAddress address() const = 0;
    virtual Peer peer() const = 0;
    virtual const RpcEnvConfig& config() const noexcept = 0;
    virtual bool hasWorkers() const noexcept = 0;
    virtual void startAccepting() = 0;

    // Throws for a name that the user may not give to an endpoint.
    virtual void checkName(std::string_view name) const = 0;

    virtual Ptr<Target> targetAt(RpcEndpointAddress where,
                                 std::span<const EncoderRow> encoders) const = 0;
    virtual void lookUp(PendingLookup pending, std::span<const EncoderRow> encoders,
                        const LookupOptions& options) = 0;

    virtual bool isTerminated() const noexcept = 0;
    virtual void awaitTermination() const = 0;

    // Shuts down, and waits unless the shutdown needs this thread. Call it before the destructor,
    // since handlers may use the env until then.
    virtual void close() noexcept = 0;
};

// An env's policies, without their types.
struct Policies {
    std::string_view serializer;
    std::shared_ptr<AbstractTransport> transport;
};

using MakePlatform = std::function<Platform(const RpcEnvConfig&)>;

// Seams. metricsOf() is no member, so that a program which does not call it does not compile it.

// Throws InvalidConfig or BindFailed.
template <class = void>
std::unique_ptr<Engine> startEngine(RpcEnvConfig config, const MakePlatform& makePlatform,
                                    const Policies& policies);
template <class = void>
Metrics metricsOf(Engine& engine);

} // namespace missive::detail

// ---- missive/api/any_env.hpp
// AnyEnv: the part of an env that does not depend on its serializer or its transport.
//
// Every env derives from it, so an add-on can take any of them without being a template.
// Threads: every member may be called from any.
// Ownership: it owns the engine. The derived env's destructor shuts that down.

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace missive {

class AnyEnv {
public:
    AnyEnv(const AnyEnv&) = delete;
    AnyEnv& operator=(const AnyEnv&) = delete;

    // Where peers reach this env. Throws InvalidAddress in client mode.
    RpcAddress address() const { return engine_->address(); }

    // This env as its peers see it.
    Peer peer() const { return engine_->peer(); }

    // The settings that it was made with.
    const RpcEnvConfig& config() const noexcept { return engine_->config(); }

    // False if it runs on the application's event loop, where a handler must not block.
    bool hasWorkers() const noexcept { return engine_->hasWorkers(); }

    // What an endpoint's env() gives. It may outlive the env.
    EnvHandle handle() const { return detail::Access::make<EnvHandle>(engine_->dispatcher()); }

    // With deferAccept, lets in the peers that have been waiting.
    void startAccepting() const { engine_->startAccepting(); }

    // As BasicRpcEnv's, for a protocol whose messages and replies are all SelfEncoding.

    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setupEndpoint(std::string_view name, Args&&... args) const {
        return setUpWith<detail::OwnBytes, E>(name, std::forward<Args>(args)...);
    }

    template <AnyProtocol P>
    RpcEndpointRef<P> lazyEndpointRef(const RpcAddress& address, std::string_view name) const {
        return lazyRefWith<detail::OwnBytes, P>(address, name);
    }

    // Sets up an endpoint without a name. Options come first, then the constructor's arguments.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> spawn(Args&&... args) const {
        return detail::launch<E>(engine_->dispatcher(), {}, std::forward<Args>(args)...);
    }

    // Returns at once. The endpoint handles what it has accepted, then runs onStop.
    void stop(const AnyRef& ref) const { handle().stop(ref); }

    Metrics metrics() const { return detail::metricsOf(*engine_); }

    // Starts the shutdown and returns at once. Any thread or handler may call it, again and again.
    void shutdown() const { engine_->dispatcher().shutdown(); }

    // Whether the shutdown has finished.
    bool isTerminated() const noexcept { return engine_->isTerminated(); }

    // Waits for that. Throws WouldDeadlock on a thread that the shutdown needs.
    void awaitTermination() const { engine_->awaitTermination(); }

protected:
    explicit AnyEnv(std::unique_ptr<detail::Engine> engine) noexcept : engine_(std::move(engine)) {}
    ~AnyEnv() = default;

    detail::Engine& engine() const noexcept { return *engine_; }

    template <Serializer S, Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setUpWith(std::string_view name, Args&&... args) const {
        engine_->checkName(name);
        return detail::launch<E>(
            engine_->dispatcher(),
            {.name = std::string(name), .decoders = &detail::decodersFor<S>(ProtocolOf<E>())},
            std::forward<Args>(args)...);
    }

    template <Serializer S, AnyProtocol P>
    RpcEndpointRef<P> lazyRefWith(const RpcAddress& address, std::string_view name) const {
        return detail::Access::make<RpcEndpointRef<P>>(
            engine_->targetAt({address, std::string(name)}, detail::encodersFor<S>(P())));
    }

private:
    const std::unique_ptr<detail::Engine> engine_;
};

} // namespace missive

// ---- missive/addons/files/files.hpp
// The ways into this add-on, which the env's members of the same names forward to. They are seams
// (see src.hpp), so a program compiles only those that it calls. files_impl.hpp defines them.
//
// Threads: any.

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

namespace missive {

// Called after each range of a download, one call at a time. If it throws, the download fails with
// Aborted.
using OnProgress = std::function<void(std::uint64_t received, std::uint64_t size)>;

namespace detail {

// Where an env keeps its file server, which starts at its first use.
struct FileServerSlot {
    std::mutex mutex; // guards server
    std::optional<FileServer> server;
};

template <class = void>
FileServer& fileServerOf(const AnyEnv& env, FileServerSlot& slot);
template <class = void>
FileChannel openChannelOn(const AnyEnv& env, std::string_view uri);
template <class = void>
Future<void> downloadOn(const AnyEnv& env, std::string_view uri, const FilePath& path,
                        OnProgress onProgress);

} // namespace detail
} // namespace missive

// ---- missive/api/ref_codec.hpp
// Refs inside messages, as a serializer meets them. ref_text.hpp has their form.

#include <span>
#include <string>
#include <string_view>

namespace missive {

namespace detail {

// Seams; see src.hpp.
template <class = void>
std::string writeRef(Target* target, const DecoderTable& decoders);
template <class = void>
Ptr<Target> readRef(std::string_view text, std::span<const EncoderRow> encoders);

template <class S, class P>
struct RefCodec {
    static std::string write(Target* target) {
        encodersFor<S>(P()); // only to refuse a protocol that cannot travel
        return writeRef(target, decodersFor<S>(P()));
    }
    static Ptr<Target> read(std::string_view text) { return readRef(text, encodersFor<S>(P())); }
};

} // namespace detail

// For a serializer of your own: a ref as text and back, inside its encode() and decode().
template <Serializer S, AnyProtocol P>
std::string encodeRef(const RpcEndpointRef<P>& ref) {
    return detail::RefCodec<S, P>::write(detail::Access::inside(ref).get());
}

template <Serializer S, AnyProtocol P>
RpcEndpointRef<P> decodeRef(std::string_view text) {
    return detail::Access::make<RpcEndpointRef<P>>(detail::RefCodec<S, P>::read(text));
}

} // namespace missive

// ---- missive/api/rpc_env.hpp
// BasicRpcEnv: hosts endpoints, and connects them to those of other envs. AnyEnv has the members
// that do not depend on the two policies.
//
// Threads: every member may be called from any. The destructor shuts down and waits.

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace missive {

// Something for an env to run on in place of its own threads, such as the result of runOn().
template <class T>
concept PlatformSource = requires(const T& source, const RpcEnvConfig& config) {
    detail::Access::makePlatform(source, config);
};

template <Serializer S, Transport T>
class BasicRpcEnv : public AnyEnv {
public:
    // Throws InvalidConfig or BindFailed. Without a port the env is in client mode.
    BasicRpcEnv() : BasicRpcEnv(RpcEnvConfig()) {}
    explicit BasicRpcEnv(RpcEnvConfig config, T transport = T())
        : BasicRpcEnv(detail::OwnPool(), std::move(config), std::move(transport)) {}

    // No temporary binds to a volatile reference, so `RpcEnv env({})` can only mean a config.
    BasicRpcEnv(const volatile BasicRpcEnv&) = delete;
    BasicRpcEnv& operator=(const BasicRpcEnv&) = delete;

    // Runs on something else than threads of its own; see <missive/asio.hpp>.
    template <PlatformSource Source>
    explicit BasicRpcEnv(const Source& source, RpcEnvConfig config = {}, T transport = T())
        : AnyEnv(detail::startEngine(
              std::move(config),
              [&source](const RpcEnvConfig& checked) {
                  return detail::Access::makePlatform(source, checked);
              },
              {S::name, std::make_shared<detail::TransportAdapter<T>>(std::move(transport))})) {}

    ~BasicRpcEnv() { engine().close(); }

    // Returns without waiting for onStart. Options come first, then the constructor's arguments.
    // Throws NameTaken or EnvStopped.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setupEndpoint(std::string_view name, Args&&... args) const {
        return setUpWith<S, E>(name, std::forward<Args>(args)...);
    }

    // These ask the other env whether the endpoint exists. A malformed address throws at once.

    template <AnyProtocol P>
    RpcEndpointRef<P> setupEndpointRef(const RpcAddress& address, std::string_view name,
                                       const LookupOptions& options = {}) const {
        return asyncSetupEndpointRef<P>(address, name, options).get();
    }

    template <AnyProtocol P>
    RpcEndpointRef<P> setupEndpointRefByURI(std::string_view uri,
                                            const LookupOptions& options = {}) const {
        return asyncSetupEndpointRefByURI<P>(uri, options).get();
    }

    template <AnyProtocol P>
    Future<RpcEndpointRef<P>> asyncSetupEndpointRef(const RpcAddress& address,
                                                    std::string_view name,
                                                    const LookupOptions& options = {}) const {
        return lookUp<P>({address, std::string(name)}, options);
    }

    template <AnyProtocol P>
    Future<RpcEndpointRef<P>> asyncSetupEndpointRefByURI(std::string_view uri,
                                                         const LookupOptions& options = {}) const {
        return lookUp<P>(RpcEndpointAddress::fromUrl(uri), options);
    }

    // Unchecked: it connects on first use.
    template <AnyProtocol P>
    RpcEndpointRef<P> lazyEndpointRef(const RpcAddress& address, std::string_view name) const {
        return lazyRefWith<S, P>(address, name);
    }

    // Throws InvalidAddress in client mode.
    FileServer& fileServer() const { return detail::fileServerOf(*this, fileServer_); }

    // A malformed URI throws at once; everything else, at the first read.
    FileChannel openChannel(std::string_view uri) const {
        return detail::openChannelOn(*this, uri);
    }

    // Copies a served file to `path`, whole or not at all. A malformed URI throws at once.
    Future<void> download(std::string_view uri, const FilePath& path,
                          OnProgress onProgress = {}) const {
        return detail::downloadOn(*this, uri, path, std::move(onProgress));
    }

private:
    template <class P>
    Future<RpcEndpointRef<P>> lookUp(RpcEndpointAddress where, const LookupOptions& options) const {
        using Ref = RpcEndpointRef<P>;
        const auto encoders = detail::encodersFor<S>(P());
        const auto result =
            detail::make<detail::LookupResult<Ref>>(*engine().targetAt(std::move(where), encoders));
        engine().lookUp(result->pending(), encoders, options);
        return detail::Access::make<Future<Ref>>(result);
    }

    mutable detail::FileServerSlot fileServer_;
};

} // namespace missive

// ---- missive/api/promise.hpp
// Promise<R>: the producing end of a Future, for work that is more than one ask.
//
// The first outcome stands: a value, an error, an abort, or the end of the env.
// Threads: any, several at once, except to move or destroy it.
// Ownership: move-only. It may outlive its env. The abort hook lives as long as the future does.

#include <atomic>
#include <concepts>
#include <functional>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace missive {

template <class R>
class Promise {
public:
    Promise() = default;

    // `source` is the endpoint that the work waits for. The promise belongs to the env of that ref,
    // and fails with EnvStopped when that has shut down, or at its shutdownTimeout.
    //
    // `onAbort` runs when the future is given up, by abort() or for such an end, on the thread that
    // does so and before the waiter hears of it. It may still give the promise an outcome. It must
    // not throw, and runs more than once if several threads give up at the same time.
    template <AnyProtocol P>
    explicit Promise(const RpcEndpointRef<P>& source, std::function<void()> onAbort = {}) {
        if (!source) {
            throw RpcError(Errc::InvalidAddress, "a Promise cannot wait for an empty ref");
        }
        detail::Target& target = *detail::Access::inside(source);
        state_ = detail::make<State>(target, std::move(onAbort));
        // A timeout that never expires: the env cancels its timeouts when it ends.
        const detail::Timeout never{Duration::max(), ""};
        detail::envOf(target).admitAsk(*state_, &never, false);
    }

    Promise(Promise&&) noexcept = default;
    Promise& operator=(Promise other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }

    // Dropping a promise that has no outcome fails its future with NoReply, unless `onAbort` led to
    // that: the future then fails for the reason that it was given up.
    ~Promise() {
        if (state_ && !hasOutcome() && !state_->isGivenUp) {
            state_->fail({Errc::NoReply, "its Promise was dropped without an outcome", true});
        }
    }

    // Each call gives a handle on the same outcome.
    Future<R> future() const { return detail::Access::make<Future<R>>(detail::Ptr(&state())); }

    // Whether it is too late to give it one.
    bool hasOutcome() const { return state().isSettled() || state().failIfInherited(); }

    template <std::convertible_to<R> Value = R>
        requires(!std::is_void_v<R>)
    void setValue(Value&& value) const {
        R made = std::forward<Value>(value);
        // Relaxed: it only picks the one caller that may write the value, which fulfil() publishes.
        if (!state().hasValue.exchange(true, std::memory_order_relaxed)) {
            state().fulfil(std::move(made));
        }
    }
    void setValue() const
        requires std::is_void_v<R>
    {
        state().succeed();
    }

    void setError(RpcError error) const { state().failWith(std::move(error)); }

private:
    class State final : public detail::PromiseFor<R> {
    public:
        State(detail::Target& source, std::function<void()> onAbort)
            : detail::PromiseFor<R>(source, detail::Purpose::Operation),
              onAbort_(std::move(onAbort)) {}

        std::atomic<bool> hasValue{false};
        std::atomic<bool> isGivenUp{false};

    private:
        bool withdraw(bool /*recall*/) noexcept override {
            isGivenUp = true;
            if (onAbort_ && !this->target().dispatcher().isKilled) {
                onAbort_();
            }
            return true; // the work may have been done in part
        }

        const std::function<void()> onAbort_;
    };

    State& state() const {
        if (!state_) {
            throw std::logic_error("this Promise is empty");
        }
        return *state_;
    }

    detail::Ptr<State> state_;
};

} // namespace missive

// ---- missive/endpoint.hpp
// All that it takes to define endpoints and to send to them. Includes neither Asio nor cereal.

// ---- missive/serializer/archive/format.hpp
// What the archives ask of a format. They take C++ types apart; a format only spells the parts.
//
// A value is a number, a run of numbers, a struct (whose trailing fields may be missing or
// skipped), or a group of a stated number of values (which must all be read).

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <cereal/details/helpers.hpp>

namespace missive::detail::archive {

// The numbers travel on the wire: append, never reorder.
enum class Group : std::uint8_t {
    List,
    Tuple,
    Map,
    Optional,
    Variant,
    Duration,
    TimePoint,
    BackReference,
    PriorityQueue
};

inline constexpr auto groupNames =
    std::to_array<std::string_view>({"list", "tuple", "map", "optional", "variant", "duration",
                                     "time_point", "back_reference", "priority_queue"});

constexpr std::string_view nameOf(Group group) {
    return groupNames.at(static_cast<std::size_t>(group));
}

// A struct that is being read.
template <class Position>
struct OpenStruct {
    Position end;
    Position outerEnd;
    std::uint32_t version = 0;
};

// Where a reader was before it went back to an earlier value.
template <class Position>
struct Bookmark {
    Position next;
    Position end;
};

template <class W>
concept FormatWriter = std::constructible_from<W, ByteBuffer&> && requires(W writer, Bytes run) {
    writer.nameNext("name");
    writer.number(1);
    writer.template numbers<int>(run);
    writer.endStruct(writer.beginStruct(std::uint32_t{})); // takes the class version
    { writer.beginGroup(Group::List, std::size_t{}) } -> std::same_as<std::size_t>; // its offset
    writer.endGroup(Group::List);
};

// Every count that a reader returns is at most the size of its input. An offset counts bytes from
// the start of the payload.
template <class R>
concept FormatReader = requires(R reader) {
    { reader.template number<int>() } -> std::same_as<int>;
    { reader.template numbers<int>() } -> std::same_as<Bytes>; // valid until the next call
    reader.endStruct(reader.beginStruct());
    { reader.beginGroup(Group::List) } -> std::same_as<std::size_t>;
    { reader.nextIs(Group::Optional) } -> std::same_as<bool>; // not for a list or a tuple
    { reader.offset() } -> std::same_as<std::size_t>;
    reader.skipTo(std::size_t{});
    reader.resume(
        reader.goBack(std::size_t{}, std::size_t{})); // to a value that ends by the second
    { reader.atEnd() } -> std::same_as<bool>; // of the innermost struct, or else of the input
    { reader.bytesLeft() } -> std::same_as<std::size_t>;
};

[[noreturn, gnu::noinline, gnu::cold]] inline void fail(std::initializer_list<Phrase> cause) {
    throw cereal::Exception(join(cause));
}

// After such an exception the archive stands in the middle of a value, and cannot go on.
[[noreturn, gnu::noinline, gnu::cold]] inline void failOnUnfinishedField() {
    fail({"a field is unfinished: a cereal function has caught its exception and gone on, or a "
          "prologue or epilogue archives values without taking a const struct for saving"});
}

// A bool that holds anything else is undefined behaviour.
inline void checkBools(Bytes run) {
    if (std::any_of(run.begin(), run.end(), [](std::byte byte) { return byte > std::byte{1}; })) {
        fail({"a bool is neither 0 nor 1"});
    }
}

} // namespace missive::detail::archive

// ---- missive/serializer/archive/budget.hpp
// Budget: the memory and the work that decoding one message may still use.

#include <cstddef>

namespace missive::detail::archive {

class Budget {
public:
    Budget(const DecodeLimits& limits, std::size_t receivedBytes) noexcept
        : limits_(limits), receivedBytes_(receivedBytes), left_(limits.memoryFor(receivedBytes)) {}

    // Call before allocating.
    void chargeMemory(std::size_t count, std::size_t bytesEach) {
        charge(count, bytesEach, "bytes of memory");
    }

    // Keys chosen to collide would make filling a hash table take quadratic time.
    void chargeCollisions(std::size_t keysInBucket) {
        constexpr std::size_t bytesPerStep = 8;
        charge(keysInBucket, bytesPerStep, "bytes' worth of work on colliding hash keys");
    }

    // Back-references could have the same bytes read again and again.
    void chargeReading(std::size_t bytes) {
        charge(bytes, 1, "bytes' worth of work on back-references");
    }

private:
    void charge(std::size_t count, std::size_t bytesEach, const char* unit) {
        std::size_t bytes = 0;
        if (__builtin_mul_overflow(count, bytesEach, &bytes) || bytes > left_) [[unlikely]] {
            failOnExpansion(unit);
        }
        left_ -= bytes;
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnExpansion(const char* unit) const {
        fail({"decoding ", receivedBytes_, " bytes takes more than the ",
              limits_.memoryFor(receivedBytes_), " ", unit, " that maxDecodeExpansion (",
              limits_.maxDecodeExpansion, ") allows"});
    }

    const DecodeLimits& limits_;
    std::size_t receivedBytes_;
    std::size_t left_;
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/hooks.hpp
// Finding and calling a type's own cereal functions: serialize, save and load, or their minimal
// forms; members or not; with a version or without. The rules are cereal's, and so are the traits.

#include <cstdint>
#include <type_traits>
#include <typeinfo>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

struct Hook {
    cereal::specialization kind{};
    bool isVersioned = false;
    int candidates = 0; // usable only when exactly one

    constexpr bool isMinimal() const noexcept {
        return kind == cereal::specialization::member_load_save_minimal ||
               kind == cereal::specialization::non_member_load_save_minimal;
    }
};

// Counts a kind of function that T has, unless cereal::specialize has picked another kind.
template <class T, class Archive, cereal::specialization kind, template <class, class> class Plain,
          template <class, class> class Versioned>
consteval void consider(Hook& hook) {
    if constexpr (!cereal::traits::is_specialized<T, Archive>::value ||
                  !std::is_base_of_v<std::false_type, cereal::specialize<Archive, T, kind>>) {
        constexpr bool isVersioned = Versioned<T, Archive>::value;
        if (const int found = int{Plain<T, Archive>::value} + int{isVersioned}; found > 0) {
            hook = {kind, isVersioned, hook.candidates + found};
        }
    }
}

template <class T, class A>
consteval Hook findHook() {
    using enum cereal::specialization;
    using namespace cereal::traits;
    Hook hook;
    consider<T, A, member_serialize, has_member_serialize, has_member_versioned_serialize>(hook);
    consider<T, A, non_member_serialize, has_non_member_serialize,
             has_non_member_versioned_serialize>(hook);
    if constexpr (A::is_saving::value) {
        consider<T, A, member_load_save, has_member_save, has_member_versioned_save>(hook);
        consider<T, A, non_member_load_save, has_non_member_save, has_non_member_versioned_save>(
            hook);
        consider<T, A, member_load_save_minimal, has_member_save_minimal,
                 has_member_versioned_save_minimal>(hook);
        consider<T, A, non_member_load_save_minimal, has_non_member_save_minimal,
                 has_non_member_versioned_save_minimal>(hook);
    } else {
        consider<T, A, member_load_save, has_member_load, has_member_versioned_load>(hook);
        consider<T, A, non_member_load_save, has_non_member_load, has_non_member_versioned_load>(
            hook);
        consider<T, A, member_load_save_minimal, has_member_load_minimal,
                 has_member_versioned_load_minimal>(hook);
        consider<T, A, non_member_load_save_minimal, has_non_member_load_minimal,
                 has_non_member_versioned_load_minimal>(hook);
    }
    return hook;
}

template <class T, class Archive>
inline constexpr Hook hookOf = findHook<T, Archive>();

// Where CEREAL_CLASS_VERSION records versions. Naming it here has it constructed before any global
// of the user's, and so destroyed after an env that still sends while the program exits.
using VersionTable = cereal::detail::StaticObject<cereal::detail::Versions>;
inline const auto& versionTable = VersionTable::getInstance();

// cereal's own archives add the types that they do not find, which races. This only looks.
inline std::uint32_t registeredVersionOf(const std::type_info& type) {
    [[maybe_unused]] const auto lock = VersionTable::lock();
    const auto& versions = VersionTable::getInstance().mapping;
    const auto found = versions.find(type.hash_code());
    return found != versions.end() ? found->second : 0;
}

template <class T, class Archive>
std::uint32_t versionOf() {
    if constexpr (hookOf<T, Archive>.isVersioned) {
        if (const std::uint32_t declared = cereal::detail::Version<T>::version; declared != 0) {
            return declared;
        }
        // The macro may stand in another source file.
        static const std::uint32_t registered = registeredVersionOf(typeid(T));
        return registered;
    } else {
        return 0;
    }
}

// Has `value` save or load itself. A minimal save returns its result; a minimal load is given it as
// the first of `rest`. The version comes last, for the functions that take one.
template <class Archive, class T, class... Rest>
auto callHook(Archive& ar, T& value, const Rest&... rest) {
    using enum cereal::specialization;
    using cereal::access;
    using Plain = std::remove_const_t<T>;
    constexpr auto kind = hookOf<Plain, Archive>.kind;
    if constexpr (kind == member_serialize) {
        access::member_serialize(ar, const_cast<Plain&>(value), rest...);
    } else if constexpr (kind == non_member_serialize) {
        CEREAL_SERIALIZE_FUNCTION_NAME(ar, const_cast<Plain&>(value), rest...);
    } else if constexpr (Archive::is_saving::value) {
        if constexpr (kind == member_load_save) {
            access::member_save(ar, value, rest...);
        } else if constexpr (kind == non_member_load_save) {
            CEREAL_SAVE_FUNCTION_NAME(ar, value, rest...);
        } else if constexpr (kind == member_load_save_minimal) {
            return access::member_save_minimal(ar, value, rest...);
        } else {
            return CEREAL_SAVE_MINIMAL_FUNCTION_NAME(ar, value, rest...);
        }
    } else if constexpr (kind == member_load_save) {
        access::member_load(ar, value, rest...);
    } else if constexpr (kind == non_member_load_save) {
        CEREAL_LOAD_FUNCTION_NAME(ar, value, rest...);
    } else if constexpr (kind == member_load_save_minimal) {
        access::member_load_minimal(ar, value, rest...);
    } else {
        CEREAL_LOAD_MINIMAL_FUNCTION_NAME(ar, value, rest...);
    }
}

// callHook, with the version if the function takes one. A type that has no function is an
// aggregate, which is archived field by field, or else it is empty.
template <class Archive, class T, class... Minimal>
auto runHook(Archive& ar, T& value, std::uint32_t version, const Minimal&... minimal) {
    using Plain = std::remove_const_t<T>;
    constexpr Hook hook = hookOf<Plain, Archive>;
    if constexpr (hook.isVersioned) {
        return archive::callHook(ar, value, minimal..., version);
    } else if constexpr (hook.candidates == 1) {
        return archive::callHook(ar, value, minimal...);
    } else if constexpr (!std::is_empty_v<T>) {
        detail::withFields(const_cast<Plain&>(value), [&ar](auto&... fields) { ar(fields...); });
    }
}

namespace prologue_probe {

// These tie with cereal's, which do nothing, so a call compiles only if a user's beats both.
template <class Archive, class T>
void prologue(Archive&, const T&);
template <class Archive, class T>
void epilogue(Archive&, const T&);

template <class T, class Archive>
concept HasPrologue = requires(Archive& ar, T& value) { prologue(ar, value); };
template <class T, class Archive>
concept HasEpilogue = requires(Archive& ar, T& value) { epilogue(ar, value); };

} // namespace prologue_probe

template <class T, class Archive>
concept HasPrologueOrEpilogue =
    prologue_probe::HasPrologue<T, Archive> || prologue_probe::HasEpilogue<T, Archive>;

// One that takes `T&` alone runs for every load, but not when a const value is saved.
template <class T, class Archive>
concept SkipsPrologueOrEpilogueIfConst =
    (prologue_probe::HasPrologue<T, Archive> && !prologue_probe::HasPrologue<const T, Archive>) ||
    (prologue_probe::HasEpilogue<T, Archive> && !prologue_probe::HasEpilogue<const T, Archive>);

// In a container, cereal copies numbers in bulk but passes enums to these one by one.
template <class T, class Archive>
concept EnumWithPrologueOrEpilogue = std::is_enum_v<T> && HasPrologueOrEpilogue<T, Archive>;

// Calls `archive` between the prologue and the epilogue of `value`. As in cereal, whether the value
// is const decides between their overloads.
void betweenPrologueAndEpilogue(auto& ar, auto& value, const auto& archive) {
    prologue(ar, value);
    archive();
    epilogue(ar, value);
}

namespace enum_probe {

// Ties with cereal's save_minimal for all enums, so a call compiles only if a user's beats both.
template <class Archive, class T>
void CEREAL_SAVE_MINIMAL_FUNCTION_NAME(const Archive&, const T&);

template <class T, class Archive>
concept HasOwnHook =
    cereal::traits::is_specialized<T, Archive>::value ||
    requires(const Archive& ar, const T& value) { CEREAL_SAVE_MINIMAL_FUNCTION_NAME(ar, value); };

} // namespace enum_probe

} // namespace missive::detail::archive

// ---- missive/serializer/archive/member_hooks.hpp
// MemberHookOf: the type of a pointer to a class's cereal member function, which tells the class
// that declares it. That function may be private, so it must be named by its friend cereal::access.
//
// cereal::access has nothing for that, but a specialisation of one of its functions has its rights,
// and so has a lambda in there. The lambda's type is passed out through the friend of a template.

#include <type_traits>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

template <class T, class Archive, cereal::specialization kind>
struct MemberHook {};

struct AccessKey {
    friend auto memberHookFinder(AccessKey);
};

template <class Finder>
struct ExportFinder {
    friend auto memberHookFinder(AccessKey /*key*/) { return Finder(); }
};

template <class... Lambdas>
struct Overloaded : Lambdas... {
    using Lambdas::operator()...;
};

} // namespace missive::detail::archive

// Never called.
template <>
inline missive::detail::archive::AccessKey*
cereal::access::construct<missive::detail::archive::AccessKey>() {
    namespace ours = missive::detail::archive;
    auto serialize = []<class T, class A>(ours::MemberHook<T, A, specialization::member_serialize>)
        -> decltype(&T::template CEREAL_SERIALIZE_FUNCTION_NAME<A>) { return {}; };
    auto save = []<class T, class A>(ours::MemberHook<T, A, specialization::member_load_save>)
        -> decltype(&T::template CEREAL_SAVE_FUNCTION_NAME<A>) { return {}; };
    auto saveMinimal =
        []<class T, class A>(ours::MemberHook<T, A, specialization::member_load_save_minimal>)
        -> decltype(&T::template CEREAL_SAVE_MINIMAL_FUNCTION_NAME<A>) { return {}; };
    using Finder = ours::Overloaded<decltype(serialize), decltype(save), decltype(saveMinimal)>;
    static_cast<void>(ours::ExportFinder<Finder>());
    return nullptr;
}

namespace missive::detail::archive {

// Invalid if that kind of function is no member, or is one of several overloads.
template <class T, class Archive, cereal::specialization kind>
using MemberHookOf =
    std::invoke_result_t<decltype(memberHookFinder(AccessKey())), MemberHook<T, Archive, kind>>;

} // namespace missive::detail::archive

// ---- missive/serializer/archive/inherited.hpp
// Finding a class that adds fields to its base, yet inherits the base's cereal function. The added
// fields would arrive in a local message, and be lost in a remote one.

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

// T with more bytes after its data: as a base if it can be one, and otherwise as a member.
template <class T, std::size_t extra, bool asMember>
struct Extended : T {
    char more[extra + 1];
};
template <class T, std::size_t extra>
struct Extended<T, extra, true> {
    [[no_unique_address]] T object;
    char more[extra + 1];
};

// Sizes alone would miss a field that lies in the padding at the end of the base.
template <class T, class Base>
consteval bool addsData() {
    if constexpr (std::same_as<T, Base> || sizeof(T) > sizeof(Base)) {
        return sizeof(T) > sizeof(Base);
    } else {
        return []<std::size_t... extra>(std::index_sequence<extra...>) {
            constexpr bool asMember = std::is_final_v<T>;
            return ((sizeof(Extended<T, extra, asMember>) >
                     sizeof(Extended < Base, extra, asMember && !std::is_abstract_v < Base >>)) ||
                    ...);
        }(std::make_index_sequence<alignof(T)>());
    }
}

template <class Base, class T>
concept AllOf = std::is_class_v<Base> && std::is_convertible_v<T*, Base*> &&
                !addsData<T, std::remove_const_t<Base>>();

// Whether a function of Base sees all of T. A template that is given the derived class can.
template <class T, class Base>
inline constexpr bool seesAllOf = !addsData<T, Base>();
template <class T, template <class...> class Of, class... Arguments>
inline constexpr bool seesAllOf<T, Of<Arguments...>> =
    !addsData<T, Of<Arguments...>>() || (AllOf<Arguments, T> || ...);

template <class T, template <class, auto, auto...> class Of, class Argument, auto... values>
inline constexpr bool seesAllOf<T, Of<Argument, values...>> =
    !addsData<T, Of<Argument, values...>>() || AllOf<Argument, T>;

template <class T, class MemberPointer>
inline constexpr bool isOfPartialBase = false;
template <class T, class Function, class Owner>
inline constexpr bool isOfPartialBase<T, Function Owner::*> = !seesAllOf<T, Owner>;

template <class T, class Archive>
concept InheritsPartialMember =
    isOfPartialBase<T, MemberHookOf<T, Archive, hookOf<T, Archive>.kind>>;

namespace base_probe {

// These match any object exactly, so they beat a function that takes one of its bases.
struct Probe {};
Probe CEREAL_SERIALIZE_FUNCTION_NAME(auto&, auto&, ...);
Probe CEREAL_SAVE_FUNCTION_NAME(auto&, const auto&, ...);
Probe CEREAL_SAVE_MINIMAL_FUNCTION_NAME(const auto&, const auto&, ...);

using enum cereal::specialization;
template <cereal::specialization kind>
    requires(kind == non_member_serialize)
auto call(auto& ar, auto& value, auto... version)
    -> decltype(CEREAL_SERIALIZE_FUNCTION_NAME(ar, value, version...));
template <cereal::specialization kind>
    requires(kind == non_member_load_save)
auto call(auto& ar, const auto& value, auto... version)
    -> decltype(CEREAL_SAVE_FUNCTION_NAME(ar, value, version...));
template <cereal::specialization kind>
    requires(kind == non_member_load_save_minimal)
auto call(const auto& ar, const auto& value, auto... version)
    -> decltype(CEREAL_SAVE_MINIMAL_FUNCTION_NAME(ar, value, version...));

// Whether the non-member function of T takes one of its bases, rather than T itself.
template <class T, class Archive>
consteval bool takesABase() {
    constexpr auto kind = hookOf<T, Archive>.kind;
    if constexpr (hookOf<T, Archive>.isVersioned) {
        // The probe matches the object better, and a base's function the version. So the sign of a
        // base's function is that the call is ambiguous.
        return !requires(Archive& ar, T& value) { base_probe::call<kind>(ar, value, 0U); };
    } else {
        return requires(Archive& ar, T& value) {
            { base_probe::call<kind>(ar, value) } -> std::same_as<Probe>;
        };
    }
}

} // namespace base_probe

// Converts to those bases of T that see all of it, or else to those that do not.
template <class T, bool seesAll>
struct ToBase {
    template <class Base, class Plain = std::remove_const_t<Base>>
        requires(std::is_base_of_v<Plain, T> && !std::same_as<Plain, T> &&
                 seesAllOf<T, Plain> == seesAll)
    operator Base&() const;
};

template <template <class...> class Of, class... Arguments>
Of<Arguments...> templateAmongBases(const Of<Arguments...>*);

// ToBase cannot find the base of a function such as `save(ar, const std::vector<X>&)`, because X is
// not deduced through a conversion. That base is looked for in two other ways: as the first part of
// an aggregate, and as the class template that T derives from.
template <class T>
concept ExtendsItsBase = (std::is_aggregate_v<T> && requires { T(ToBase<T, false>()); }) ||
                         !seesAllOf<T, decltype(archive::templateAmongBases(std::declval<T*>()))>;

template <class T, class Archive>
consteval bool inheritsPartialHook() {
    using enum cereal::specialization;
    constexpr auto kind = hookOf<T, Archive>.kind;
    if constexpr (kind == member_serialize || kind == member_load_save ||
                  kind == member_load_save_minimal) {
        return InheritsPartialMember<T, Archive>;
    } else if constexpr (base_probe::takesABase<T, Archive>()) {
        return hookOf<ToBase<T, true>, Archive>.candidates == 0 &&
               (hookOf<ToBase<T, false>, Archive>.candidates > 0 || ExtendsItsBase<T>);
    }
    return false;
}

// Ask this of the archive that saves. A type's functions for loading come from the same class.
template <class T, class Archive>
concept InheritsPartialHook =
    std::is_class_v<T> && hookOf<T, Archive>.candidates == 1 && inheritsPartialHook<T, Archive>();

} // namespace missive::detail::archive

// ---- missive/serializer/archive/shapes.hpp
// Sorting C++ types by how they travel, and refusing those that cannot do so safely.
//
// Standard types are handled here and never through cereal/types/*, whose loaders trust their
// input. So a message is encoded the same way whichever of those headers a source file includes.

#include <array>
#include <atomic>
#include <bit>
#include <bitset>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <stack>
#include <string>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <valarray>
#include <variant>
#include <vector>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

// The last parameter makes argument-dependent lookup search namespace cereal, where users put the
// functions for types that they cannot edit.
template <class Format, class = cereal::access>
class OutputArchive;
template <class Format, class = cereal::access>
class InputArchive;

struct NotText {};

template <class Format>
using ArchiveKind = std::conditional_t<Format::isText, cereal::traits::TextArchive, NotText>;

template <class T, template <class...> class... Templates>
concept OneOf = (InstanceOf<T, Templates> || ...);

template <class T, class Format>
concept PlainEnum = std::is_enum_v<T> && !enum_probe::HasOwnHook<T, OutputArchive<Format>>;

// Only such an enum can be list-initialised from a number.
template <class T>
concept HasFixedUnderlyingType = requires { T{std::underlying_type_t<T>{}}; };

template <class T, class Format>
concept Number = (std::is_arithmetic_v<T> && sizeof(T) <= 8 && !std::same_as<T, long double>) ||
                 (PlainEnum<T, Format> && HasFixedUnderlyingType<T>);

// Types that differ between platforms in name or sign alone map to one type here.
template <class T>
consteval auto wireNumber() {
    if constexpr (std::is_enum_v<T>) {
        return wireNumber<std::underlying_type_t<T>>();
    } else if constexpr (std::same_as<T, bool> || std::is_floating_point_v<T>) {
        return T{};
    } else if constexpr (std::same_as<T, char> || std::same_as<T, char8_t>) {
        return char{};
    } else {
        using Widths = std::tuple<std::int8_t, std::int16_t, std::int32_t, std::int64_t>;
        using Signed = std::tuple_element_t<std::countr_zero(sizeof(T)), Widths>;
        constexpr bool isSigned = std::is_signed_v<T> && !std::same_as<T, wchar_t>;
        return std::conditional_t<isSigned, Signed, std::make_unsigned_t<Signed>>{};
    }
}

template <class T>
using WireNumber = decltype(wireNumber<T>());

template <class T>
inline constexpr bool isArray = std::is_bounded_array_v<T>;
template <class T, std::size_t size>
inline constexpr bool isArray<std::array<T, size>> = true;

template <class T>
inline constexpr bool isBitset = false;
template <std::size_t size>
inline constexpr bool isBitset<std::bitset<size>> = true;

template <class T>
concept Sequence = OneOf<T, std::basic_string, std::vector, std::deque, std::list,
                         std::forward_list, std::valarray>;
template <class T>
concept Set = OneOf<T, std::set, std::multiset, std::unordered_set, std::unordered_multiset>;
template <class T>
concept Map = OneOf<T, std::map, std::multimap, std::unordered_map, std::unordered_multimap>;
template <class T>
concept Collection = Sequence<T> || Set<T> || Map<T> || isArray<T>;
template <class T>
concept Adaptor = OneOf<T, std::queue, std::stack, std::priority_queue>;
template <class T>
concept Tuple = OneOf<T, std::pair, std::tuple>;
template <class T>
concept SmartPointer = OneOf<T, std::unique_ptr, std::shared_ptr>;

template <class T>
concept PolymorphicPointer = SmartPointer<T> && std::is_polymorphic_v<typename T::element_type> &&
                             !std::is_final_v<typename T::element_type>;

template <class T>
concept ObjectPointer = SmartPointer<T> && !PolymorphicPointer<T> && requires(T pointer) {
    pointer.operator->();
    *pointer;
};

template <class T>
concept Wrapper = OneOf<T, std::optional, std::atomic, std::complex>;
template <class T>
concept Time = OneOf<T, std::chrono::duration, std::chrono::time_point>;

template <class T>
concept StandardType = Collection<T> || isBitset<T> || Adaptor<T> || Tuple<T> || ObjectPointer<T> ||
                       Wrapper<T> || Time<T> || InstanceOf<T, std::variant>;

// Types that cereal's own headers would take, and that must not reach them.
template <class T, class Format>
concept Refused =
    std::is_pointer_v<T> || OneOf<T, std::weak_ptr, cereal::DeferredData> ||
    (SmartPointer<T> && !ObjectPointer<T>) || (PlainEnum<T, Format> && !HasFixedUnderlyingType<T>);

// Stands for cereal's own archives, to find functions that were written for those alone.
struct OtherArchive : cereal::traits::TextArchive {
    using is_saving = std::true_type;
    using is_loading = std::false_type;

    template <class Archive>
        requires std::convertible_to<Archive*, const cereal::detail::OutputArchiveBase*>
    operator Archive&() const;
};

// An aggregate with a cereal function that does not apply has said that it wants something else.
template <class T, class Format>
concept FieldByField =
    std::is_aggregate_v<T> && hookOf<T, OutputArchive<Format>>.candidates == 0 &&
    hookOf<T, InputArchive<Format>>.candidates == 0 && hookOf<T, OtherArchive>.candidates == 0 &&
    !cereal::traits::has_load_and_construct<T, InputArchive<Format>>::value && WritableAggregate<T>;

template <class T, class Archive>
concept UserType = !StandardType<T> && !Refused<T, typename Archive::Format> &&
                   !InheritsPartialHook<T, OutputArchive<typename Archive::Format>> &&
                   (hookOf<T, Archive>.candidates == 1 ||
                    (hookOf<T, Archive>.candidates == 0 && std::is_empty_v<T>) ||
                    FieldByField<T, typename Archive::Format>);

template <class T, class Archive>
concept UserStruct = UserType<T, Archive> && !hookOf<T, Archive>.isMinimal();

// An unversioned minimal form travels as its number or string alone.
template <class T, class Archive>
concept TravelsAsStruct = !Number<T, typename Archive::Format> && UserType<T, Archive> &&
                          (!hookOf<T, Archive>.isMinimal() || hookOf<T, Archive>.isVersioned);

// They then run inside the struct. Any others run outside, where archiving a value throws.
template <class T, class Archive>
concept PrologueAndEpilogueMayArchive =
    TravelsAsStruct<T, Archive> &&
    !SkipsPrologueOrEpilogueIfConst<T, OutputArchive<typename Archive::Format>>;

// What the save_minimal of T returns.
template <class T, class Format>
using MinimalOf =
    decltype(archive::runHook(std::declval<OutputArchive<Format>&>(), std::declval<const T&>(), 0));

template <class T, class Archive>
concept LoadsByConstructing = Archive::is_loading::value && std::is_class_v<T> &&
                              cereal::traits::has_load_and_construct<T, Archive>::value;

template <class T>
struct CollectionTraits {
    using Element = typename T::value_type;
};
template <class T, std::size_t size>
struct CollectionTraits<T[size]> {
    using Element = T;
};
template <std::size_t size>
struct CollectionTraits<std::bitset<size>> {
    using Element = bool;
};
template <class T>
using ElementOf = std::remove_cv_t<typename CollectionTraits<T>::Element>;

// The protected parts of a queue or stack.
template <Adaptor T>
struct AdaptorAccess : T {
    static auto& container(auto& adaptor) { return adaptor.*&AdaptorAccess::c; }
    static auto& order(auto& adaptor) { return adaptor.*&AdaptorAccess::comp; }
};

// It travels with its comparator, which decides what is on top.
template <class T>
concept QueueWithStatefulOrder =
    InstanceOf<T, std::priority_queue> && !std::is_empty_v<typename T::value_compare>;

// Clocks have different epochs. The numbers travel on the wire.
template <class Clock>
inline constexpr std::uint8_t clockId = 0;
template <>
inline constexpr std::uint8_t clockId<std::chrono::system_clock> = 1;
template <>
inline constexpr std::uint8_t clockId<std::chrono::steady_clock> = 2;

// Looks through standard types, but not into a user's structs, which may contain themselves.
template <class Qualified, class Archive>
consteval bool canArchive() {
    using T = std::remove_cvref_t<Qualified>;
    if constexpr (Number<T, typename Archive::Format> || isBitset<T> || Time<T>) {
        return true;
    } else if constexpr (QueueWithStatefulOrder<T>) {
        return canArchive<ElementOf<T>, Archive>() &&
               canArchive<typename T::value_compare, Archive>();
    } else if constexpr (Collection<T> || Adaptor<T> || Wrapper<T>) {
        return canArchive<ElementOf<T>, Archive>();
    } else if constexpr (Tuple<T> || InstanceOf<T, std::variant>) {
        return []<template <class...> class Of, class... Parts>(Of<Parts...>*) {
            return (canArchive<Parts, Archive>() && ...);
        }(static_cast<T*>(nullptr));
    } else if constexpr (ObjectPointer<T>) {
        using Pointee = typename T::element_type;
        return LoadsByConstructing<Pointee, Archive> || canArchive<Pointee, Archive>();
    } else {
        return UserType<T, Archive>;
    }
}

template <class T, class Archive>
concept Archivable = canArchive<T, Archive>();

// Fails to compile, with the one sentence that applies.
template <class T, class Archive>
void explainRefusal() {
    constexpr bool never = !std::is_same_v<T, T>;
    if constexpr (PolymorphicPointer<T>) {
        static_assert(never, "missive: a pointer to a polymorphic class would let the peer choose "
                             "the class, so send a std::variant instead.");
    } else if constexpr (InstanceOf<T, std::weak_ptr>) {
        static_assert(never, "missive: a std::weak_ptr would expire on arrival, so send an id or a "
                             "std::shared_ptr instead.");
    } else if constexpr (std::is_pointer_v<T> || SmartPointer<T>) {
        static_assert(never, "missive: this pointer does not own exactly one object, so send a "
                             "value, a container or a std::unique_ptr instead.");
    } else if constexpr (InstanceOf<T, cereal::DeferredData>) {
        static_assert(never, "missive: cereal::defer keeps references that hostile input can leave "
                             "dangling, so archive the value directly.");
    } else if constexpr (Refused<T, typename Archive::Format>) {
        static_assert(never, "missive: this enum cannot hold every value that a peer may send, so "
                             "make it an enum class or give it an underlying type.");
    } else if constexpr (std::is_arithmetic_v<T>) {
        static_assert(never, "missive: this number type differs between platforms, so send a "
                             "double or integers of at most 64 bits instead.");
    } else if constexpr (hookOf<T, Archive>.candidates > 1) {
        static_assert(never, "missive: this type has several cereal functions, perhaps inherited, "
                             "so pick one with CEREAL_SPECIALIZE_FOR_ALL_ARCHIVES.");
    } else if constexpr (InheritsPartialHook<T, OutputArchive<typename Archive::Format>>) {
        static_assert(never, "missive: this type is larger than the base whose cereal function it "
                             "inherits, so give it a serialize of its own.");
    } else if constexpr (std::is_aggregate_v<T>) {
        static_assert(never, "missive: this aggregate cannot be taken apart field by field, so "
                             "give it a member such as void serialize(auto& ar) { ar(a, b); }.");
    } else {
        static_assert(never, "missive: this type cannot be serialized, so give it a member such as "
                             "void serialize(auto& ar) { ar(a, b); }.");
    }
}

// What cereal's own archives have functions for, and ours handle without any.
template <class T>
concept BuiltIn = std::is_arithmetic_v<T> || StandardType<std::remove_cv_t<T>> ||
                  OneOf<std::remove_cv_t<T>, cereal::NameValuePair, cereal::SizeTag>;

} // namespace missive::detail::archive

// A cereal function may ask these whether to archive a field.
template <missive::detail::archive::BuiltIn T, class Format>
struct cereal::traits::is_output_serializable<T, missive::detail::archive::OutputArchive<Format>>
    : std::true_type {};

template <missive::detail::archive::BuiltIn T, class Format>
struct cereal::traits::is_input_serializable<T, missive::detail::archive::InputArchive<Format>>
    : std::true_type {};

// cereal's traits check load_minimal against the matching save_minimal.
template <class Format>
struct cereal::traits::detail::get_output_from_input<
    missive::detail::archive::InputArchive<Format>> {
    using type = missive::detail::archive::OutputArchive<Format>;
};

template <class Format>
struct cereal::traits::detail::get_input_from_output<
    missive::detail::archive::OutputArchive<Format>> {
    using type = missive::detail::archive::InputArchive<Format>;
};

// ---- missive/serializer/archive/heap_costs.hpp
// What standard containers take from the heap, as far as decoding must allow for it.

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <variant>

namespace missive::detail::archive {

// The allocator's header, and its rounding up.
inline constexpr std::size_t allocationOverhead = 3 * sizeof(void*);

// A deque has a block of elements, and an index of its blocks.
template <class Element>
inline constexpr std::size_t dequeBytes = (8 * sizeof(void*)) + (2 * allocationOverhead) +
#if defined(_LIBCPP_VERSION)
                                          std::max<std::size_t>(4096, 16 * sizeof(Element));
inline constexpr bool emptyDequeAllocates = false;
#else
                                          std::max<std::size_t>(512, sizeof(Element));
inline constexpr bool emptyDequeAllocates = true;
#endif

// The first test spares the compiler from taking most of them apart.
template <class T>
concept OwningAggregate = !std::is_trivially_destructible_v<T> && WritableAggregate<T>;

// What the standard containers in a new T hold before anything is read into them. The members of a
// class that is no plain aggregate cannot be seen here; StructScope charges those as it meets them.
template <class Qualified>
consteval std::size_t emptyBytesOf() {
    using T = std::remove_cv_t<Qualified>;
    constexpr auto sum = []<template <class...> class Of, class... Parts>(Of<Parts...>*) {
        return (emptyBytesOf<Parts>() + ... + 0);
    };
    if constexpr (InstanceOf<T, std::deque>) {
        return emptyDequeAllocates ? dequeBytes<ElementOf<T>> : 0;
    } else if constexpr (std::is_array_v<T>) {
        return std::extent_v<T> * emptyBytesOf<ElementOf<T>>();
    } else if constexpr (isArray<T>) {
        return std::tuple_size_v<T> * emptyBytesOf<ElementOf<T>>();
    } else if constexpr (Adaptor<T>) {
        return emptyBytesOf<typename T::container_type>();
    } else if constexpr (Tuple<T>) {
        return sum(static_cast<T*>(nullptr));
    } else if constexpr (InstanceOf<T, std::variant>) {
        return emptyBytesOf<std::variant_alternative_t<0, T>>();
    } else if constexpr (OwningAggregate<T>) {
        return sum(static_cast<FieldTypesOf<T>*>(nullptr));
    } else {
        return 0;
    }
}

template <class T>
inline constexpr std::size_t objectBytesOf = sizeof(T) + emptyBytesOf<T>();

// What one more element of a container takes.
template <class T>
consteval std::size_t elementBytesOf() {
    constexpr std::size_t object = objectBytesOf<typename T::value_type>;
    if constexpr (Set<T> || Map<T>) {
        return object + (4 * sizeof(void*)) + allocationOverhead;
    } else if constexpr (OneOf<T, std::list, std::forward_list>) {
        return object + (2 * sizeof(void*)) + allocationOverhead;
    } else {
        return object;
    }
}

// What a container allocates beyond its elements, once it has any.
template <class T>
constexpr std::size_t blockBytesOf(std::size_t count) {
    if constexpr (InstanceOf<T, std::deque> && !emptyDequeAllocates) {
        return count == 0 ? 0 : dequeBytes<ElementOf<T>>;
    } else {
        return count == 0 ? 0 : allocationOverhead;
    }
}

// What loading a user's struct may allocate.
struct StructCosts {
    bool includesFields = false; // emptyBytesOf has seen its fields

    // For a size tag. Elements may be packed into binary data as bits, but that is allowed only if
    // they are known to be small or can be charged, since the tag alone has them allocated.
    std::size_t elementBytes = 1;
    std::size_t elementsPerByte = 1;
};

template <class T>
concept OfNumbers = std::is_arithmetic_v<T> || std::is_scalar_v<typename T::value_type>;

template <class T>
consteval StructCosts findStructCosts() {
    constexpr std::size_t bitsPerByte = 8;
    StructCosts costs{.includesFields = WritableAggregate<T>};
    if constexpr (requires { sizeof(typename T::value_type); }) {
        costs.elementBytes = objectBytesOf<typename T::value_type>;
        costs.elementsPerByte = bitsPerByte;
    } else if constexpr (WritableAggregate<T>) {
        const auto areOfNumbers = []<class... Fields>(FieldTypes<Fields...>) {
            return (OfNumbers<Fields> && ...);
        };
        costs.elementsPerByte = areOfNumbers(FieldTypesOf<T>()) ? bitsPerByte : 1;
    }
    return costs;
}

template <class T>
inline constexpr StructCosts structCosts = findStructCosts<T>();

} // namespace missive::detail::archive

// ---- missive/serializer/archive/collections.hpp
// Filling standard containers from a count that a peer chose. What they held before is dropped.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>

namespace missive::detail::archive {

inline void expectCount(std::size_t expected, std::size_t found, const char* unit) {
    if (found != expected) [[unlikely]] {
        fail({"expected ", expected, " ", unit, " but found ", found});
    }
}

// Adds keys to a set or map. Dropping a repeated key would lose data in silence, so that throws.
template <class T>
class Inserter {
public:
    Inserter(T& container, std::size_t count, Budget& budget)
        : container_(container), budget_(budget) {
        budget.chargeMemory(count, elementBytesOf<T>());
        container.clear();
        if constexpr (isHashed) {
            container.reserve(count);
        }
        last_ = container.end();
    }

    typename T::iterator insert(typename T::key_type&& key) {
        auto hint = container_.end();
        if constexpr (isHashed) {
            // Equal keys arrive together, and the hint adds them without a search.
            if (last_ != container_.end() && container_.key_eq()(lastKey(), key)) {
                hint = last_;
            } else if (!container_.empty()) {
                budget_.chargeCollisions(container_.bucket_size(container_.bucket(key)));
            }
        }
        const std::size_t sizeBefore = container_.size();
        if constexpr (Map<T>) {
            last_ = container_.emplace_hint(hint, std::piecewise_construct,
                                            std::forward_as_tuple(std::move(key)), std::tuple());
        } else {
            last_ = container_.emplace_hint(hint, std::move(key));
        }
        if (container_.size() == sizeBefore) {
            fail({"a set or map holds the same key twice"});
        }
        return last_;
    }

private:
    static constexpr bool isHashed = requires { typename T::hasher; };

    const typename T::key_type& lastKey() const {
        if constexpr (Map<T>) {
            return last_->first;
        } else {
            return *last_;
        }
    }

    T& container_;
    Budget& budget_;
    typename T::iterator last_;
};

// Calls `read(element)` on `count` new elements, or on those of an array, which must be as many.
template <class T>
void fill(T& elements, std::size_t count, Budget& budget, auto read) {
    if constexpr (isArray<T>) {
        expectCount(std::size(elements), count, "elements");
        std::for_each(std::begin(elements), std::end(elements), read);
    } else if constexpr (Set<T>) {
        Inserter inserter(elements, count, budget);
        while (count-- > 0) {
            auto key = ElementOf<T>();
            read(key);
            inserter.insert(std::move(key));
        }
    } else if constexpr (InstanceOf<T, std::forward_list>) {
        budget.chargeMemory(count, elementBytesOf<T>());
        elements.clear();
        for (auto last = elements.before_begin(); count > 0; --count) {
            last = elements.emplace_after(last);
            read(*last);
        }
    } else if constexpr (InstanceOf<T, std::valarray>) {
        budget.chargeMemory(count, elementBytesOf<T>());
        elements.resize(count);
        std::for_each(begin(elements), end(elements), read);
    } else {
        budget.chargeMemory(count, elementBytesOf<T>());
        budget.chargeMemory(1, blockBytesOf<T>(count));
        elements.clear();
        if constexpr (InstanceOf<T, std::vector>) {
            elements.reserve(count);
        }
        // One at a time, so that no constructor runs for an element that the input lacks.
        while (count-- > 0) {
            read(elements.emplace_back());
        }
    }
}

template <class T>
void copyRun(T& elements, Bytes run) {
    using Element = ElementOf<T>;
    if constexpr (sizeof(Element) > 1) {
        // The run is not aligned, and these containers cannot grow without zeroing. A piece that
        // stays in the cache is zeroed almost for free.
        constexpr std::size_t pieceBytes = std::size_t{16} << 10U;
        elements.clear();
        elements.reserve(run.size() / sizeof(Element));
        for (std::size_t done = 0; done < run.size(); done += pieceBytes) {
            const std::size_t piece = std::min(pieceBytes, run.size() - done);
            elements.resize((done + piece) / sizeof(Element));
            std::memcpy(elements.data() + (done / sizeof(Element)), run.data() + done, piece);
        }
    } else if constexpr (InstanceOf<T, std::basic_string>) {
        // Quicker than assign(), which allows for a run that lies inside the string.
        elements =
            T(reinterpret_cast<const Element*>(run.data()), run.size(), elements.get_allocator());
    } else {
        const auto* const first = reinterpret_cast<const Element*>(run.data());
        elements.assign(first, first + run.size());
    }
}

// Like fill(), for numbers. `around(element, load)` must call `load`.
template <class T>
void fillEachFromRun(T& elements, Bytes run, Budget& budget, const auto& around) {
    using Element = ElementOf<T>;
    const std::byte* next = run.data();
    archive::fill(elements, run.size() / sizeof(Element), budget, [&](Element& element) {
        around(element, [&] { element = detail::load<Element>(next); });
        next += sizeof(Element);
    });
}

template <class T>
void fillFromRun(T& elements, Bytes run, Budget& budget) {
    using Element = ElementOf<T>;
    const std::size_t count = run.size() / sizeof(Element);
    if constexpr (isBitset<T> || (InstanceOf<T, std::vector> && std::is_same_v<Element, bool>)) {
        if constexpr (!isBitset<T>) {
            budget.chargeMemory(1, (count / 8) + blockBytesOf<T>(count));
            elements.resize(count);
        }
        expectCount(elements.size(), count, "bits");
        for (std::size_t i = 0; i < count; ++i) {
            elements[i] = run[i] != std::byte{0};
        }
    } else if constexpr (OneOf<T, std::basic_string, std::vector>) {
        budget.chargeMemory(1, run.size() + blockBytesOf<T>(count));
        archive::copyRun(elements, run);
    } else {
        archive::fillEachFromRun(elements, run, budget, [](Element&, auto load) { load(); });
    }
}

} // namespace missive::detail::archive

// ---- missive/serializer/archive/construction.hpp
// Running load_and_construct, by which a type without a default constructor is loaded.

#include <cstdint>
#include <memory>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

// The key to the specialisation below.
struct ConstructAccess;

} // namespace missive::detail::archive

// Only this template may make the cereal::construct that such a function takes.
template <class T>
struct cereal::memory_detail::LoadAndConstructLoadWrapper<missive::detail::archive::ConstructAccess,
                                                          T> {
public:
    // The smart pointer is given the object as soon as it has been constructed.
    explicit LoadAndConstructLoadWrapper(auto& owner)
        : construct_(storage_.get(), [this, &owner] { owner.reset(storage_.release()); }) {}

    const T* storage() const noexcept { return storage_.get(); }

    template <class Archive>
    void load(Archive& ar, std::uint32_t version) {
        if constexpr (traits::has_member_load_and_construct<T, Archive>::value) {
            access::load_and_construct<T>(ar, construct_);
        } else if constexpr (traits::has_member_versioned_load_and_construct<T, Archive>::value) {
            access::load_and_construct<T>(ar, construct_, version);
        } else if constexpr (traits::has_non_member_load_and_construct<T, Archive>::value) {
            LoadAndConstruct<T>::load_and_construct(ar, construct_);
        } else {
            LoadAndConstruct<T>::load_and_construct(ar, construct_, version);
        }
        static_cast<void>(construct_.ptr()); // throws if nothing was constructed
    }

private:
    struct Deallocate {
        void operator()(T* storage) const noexcept { std::allocator<T>().deallocate(storage, 1); }
    };

    std::unique_ptr<T, Deallocate> storage_{std::allocator<T>().allocate(1)};
    construct<T> construct_;
};

// ---- missive/detail/base/thread_stack.hpp
// What the system says about the stacks of threads. They are assumed to grow downwards.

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

inline ThreadStack queryThreadStack() noexcept {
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

// ---- missive/serializer/archive/nesting.hpp
// How deep the structs of one message may lie within each other, in levels and in bytes of stack.
//
// Counting levels is not enough: a thread may have little stack, and one level may keep a large
// object there. So a message may use half of the stack that was left when it began. The other half
// has room for the level that is found to pass the limit, and for the exception that follows.

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace missive::detail::archive {

// Measures the stack from where it was constructed.
class StackGauge {
public:
    // Up to here the system is not asked how much there is.
    static constexpr std::ptrdiff_t alwaysAvailable = 4096;

    [[gnu::always_inline]] std::ptrdiff_t used() const noexcept {
        return static_cast<std::ptrdiff_t>(start_ - stackPosition());
    }

    [[gnu::always_inline]] void checkForEncoding() const {
        if (const std::ptrdiff_t bytes = used(); bytes > alwaysAvailable) [[unlikely]] {
            check(bytes, SIZE_MAX, SIZE_MAX);
        }
    }

    // `largest` is the most stack to count on. `ifUnknown` is the limit on an unknown stack.
    [[gnu::noinline]] void check(std::ptrdiff_t bytes, std::size_t largest,
                                 std::size_t ifUnknown) const {
        const ThreadStack& stack = thisThreadsStack();
        const std::size_t limit =
            stack.contains(start_) ? std::min(stack.bytesBelow(start_), largest) / 2 : ifUnknown;
        if (static_cast<std::size_t>(bytes) > limit) {
            fail({"nested structs take more than the ", limit,
                  " bytes of stack that this thread can spare"});
        }
    }

private:
    std::uintptr_t start_ = stackPosition();
};

struct Depth {
    std::size_t levels = 0;
    std::ptrdiff_t stackBytes = 0;

    void raiseTo(const Depth& other) noexcept {
        levels = std::max(levels, other.levels);
        stackBytes = std::max(stackBytes, other.stackBytes);
    }
};

// The depth of a message that is being decoded.
class Nesting {
public:
    explicit Nesting(std::size_t maxNesting) noexcept : maxNesting_(maxNesting) {}

    // The struct is left when the result is destroyed.
    [[nodiscard]] Scoped<std::size_t> enterStruct() {
        reach({level_ + 1, stack_.used()});
        return {level_, level_ + 1};
    }

    // Calls `read`, and returns how far below this place it went.
    Depth measure(const auto& read) {
        const Depth here{level_, stack_.used()};
        const Restart restart(deepest_, here);
        read();
        return {deepest_.levels - here.levels, deepest_.stackBytes - here.stackBytes};
    }

    // Counts an object that was measured elsewhere as if it had been read here. Otherwise pointers
    // to earlier objects could build a chain so long that its destructor overflows the stack.
    void addBelow(const Depth& object) {
        reach({level_ + object.levels, stack_.used() + object.stackBytes});
    }

private:
    // Starts the record of the deepest place afresh, and merges the old one back in at its end.
    class Restart {
    public:
        Restart(Depth& deepest, const Depth& here) noexcept : deepest_(deepest), before_(deepest) {
            deepest = here;
        }
        Restart(const Restart&) = delete;
        Restart& operator=(const Restart&) = delete;
        ~Restart() { deepest_.raiseTo(before_); }

    private:
        Depth& deepest_;
        Depth before_;
    };

    void reach(const Depth& depth) {
        deepest_.raiseTo(depth);
        if (depth.levels > maxNesting_ || depth.stackBytes > StackGauge::alwaysAvailable)
            [[unlikely]] {
            check(depth.levels, depth.stackBytes);
        }
    }

    [[gnu::noinline]] void check(std::size_t levels, std::ptrdiff_t stackBytes) const {
        if (levels > maxNesting_) {
            fail({"structs are nested deeper than maxNesting (", maxNesting_, ") allows"});
        }
        // Half of the smallest stack that Windows gives, and more for those who raise maxNesting.
        constexpr std::size_t bytesPerLevel = 512;
        const std::size_t ifUnknown =
            std::clamp<std::size_t>(maxNesting_, 1024, SIZE_MAX / bytesPerLevel) * bytesPerLevel;
        // A worker will destroy the message, and may have less stack than this thread.
        stack_.check(stackBytes, thisThreadsStack().sizeOfNewThreads, ifUnknown);
    }

    std::size_t maxNesting_;
    StackGauge stack_;
    std::size_t level_ = 0;
    Depth deepest_;
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/shared_objects.hpp
// The objects that the shared pointers of one message own, each known by the offset at which it
// first occurs in the payload. A later pointer to it travels as a back-reference to that offset.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <type_traits>
#include <typeindex>
#include <typeinfo>
#include <utility>

namespace missive::detail::archive {

// A T that is made at its first use. Unlike std::optional it compiles nothing of T until then, and
// most messages have no shared pointers.
template <class T>
class OnDemand {
public:
    T& get(auto&... arguments) {
        if (!object_) {
            object_ = {new T(arguments...), [](T* object) { delete object; }};
        }
        return *object_;
    }

private:
    std::unique_ptr<T, void (*)(T*)> object_{nullptr, nullptr};
};

class WrittenObjects {
public:
    struct Entry {
        // A save function may archive temporaries, and the next one could get the same address.
        std::shared_ptr<const void> keptAlive;
        std::size_t offset = 0;
        bool isFinished = false;
    };

    // The entry of a pointer that is not null. It is finished if the object has been written.
    template <class T>
    Entry& find(const std::shared_ptr<T>& pointer) {
        return find(pointer, typeid(T));
    }

private:
    Entry& find(std::shared_ptr<const void> pointer, const std::type_info& type) {
        const auto address = reinterpret_cast<std::uintptr_t>(pointer.get());
        const auto [place, isNew] = entries_.try_emplace({address, type});
        Entry& entry = place->second;
        if (isNew) {
            entry.keptAlive = std::move(pointer);
        } else if (!entry.isFinished) {
            fail({"the message holds a cycle of shared_ptr"});
        }
        return entry;
    }

    // The type tells an object from its first member.
    std::map<std::pair<std::uintptr_t, std::type_index>, Entry> entries_;
};

// Holds only objects that have been read to their end, so no pointer can close a cycle.
template <FormatReader Reader>
class LoadedObjects {
public:
    LoadedObjects(Reader& reader, Budget& budget, Nesting& nesting) noexcept
        : reader_(reader), budget_(budget), nesting_(nesting) {}

    // Follows the back-reference that stands at `here`, by having `read` read its target again.
    // That finds a shared object which has been loaded, loads one that lay in a skipped field, and
    // gives any other kind of pointer a copy.
    void follow(std::size_t here, std::uint64_t target, const auto& read) {
        if (target >= here) {
            fail({"the back-reference at byte ", here, " does not point back"});
        }
        chargeReading();
        movedTo_ = static_cast<std::size_t>(target);
        // The target must end before the reference begins, so it cannot contain it.
        const auto bookmark = reader_.goBack(movedTo_, here);
        read();
        chargeReading();
        reader_.resume(bookmark);
        movedTo_ = reader_.offset();
    }

    // The object of the pointer that begins at `offset`. If it is new, `load` is given a pointer to
    // fill; otherwise the reader skips it.
    template <class T>
    std::shared_ptr<T> findOrLoad(std::size_t offset, const auto& load) {
        if (const Entry* const loaded = find(offset, typeid(T))) {
            nesting_.addBelow(loaded->depth);
            chargeReading();
            reader_.skipTo(movedTo_ = loaded->end);
            return std::static_pointer_cast<T>(loaded->object);
        }
        constexpr std::size_t controlBlockAndEntry = 24 * sizeof(void*);
        budget_.chargeMemory(1, controlBlockAndEntry);
        std::shared_ptr<T> object;
        const Depth depth = nesting_.measure([&] { load(object); });
        entries_.emplace_hint(entries_.end(), offset,
                              Entry{object, &typeid(T), reader_.offset(), depth});
        return object;
    }

private:
    struct Entry {
        std::shared_ptr<void> object;
        const std::type_info* type;
        std::size_t end; // the offset after it
        Depth depth;
    };

    const Entry* find(std::size_t offset, const std::type_info& type) const {
        const bool isPastAll = entries_.empty() || offset > entries_.rbegin()->first;
        const auto found = isPastAll ? entries_.end() : entries_.find(offset);
        if (found == entries_.end()) {
            return nullptr;
        }
        if (!isSameType(*found->second.type, type)) {
            fail({"a back-reference to byte ", offset, " names an object of another type"});
        }
        return &found->second;
    }

    // Call this before moving the reader.
    void chargeReading() { budget_.chargeReading(reader_.offset() - movedTo_); }

    Reader& reader_;
    Budget& budget_;
    Nesting& nesting_;
    std::size_t movedTo_ = 0;              // where the reader was last moved to
    std::map<std::size_t, Entry> entries_; // no hash table, since the peer chooses the keys
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/struct_scope.hpp
// StructScope: what the reader knows about the struct that it is in.
//
// Above all, it decides which fields an older sender may leave out: those that have a value all the
// same. A local variable of a load function has none, and would deliver whatever the stack held.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

// Whether `T object;` leaves part of it without a value. That is when `const T object;` is refused.
template <class T>
concept LacksInitialisers = requires { ::new T; } && !requires { ::new const T; };

// A temporary that stands for other variables, as std::tie makes one.
template <class T>
inline constexpr bool isTie = false;
template <template <class...> class Of, class... Parts>
    requires Tuple<Of<Parts...>>
inline constexpr bool isTie<Of<Parts...>> = std::disjunction_v<std::is_reference<Parts>...>;

template <class T>
concept BaseWrapper = OneOf<T, cereal::base_class, cereal::virtual_base_class>;

// Those of one object that have been loaded.
using VirtualBases = std::vector<std::pair<const void*, const std::type_info*>>;

class StructScope {
public:
    // Outside any struct.
    StructScope() = default;

    // `outer` is null for the message itself. `bases` may be null if T can have no virtual base.
    template <class T>
    StructScope(const T* object, const StructScope* outer, VirtualBases* bases) noexcept
        : costs_(&structCosts<T>), object_(object),
          uninitialised_(LacksInitialisers<T> && outer != nullptr ? outer->uninitialised_
                                                                  : Region()),
          bases_(bases) {}

    // The function of a base class may name members of the whole object.
    template <class Base>
    StructScope ofBase(const Base* base) const noexcept {
        StructScope inner(base, this, bases_);
        if (object_.contains(base)) {
            inner.object_ = object_;
            inner.uninitialised_ = uninitialised_;
        }
        return inner;
    }

    // Returns false if that virtual base has been loaded already.
    template <class Base>
    bool noteVirtualBase(const Base* base) {
        if (bases_ == nullptr) {
            return true;
        }
        if (std::ranges::any_of(*bases_, [base](const auto& loaded) {
                return loaded.first == base && *loaded.second == typeid(Base);
            })) {
            return false;
        }
        bases_->emplace_back(base, &typeid(Base));
        return true;
    }

    // Calls `read` on something that the struct's function has named. If that is a variable of the
    // function's own, as in `Point local; ar(local);`, its fields may have no values.
    template <class T>
    void withVariable(T& variable, const auto& read) {
        if constexpr (std::is_scalar_v<T> || !LacksInitialisers<T>) {
            read();
        } else {
            const T* const address = std::addressof(variable);
            const Scoped marked(uninitialised_,
                                object_.contains(address) ? uninitialised_ : Region(address));
            read();
        }
    }

    template <class T>
    bool hasDefaultFor(const T& field) const noexcept {
        if constexpr (BaseWrapper<T>) {
            return hasDefaultFor(*field.base_ptr);
        } else if constexpr (InstanceOf<T, cereal::SizeTag>) {
            return hasDefaultFor(field.size);
        } else if constexpr (InstanceOf<T, cereal::BinaryData>) {
            return field.size == 0 ||
                   (object_.contains(field.data) && !uninitialised_.contains(field.data));
        } else if constexpr (isTie<T>) {
            return std::apply(
                [this](const auto&... parts) { return (this->hasDefaultFor(parts) && ...); },
                field);
        } else {
            const T* const address = std::addressof(field);
            return object_.contains(address) &&
                   !(LacksInitialisers<T> && uninitialised_.contains(address));
        }
    }

    // Charges what the field allocated when it was constructed, unless the struct's charge did.
    template <class T>
    void chargeFor(const T& field, Budget& budget) const {
        if constexpr (BaseWrapper<T>) {
            chargeFor(*field.base_ptr, budget);
        } else if constexpr (emptyBytesOf<T>() > 0) {
            if (!costs_->includesFields || !object_.contains(std::addressof(field))) {
                budget.chargeMemory(1, emptyBytesOf<T>());
            }
        }
    }

    void noteField() noexcept { elementsOwed_ -= elementsOwed_ > 0 ? 1 : 0; }

    [[gnu::noinline]] void noteMissingField(bool hasDefault, Budget& budget) const {
        if (elementsOwed_ > 0) {
            fail({"a struct ends ", elementsOwed_, " elements short of its size tag"});
        }
        if (!hasDefault) {
            fail({"a struct ends before a field that has no default; if older senders lack that "
                  "field, initialise it and read it as missive::mayBeMissing(x)"});
        }
        // Otherwise a user's loop over a count that the peer chose would never run out of input.
        budget.chargeMemory(1, sizeof(void*));
    }

    // The function is about to make room for that many elements.
    void noteSizeTag(std::uint64_t count, std::size_t bytesLeft, Budget& budget) {
        if (count > std::uint64_t{bytesLeft} * costs_->elementsPerByte) {
            fail({"a size tag announces more elements than follow it"});
        }
        elementsOwed_ = static_cast<std::size_t>(count);
        budget.chargeMemory(elementsOwed_, costs_->elementBytes);
    }
    void noteBinaryData() noexcept { elementsOwed_ = 0; }

private:
    static constexpr StructCosts noCosts{};

    const StructCosts* costs_ = &noCosts;
    Region object_;        // the one being loaded; for a base class, the whole object
    Region uninitialised_; // see withVariable()
    VirtualBases* bases_ = nullptr;
    std::size_t elementsOwed_ = 0; // announced by a size tag, so they may not be missing
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/input_archive.hpp
// InputArchive: what a user's serialize or load function is given. One archive reads one message.
//
// Promises: the input is hostile, and whatever is allocated has been charged to the budget first.
// A field that the sender's struct lacks keeps its default, if it has one; every other shortfall
// throws.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace missive::detail::archive {

// Cereal functions test for the first base to learn whether they are loading.
template <class TheFormat, class>
class InputArchive final : public cereal::detail::InputArchiveBase, public ArchiveKind<TheFormat> {
public:
    using Format = TheFormat;
    using Serializer = typename Format::Serializer;
    using is_saving = std::false_type;
    using is_loading = std::true_type;

    InputArchive(Bytes in, const DecodeLimits& limits)
        : reader_(in, limits), budget_(limits, in.size()), nesting_(limits.maxNesting) {}
    InputArchive(const InputArchive&) = delete;
    InputArchive& operator=(const InputArchive&) = delete;
    ~InputArchive() override = default;

    // Inline, so that the compiler knows the state that the constructor has just set.
    template <class T>
    [[gnu::always_inline]] void readMessage(T& message) {
        if constexpr (TravelsAsStruct<T, InputArchive>) {
            read(message);
        } else {
            StructScope outside;
            const Scoped innermost(scope_, &outside);
            read(message);
        }
        if (!reader_.atEnd()) {
            fail({reader_.bytesLeft(), " bytes follow the end of the message"});
        }
    }

    template <class... Fields>
    InputArchive& operator()(Fields&&... fields) {
        if (!std::exchange(isBetweenFields_, false)) [[unlikely]] {
            failOnUnfinishedField();
        }
        (readField(fields), ...);
        isBetweenFields_ = true;
        return *this;
    }
    InputArchive& operator&(auto&& field) { return (*this)(field); }
    InputArchive& operator>>(auto&& field) { return (*this)(field); }

    // Users ask cereal's traits for this function to learn whether binary_data is supported.
    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& ar, cereal::BinaryData<T>& data) {
        ar(data);
    }

private:
    static_assert(FormatReader<typename Format::Reader>);

    // `hasValue` is the user's word, by mayBeMissing, that the field has been initialised.
    template <bool hasValue = false, class T>
    void readField(T& field) {
        using Plain = std::remove_const_t<T>;
        if constexpr (InstanceOf<Plain, cereal::NameValuePair>) {
            archive::betweenPrologueAndEpilogue(*this, field,
                                                [&] { readField<hasValue>(field.value); });
        } else if constexpr (InstanceOf<Plain, MayBeMissing>) {
            readField<true>(field.value);
        } else {
            scope_->chargeFor(field, budget_);
            if (!reader_.atEnd()) [[likely]] {
                scope_->noteField();
                hasValue ? read(field) : readVariable(field);
                return;
            }
            scope_->noteMissingField(hasValue || scope_->hasDefaultFor(field), budget_);
            if constexpr (InstanceOf<Plain, cereal::SizeTag>) {
                field.size = 0; // no elements follow
            }
        }
    }

    void readVariable(auto& variable) {
        scope_->withVariable(variable, [&] { read(variable); });
    }

    template <class T>
    void read(T& value) {
        if constexpr (!HasPrologueOrEpilogue<T, InputArchive>) {
            readBare(value);
        } else if constexpr (PrologueAndEpilogueMayArchive<T, InputArchive>) {
            readWholeObject(std::addressof(value), [&](std::uint32_t version) {
                archive::betweenPrologueAndEpilogue(*this, value,
                                                    [&] { readFields(value, version); });
            });
        } else {
            archive::betweenPrologueAndEpilogue(*this, value, [&] { readBare(value); });
        }
    }

    // Without its prologue and epilogue.
    template <class T>
    void readBare(T& value) {
        if constexpr (std::is_const_v<T>) {
            static_assert(!std::is_const_v<T>, "missive: a const value cannot be loaded, so remove "
                                               "the const or use load_and_construct.");
        } else if constexpr (Number<T, Format>) {
            value = static_cast<T>(reader_.template number<WireNumber<T>>());
        } else if constexpr (Collection<T> || isBitset<T>) {
            readCollection(value);
        } else if constexpr (Adaptor<T>) {
            readAdaptor(value);
        } else if constexpr (isTie<T>) {
            std::apply([this](auto&... parts) { this->readTie(parts...); }, value);
        } else if constexpr (Tuple<T>) {
            std::apply([this](auto&... parts) { this->readTuple(parts...); }, value);
        } else if constexpr (InstanceOf<T, std::optional> || ObjectPointer<T>) {
            readOptional(value);
        } else if constexpr (InstanceOf<T, std::variant>) {
            readVariant(value, std::make_index_sequence<std::variant_size_v<T>>{});
        } else if constexpr (InstanceOf<T, std::chrono::duration>) {
            readDuration(value);
        } else if constexpr (InstanceOf<T, std::chrono::time_point>) {
            readTimePoint(value);
        } else if constexpr (InstanceOf<T, std::complex>) {
            const auto [real, imag] = take<std::pair<ElementOf<T>, ElementOf<T>>>();
            value = T(real, imag);
        } else if constexpr (InstanceOf<T, std::atomic>) {
            value.store(take<ElementOf<T>>());
        } else if constexpr (TravelsAsStruct<T, InputArchive>) {
            readWholeObject(std::addressof(value),
                            [&](std::uint32_t version) { readFields(value, version); });
        } else if constexpr (UserType<T, InputArchive>) {
            archive::runHook(*this, value, 0, take<MinimalOf<T, Format>>());
        } else {
            explainRefusal<T, InputArchive>();
        }
    }

    template <class T>
    void readBare(cereal::SizeTag<T>& tag) {
        const auto count = take<std::uint64_t>();
        scope_->noteSizeTag(count, reader_.bytesLeft(), budget_);
        if (!std::in_range<std::remove_cvref_t<T>>(count)) {
            fail({"a size tag of ", count, " does not fit its variable"});
        }
        tag.size = static_cast<std::remove_cvref_t<T>>(count);
    }

    template <class T>
    void readBare(cereal::BinaryData<T>& data) {
        using Element = std::remove_all_extents_t<std::remove_pointer_t<std::remove_cvref_t<T>>>;
        const Bytes run = reader_.template numbers<std::uint8_t>();
        expectCount(static_cast<std::size_t>(data.size), run.size(), "bytes of binary data");
        if constexpr (std::is_same_v<Element, bool>) {
            checkBools(run);
        }
        std::copy(run.begin(), run.end(), static_cast<std::byte*>(data.data));
        scope_->noteBinaryData();
    }

    // Within a tuple or a map item, whose parts cannot be missing.
    template <class T>
    void readBare(MayBeMissing<T>& part) {
        read(part.value);
    }

    template <class Key, class Value>
    void readBare(cereal::MapItem<Key, Value>& item) {
        readTie(item.key, item.value);
    }

    template <class Base>
    void readBare(cereal::base_class<Base>& base) {
        readBase(*base.base_ptr);
    }

    template <class Base>
    void readBare(cereal::virtual_base_class<Base>& base) {
        if constexpr (UserStruct<Base, InputArchive>) {
            if (!scope_->noteVirtualBase(base.base_ptr)) {
                reader_.endStruct(reader_.beginStruct());
                return;
            }
        }
        readBase(*base.base_ptr);
    }

    template <class Base>
    void readBase(Base& base) {
        if constexpr (UserStruct<Base, InputArchive>) {
            readStruct(scope_->ofBase(std::addressof(base)),
                       [&](std::uint32_t version) { readFields(base, version); });
        } else {
            readBare(base);
        }
    }

    template <class T>
    T take() {
        auto value = T();
        read(value);
        return value;
    }

    // `load` is given the sender's class version.
    template <class T>
    void readWholeObject(const T* object, const auto& load) {
        if constexpr (std::is_standard_layout_v<T>) { // it can have no virtual base
            readStruct({object, scope_, nullptr}, load);
        } else {
            VirtualBases bases;
            readStruct({object, scope_, &bases}, load);
        }
    }

    void readStruct(StructScope scope, const auto& load) {
        const auto level = nesting_.enterStruct();
        const auto open = reader_.beginStruct();
        const Scoped innermost(scope_, &scope);
        const Scoped ready(isBetweenFields_, true);
        load(open.version);
        reader_.endStruct(open);
    }

    template <class T>
    void readFields(T& object, std::uint32_t version) {
        if constexpr (hookOf<T, InputArchive>.isMinimal()) {
            auto minimal = MinimalOf<T, Format>();
            (*this)(minimal);
            archive::runHook(*this, object, version, minimal);
        } else {
            archive::runHook(*this, object, version);
        }
    }

    void beginGroupOf(Group group, std::size_t count) {
        expectCount(count, reader_.beginGroup(group), "values");
    }

    void readTuple(auto&... parts) {
        beginGroupOf(Group::Tuple, sizeof...(parts));
        (read(parts), ...);
    }

    void readTie(auto&... variables) {
        beginGroupOf(Group::Tuple, sizeof...(variables));
        (readVariable(variables), ...);
    }

    template <class T>
    void readCollection(T& elements) {
        using Element = ElementOf<T>;
        if constexpr (Number<Element, Format> &&
                      EnumWithPrologueOrEpilogue<Element, InputArchive>) {
            archive::fillEachFromRun(elements, reader_.template numbers<WireNumber<Element>>(),
                                     budget_, [this](Element& element, auto load) {
                                         archive::betweenPrologueAndEpilogue(*this, element, load);
                                     });
        } else if constexpr (Number<Element, Format>) {
            archive::fillFromRun(elements, reader_.template numbers<WireNumber<Element>>(),
                                 budget_);
        } else if constexpr (Map<T>) {
            const std::size_t count = reader_.beginGroup(Group::Map);
            Inserter inserter(elements, count, budget_);
            for (std::size_t i = 0; i < count; ++i) {
                // The value is read in place, so that a large one never lies on the stack.
                beginGroupOf(Group::Tuple, 2);
                read(inserter.insert(take<typename T::key_type>())->second);
            }
        } else {
            archive::fill(elements, reader_.beginGroup(Group::List), budget_,
                          [this](Element& element) { this->read(element); });
        }
    }

    template <class T>
    void readAdaptor(T& adaptor) {
        auto& container = AdaptorAccess<T>::container(adaptor);
        if constexpr (QueueWithStatefulOrder<T>) {
            if (reader_.nextIs(Group::PriorityQueue)) {
                beginGroupOf(Group::PriorityQueue, 2);
                read(AdaptorAccess<T>::order(adaptor));
            }
        }
        read(container);
        if constexpr (InstanceOf<T, std::priority_queue>) {
            auto& order = AdaptorAccess<T>::order(adaptor);
            if (!std::is_heap(container.begin(), container.end(), order)) {
                std::make_heap(container.begin(), container.end(), order);
            }
        }
    }

    template <class T>
    void readOptional(T& maybe) {
        if (reader_.nextIs(Group::BackReference)) [[unlikely]] {
            followBackReference(maybe);
        } else {
            readOptionalGroup(maybe);
        }
    }

    [[gnu::noinline]] void followBackReference(auto& maybe) {
        const std::size_t here = reader_.offset();
        beginGroupOf(Group::BackReference, 1);
        loadedObjects().follow(here, take<std::uint64_t>(), [&] { readOptionalGroup(maybe); });
    }

    template <class T>
    void readOptionalGroup(T& maybe) {
        [[maybe_unused]] const std::size_t offset = reader_.offset();
        const std::size_t count = reader_.beginGroup(Group::Optional);
        maybe.reset();
        if (count == 0) {
            return;
        }
        expectCount(1, count, "values");
        if constexpr (InstanceOf<T, std::shared_ptr>) {
            using Pointee = std::remove_const_t<typename T::element_type>;
            maybe = loadedObjects().template findOrLoad<Pointee>(
                offset, [this](std::shared_ptr<Pointee>& owner) { this->readPointee(owner); });
        } else if constexpr (ObjectPointer<T>) {
            std::unique_ptr<std::remove_const_t<typename T::element_type>> owner;
            readPointee(owner);
            // NOLINTNEXTLINE(misc-uniqueptr-reset-release): it may have a deleter of its own
            maybe.reset(owner.release());
        } else {
            budget_.chargeMemory(1, emptyBytesOf<ElementOf<T>>());
            if constexpr (requires { maybe.emplace(); }) {
                read(maybe.emplace());
            } else {
                // A nested class with member initialisers can be mistaken for having no
                // constructor.
                maybe.emplace(take<ElementOf<T>>());
            }
        }
    }

    LoadedObjects<typename Format::Reader>& loadedObjects() {
        return shared_.get(reader_, budget_, nesting_);
    }

    // The object is owned before it is read, so that its function can call shared_from_this().
    template <class Pointer>
    void readPointee(Pointer& owner) {
        using T = typename Pointer::element_type;
        budget_.chargeMemory(1, objectBytesOf<T> + allocationOverhead);
        if constexpr (LoadsByConstructing<T, InputArchive>) {
            using Builder = cereal::memory_detail::LoadAndConstructLoadWrapper<ConstructAccess, T>;
            Builder builder(owner);
            readWholeObject(builder.storage(),
                            [&](std::uint32_t version) { builder.load(*this, version); });
        } else {
            owner.reset(cereal::access::construct<T>());
            read(*owner);
        }
    }

    template <class T, std::size_t... indices>
    void readVariant(T& variant, std::index_sequence<indices...>) {
        beginGroupOf(Group::Variant, 2);
        const auto index = take<std::uint32_t>();
        if (!((index == indices && (readAlternative<indices>(variant), true)) || ...)) {
            fail({"a variant of ", sizeof...(indices), " alternatives has no index ", index});
        }
    }

    template <std::size_t index, class T>
    void readAlternative(T& variant) {
        if constexpr (index > 0) { // the first came with the variant
            budget_.chargeMemory(1, emptyBytesOf<std::variant_alternative_t<index, T>>());
        }
        if constexpr (requires { variant.template emplace<index>(); }) {
            read(variant.template emplace<index>());
        } else {
            variant.template emplace<index>(take<std::variant_alternative_t<index, T>>());
        }
    }

    template <class Rep, class Period>
    void readDuration(std::chrono::duration<Rep, Period>& duration) {
        beginGroupOf(Group::Duration, 3);
        const auto numerator = take<std::int64_t>();
        const auto denominator = take<std::int64_t>();
        if (numerator != Period::num || denominator != Period::den) {
            fail({"expected a duration in units of ", Period::num, "/", Period::den,
                  " s but found one in ", numerator, "/", denominator, " s"});
        }
        duration = std::chrono::duration<Rep, Period>(take<Rep>());
    }

    template <class T>
    void readTimePoint(T& time) {
        beginGroupOf(Group::TimePoint, 2);
        if (take<std::uint8_t>() != clockId<typename T::clock>) {
            fail({"a time point is of another clock than expected"});
        }
        time = T(take<typename T::duration>());
    }

    typename Format::Reader reader_;
    Budget budget_;
    Nesting nesting_;
    StructScope* scope_ = nullptr;
    bool isBetweenFields_ = false; // in a struct, with every field so far read to its end
    OnDemand<LoadedObjects<typename Format::Reader>> shared_;
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/output_archive.hpp
// OutputArchive: what a user's serialize or save function is given. One archive writes one message.
//
// It has the interface of a cereal archive without deriving from cereal::OutputArchive, which
// builds several hash tables per archive: that would cost more than encoding a small message.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace missive::detail::archive {

// Cereal functions test for the first base to learn whether they are saving.
template <class TheFormat, class>
class OutputArchive final : public cereal::detail::OutputArchiveBase,
                            public ArchiveKind<TheFormat> {
public:
    using Format = TheFormat;
    using Serializer = typename Format::Serializer;
    using is_saving = std::true_type;
    using is_loading = std::false_type;

    explicit OutputArchive(ByteBuffer& out) : writer_(out) {}
    OutputArchive(const OutputArchive&) = delete;
    OutputArchive& operator=(const OutputArchive&) = delete;
    ~OutputArchive() override = default;

    void writeMessage(const auto& message) { write(message); }

    template <class... Fields>
    OutputArchive& operator()(Fields&&... fields) {
        if (!std::exchange(isBetweenFields_, false)) [[unlikely]] {
            failOnUnfinishedField();
        }
        (write(fields), ...);
        isBetweenFields_ = true;
        return *this;
    }
    OutputArchive& operator&(auto&& field) { return (*this)(field); }
    OutputArchive& operator<<(auto&& field) { return (*this)(field); }

    // Users ask cereal's traits for this function to learn whether binary_data is supported.
    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& ar, const cereal::BinaryData<T>& data) {
        ar(data);
    }

private:
    static_assert(FormatWriter<typename Format::Writer>);

    // A value is const here exactly where it is for cereal.
    template <class Value>
    void write(Value&& value) {
        using T = std::remove_cvref_t<Value>;
        if constexpr (!HasPrologueOrEpilogue<std::remove_reference_t<Value>, OutputArchive>) {
            writeBare(value);
        } else if constexpr (PrologueAndEpilogueMayArchive<T, OutputArchive>) {
            writeStruct<T>([&](std::uint32_t version) {
                archive::betweenPrologueAndEpilogue(*this, value,
                                                    [&] { writeFields(value, version); });
            });
        } else {
            archive::betweenPrologueAndEpilogue(*this, value, [&] { writeBare(value); });
        }
    }

    // Without its prologue and epilogue.
    template <class T>
    void writeBare(const T& value) {
        if constexpr (Number<T, Format>) {
            writer_.number(static_cast<WireNumber<T>>(value));
        } else if constexpr (Collection<T>) {
            writeCollection(value);
        } else if constexpr (QueueWithStatefulOrder<T>) {
            writeGroup(Group::PriorityQueue, AdaptorAccess<T>::order(value),
                       AdaptorAccess<T>::container(value));
        } else if constexpr (Adaptor<T>) {
            write(AdaptorAccess<T>::container(value));
        } else if constexpr (Tuple<T>) {
            std::apply([this](auto&... parts) { this->writeGroup(Group::Tuple, parts...); },
                       const_cast<T&>(value));
        } else if constexpr (InstanceOf<T, std::optional> || ObjectPointer<T>) {
            writeOptional(value);
        } else if constexpr (InstanceOf<T, std::variant>) {
            const auto index = static_cast<std::uint32_t>(value.index());
            std::visit([&](const auto& held) { writeGroup(Group::Variant, index, held); }, value);
        } else if constexpr (InstanceOf<T, std::chrono::duration>) {
            writeGroup(Group::Duration, std::int64_t{T::period::num}, std::int64_t{T::period::den},
                       value.count());
        } else if constexpr (InstanceOf<T, std::chrono::time_point>) {
            writeGroup(Group::TimePoint, clockId<typename T::clock>, value.time_since_epoch());
        } else if constexpr (InstanceOf<T, std::complex>) {
            writeGroup(Group::Tuple, value.real(), value.imag());
        } else if constexpr (InstanceOf<T, std::atomic>) {
            write(value.load());
        } else if constexpr (isBitset<T>) {
            writeNumbers<bool>(value.size(),
                               [&, bit = std::size_t{0}]() mutable { return value[bit++]; });
        } else if constexpr (TravelsAsStruct<T, OutputArchive>) {
            writeStruct<T>([&](std::uint32_t version) { writeFields(value, version); });
        } else if constexpr (UserType<T, OutputArchive>) {
            write(archive::runHook(*this, value, 0));
        } else {
            explainRefusal<T, OutputArchive>();
        }
    }

    template <class T>
    void writeBare(const cereal::NameValuePair<T>& pair) {
        writer_.nameNext(pair.name);
        write(pair.value);
    }

    template <class T>
    void writeBare(const MayBeMissing<T>& field) {
        write(field.value);
    }

    template <class T>
    void writeBare(const cereal::SizeTag<T>& tag) {
        writer_.number(static_cast<std::uint64_t>(tag.size));
    }

    template <class T>
    void writeBare(const cereal::BinaryData<T>& data) {
        writer_.template numbers<std::uint8_t>(
            {static_cast<const std::byte*>(data.data), static_cast<std::size_t>(data.size)});
    }

    template <class Key, class Value>
    void writeBare(const cereal::MapItem<Key, Value>& item) {
        writeGroup(Group::Tuple, item.key, item.value);
    }

    template <class Base>
    void writeBare(const cereal::base_class<Base>& base) {
        writeBare(*base.base_ptr);
    }

    // Written at every mention, since an older reader may skip the first.
    template <class Base>
    void writeBare(const cereal::virtual_base_class<Base>& base) {
        writeBare(*base.base_ptr);
    }

    template <class T>
    void writeStruct(const auto& save) {
        stack_.checkForEncoding();
        const std::uint32_t version = versionOf<T, OutputArchive>();
        const auto start = writer_.beginStruct(version);
        const Scoped inStruct(isBetweenFields_, true);
        save(version);
        if (!isBetweenFields_) [[unlikely]] {
            failOnUnfinishedField();
        }
        writer_.endStruct(start);
    }

    template <class T>
    void writeFields(const T& object, std::uint32_t version) {
        if constexpr (hookOf<T, OutputArchive>.isMinimal()) {
            (*this)(archive::runHook(*this, object, version));
        } else {
            archive::runHook(*this, object, version);
        }
    }

    // Returns its offset.
    std::size_t writeGroup(Group group, auto&&... values) {
        const std::size_t offset = writer_.beginGroup(group, sizeof...(values));
        (write(values), ...);
        writer_.endGroup(group);
        return offset;
    }

    template <class T>
    void writeCollection(const T& elements) {
        using Element = ElementOf<T>;
        using std::begin, std::end; // valarray has its own
        auto next = begin(elements);
        std::size_t count = 0;
        if constexpr (requires { elements.size(); }) {
            count = elements.size();
        } else {
            count = static_cast<std::size_t>(std::distance(next, end(elements)));
        }
        if constexpr (!Number<Element, Format>) {
            constexpr Group group = Map<T> ? Group::Map : Group::List;
            writer_.beginGroup(group, count);
            for (const auto& element : elements) {
                write(element);
            }
            writer_.endGroup(group);
        } else if constexpr (EnumWithPrologueOrEpilogue<Element, OutputArchive>) {
            writeNumbers<Element>(count, [&] {
                const Element& element = *next++;
                Element written{};
                archive::betweenPrologueAndEpilogue(*this, element, [&] { written = element; });
                return written;
            });
        } else if constexpr (std::contiguous_iterator<decltype(next)>) {
            writer_.template numbers<WireNumber<Element>>(std::as_bytes(std::span(next, count)));
        } else {
            writeNumbers<Element>(count, [&]() -> Element { return *next++; });
        }
    }

    template <class Element>
    void writeNumbers(std::size_t count, auto next) {
        ByteBuffer run;
        run.reserve(count * sizeof(Element));
        for (std::size_t i = 0; i < count; ++i) {
            detail::store<Element>(run.extend(sizeof(Element)), next());
        }
        writer_.template numbers<WireNumber<Element>>(run.bytes());
    }

    template <class T>
    void writeOptional(const T& maybe) {
        if (!maybe) {
            writeGroup(Group::Optional);
        } else if constexpr (InstanceOf<T, std::shared_ptr>) {
            writeShared(maybe);
        } else {
            writeGroup(Group::Optional, *maybe);
        }
    }

    void writeShared(const auto& pointer) {
        auto& entry = shared_.get().find(pointer);
        if (entry.isFinished) {
            writeGroup(Group::BackReference, std::uint64_t{entry.offset});
        } else {
            entry.offset = writeGroup(Group::Optional, *pointer);
            entry.isFinished = true;
        }
    }

    typename Format::Writer writer_;
    StackGauge stack_;
    bool isBetweenFields_ = false; // in a struct, with every field so far written to its end
    OnDemand<WrittenObjects> shared_;
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/archive_serializer.hpp
// ArchiveSerializer: encode and decode for a format, through a fresh archive per message.

namespace missive::detail::archive {

template <class Format>
struct ArchiveSerializer {
    using OutputArchive = archive::OutputArchive<Format>;
    using InputArchive = archive::InputArchive<Format>;

    // If it throws, part of the value may have been appended.
    template <Archivable<OutputArchive> T>
    static void encode(const T& value, ByteBuffer& out) {
        OutputArchive(out).writeMessage(value);
    }

    // If it throws, the target is valid but may be partly filled.
    template <Archivable<InputArchive> T>
    static void decode(Bytes in, T& target, const DecodeLimits& limits) {
        InputArchive(in, limits).readMessage(target);
    }
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/binary_format.hpp
// The binary format of docs/payload-format.md: each value is a one-byte mark, then its bytes.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace missive::detail::archive {

// The high half of a mark says what follows; the low half, which number or group it is.
enum class Mark : std::uint8_t {
    Number = 0x10,
    Run = 0x20,
    Group = 0x30,
    Struct = 0x40,
    VersionedStruct = 0x41,
};

constexpr Mark operator+(Mark family, unsigned member) noexcept {
    return Mark{static_cast<std::uint8_t>(static_cast<unsigned>(family) + member)};
}

constexpr Mark markOf(Group group) noexcept {
    return Mark::Group + static_cast<unsigned>(group);
}

inline constexpr auto numberNames =
    std::to_array<std::string_view>({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
                                     "uint64", "float32", "float64", "bool", "char"});

template <class T>
consteval unsigned numberCode() {
    const auto width = static_cast<unsigned>(std::countr_zero(sizeof(T)));
    if (std::is_same_v<T, bool> || std::is_same_v<T, char>) {
        return std::is_same_v<T, bool> ? 10 : 11;
    }
    if (std::is_floating_point_v<T>) {
        return 6 + width;
    }
    return (std::is_signed_v<T> ? 0 : 4) + width;
}

inline std::string describe(Mark mark) {
    const unsigned member = static_cast<unsigned>(mark) & 0xfU;
    if (mark == Mark::Run + numberCode<char>()) {
        return "string";
    }
    if (member < numberNames.size() &&
        (mark == Mark::Number + member || mark == Mark::Run + member)) {
        return join({mark == Mark::Run + member ? "list of " : "", numberNames[member]});
    }
    if (member < groupNames.size() && mark == Mark::Group + member) {
        return std::string(groupNames[member]);
    }
    if (mark == Mark::Struct || mark == Mark::VersionedStruct) {
        return "struct";
    }
    return join({"the unknown mark ", static_cast<unsigned>(mark)});
}

using Length = std::uint32_t;

class BinaryWriter {
public:
    explicit BinaryWriter(ByteBuffer& out) noexcept : out_(out), start_(out.size()) {}

    static void nameNext(const char*) noexcept {}

    template <class T>
    void number(T value) {
        put(Mark::Number + numberCode<T>(), value);
    }

    template <class T>
    void numbers(Bytes run) {
        std::byte* const to =
            put(Mark::Run + numberCode<T>(), lengthOf(run.size() / sizeof(T)), run.size());
        if (!run.empty()) {
            std::memcpy(to, run.data(), run.size());
        }
    }

    // Returns an offset, since the buffer may move before the length is known.
    std::size_t beginStruct(std::uint32_t version) {
        const std::size_t start = out_.size() + 1 + sizeof(Length);
        if (version == 0) {
            put(Mark::Struct, Length{0});
        } else {
            detail::store(put(Mark::VersionedStruct, Length{0}, sizeof version), version);
        }
        return start;
    }

    void endStruct(std::size_t start) {
        detail::store(out_.data() + start - sizeof(Length), lengthOf(out_.size() - start));
    }

    std::size_t beginGroup(Group group, std::size_t count) {
        const std::size_t offset = out_.size() - start_;
        put(markOf(group), lengthOf(count));
        return offset;
    }
    static void endGroup(Group) noexcept {}

private:
    static Length lengthOf(std::size_t size) {
        if (size > std::numeric_limits<Length>::max()) [[unlikely]] {
            failOnLength();
        }
        return static_cast<Length>(size);
    }

    [[noreturn, gnu::noinline, gnu::cold]] static void failOnLength() {
        fail({"a struct or container is longer than the 4294967295 that the format can hold"});
    }

    // Returns room for `extra` more bytes.
    template <class T>
    std::byte* put(Mark mark, T value, std::size_t extra = 0) {
        std::byte* const to = out_.extend(1 + sizeof value + extra);
        detail::store(to, mark);
        detail::store(to + 1, value);
        return to + 1 + sizeof value;
    }

    ByteBuffer& out_;
    std::size_t start_;
};

class BinaryReader {
public:
    BinaryReader(Bytes in, const DecodeLimits&) noexcept
        : start_(in.data()), next_(start_), end_(start_ + in.size()) {}

    bool atEnd() const noexcept { return next_ == end_; }
    std::size_t bytesLeft() const noexcept { return static_cast<std::size_t>(end_ - next_); }
    std::size_t offset() const noexcept { return static_cast<std::size_t>(next_ - start_); }

    bool nextIs(Group group) const noexcept { return nextIs(markOf(group)); }

    void skipTo(std::size_t later) {
        if (later - offset() > bytesLeft()) {
            failOnLength(later - offset());
        }
        next_ = start_ + later;
    }

    // Both offsets must have been passed, and be in order.
    Bookmark<const std::byte*> goBack(std::size_t from, std::size_t to) noexcept {
        return {std::exchange(next_, start_ + from), std::exchange(end_, start_ + to)};
    }
    void resume(const Bookmark<const std::byte*>& bookmark) noexcept {
        next_ = bookmark.next;
        end_ = bookmark.end;
    }

    template <class T>
    T number() {
        const std::byte* const from = takeMarked(Mark::Number + numberCode<T>(), sizeof(T));
        if constexpr (std::is_same_v<T, bool>) {
            checkBools({from, 1});
        }
        return detail::load<T>(from);
    }

    template <class T>
    Bytes numbers() {
        const std::size_t size = takeLength(Mark::Run + numberCode<T>(), sizeof(T)) * sizeof(T);
        const Bytes run(std::exchange(next_, next_ + size), size);
        if constexpr (std::is_same_v<T, bool>) {
            checkBools(run);
        }
        return run;
    }

    OpenStruct<const std::byte*> beginStruct() {
        const bool isVersioned = nextIs(Mark::VersionedStruct);
        const std::size_t length =
            takeLength(isVersioned ? Mark::VersionedStruct : Mark::Struct, 1);
        OpenStruct<const std::byte*> open{.end = next_ + length, .outerEnd = end_};
        end_ = open.end;
        if (isVersioned) {
            if (length < sizeof open.version) {
                failOnLength(sizeof open.version);
            }
            open.version = detail::load<std::uint32_t>(next_);
            next_ += sizeof open.version;
        }
        return open;
    }

    void endStruct(const OpenStruct<const std::byte*>& open) noexcept {
        resume({open.end, open.outerEnd});
    }

    std::size_t beginGroup(Group group) {
        constexpr std::size_t smallestValue = 2;
        return takeLength(markOf(group), smallestValue);
    }

private:
    bool nextIs(Mark mark) const noexcept { return !atEnd() && detail::load<Mark>(next_) == mark; }

    const std::byte* takeMarked(Mark mark, std::size_t size) {
        if (bytesLeft() <= size || detail::load<Mark>(next_) != mark) [[unlikely]] {
            failOnMark(mark);
        }
        return std::exchange(next_, next_ + 1 + size) + 1;
    }

    // A count of things that take at least `bytesEach`, and can all be there.
    std::size_t takeLength(Mark mark, std::size_t bytesEach) {
        const std::uint64_t count = detail::load<Length>(takeMarked(mark, sizeof(Length)));
        if (count * bytesEach > bytesLeft()) [[unlikely]] {
            failOnLength(count * bytesEach);
        }
        return static_cast<std::size_t>(count);
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnMark(Mark expected) const {
        const bool isCutOff = atEnd() || nextIs(expected);
        fail({"expected ", describe(expected), " at byte ", offset(), " but found ",
              isCutOff ? "too few bytes" : describe(detail::load<Mark>(next_))});
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnLength(std::uint64_t needed) const {
        fail({"a value needs ", needed, " bytes at byte ", offset(), " but only ", bytesLeft(),
              " are left"});
    }

    const std::byte* start_;
    const std::byte* next_;
    const std::byte* end_; // of the innermost struct
};

} // namespace missive::detail::archive

// ---- missive/serializer/cereal_serializer.hpp
// CerealSerializer: the default serializer. It takes plain aggregates apart by itself, and other
// types describe themselves with ordinary cereal functions.
//
// Promises: fields appended to a struct are skipped by old readers and keep their defaults in new
// ones. A field of another shape throws and is never misread. No input crashes the decoder, hangs
// it, or makes it allocate more than DecodeLimits allows.
// Not promised: anything about a count that a user's own function reads as a plain number.
// docs/messages.md lists the types that travel, and docs/payload-format.md their bytes.

#include <string_view>

namespace missive {

struct CerealSerializer;

namespace detail::archive {

struct BinaryFormat {
    using Serializer = CerealSerializer;
    using Writer = BinaryWriter;
    using Reader = BinaryReader;
    static constexpr bool isText = false;
};

} // namespace detail::archive

struct CerealSerializer : detail::archive::ArchiveSerializer<detail::archive::BinaryFormat> {
    static constexpr std::string_view name = "cereal";
};

} // namespace missive

// ---- missive/transport/tcp_options.hpp
// TcpOptions, and the seams through which TCP is reached; see src.hpp.

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace missive {

// Gives the IP addresses of a host name, as text, best first. It may block and throw. It is called
// on several threads at once, and a call may outlive the env: capture by value.
using HostResolver = std::function<std::vector<std::string>(const std::string& host)>;

struct TcpOptions {
    // Never asked about an IP literal or "localhost". Default: systemResolver.
    HostResolver resolver{};
    // How long one of a host's addresses may stay silent while others remain to be tried.
    Duration addressTimeout = std::chrono::seconds(3);
};

namespace detail {

template <class = void>
std::vector<std::string> askSystemResolver(const std::string& host);
template <class = void>
std::shared_ptr<AbstractTransport> makeTcpTransport(TcpOptions options);

} // namespace detail

// Asks the operating system.
inline std::vector<std::string> systemResolver(const std::string& host) {
    return detail::askSystemResolver(host);
}

} // namespace missive

// ---- missive/transport/tcp_transport.hpp
// TcpTransport: plain TCP over IPv4 and IPv6, the default transport.
//
// It neither authenticates nor encrypts, so it listens beyond loopback only under allowInsecure.
// Host names are resolved afresh at each dial. Copies share only their lookup threads.

#include <memory>
#include <utility>

namespace missive {

class TcpTransport {
public:
    TcpTransport() : TcpTransport(TcpOptions{}) {}
    explicit TcpTransport(TcpOptions options)
        : transport_(detail::makeTcpTransport(std::move(options))) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& config) const {
        return transport_->listen(executor, address, config);
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return transport_->dial(executor, address);
    }

private:
    std::shared_ptr<detail::AbstractTransport> transport_;
};

static_assert(Transport<TcpTransport>);

} // namespace missive

// ---- missive/missive.hpp
// missive: typed actor-style messaging, within a process and between machines.
//
// This header gives the default env. <missive/endpoint.hpp> alone is enough to define endpoints.

namespace missive {

using RpcEnv = BasicRpcEnv<CerealSerializer, TcpTransport>;

} // namespace missive

// ---- missive/asio.hpp
// For applications built on Asio: runOn(executor), asyncAsk() and asyncWait().

// ---- missive/detail/env/settings.hpp
// Checks an env's settings, and binds its port.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <string>
#include <utility>

namespace missive::detail {

inline constexpr int highestPort = std::numeric_limits<std::uint16_t>::max();

inline void require(bool holds, std::initializer_list<Phrase> complaint) {
    if (!holds) {
        throw RpcError(Errc::InvalidConfig, join(complaint));
    }
}

inline std::string settingAsHost(const char* setting, const std::string& host) {
    try {
        return normalizeHost(host);
    } catch (const RpcError& error) {
        throw RpcError(Errc::InvalidConfig, join({setting, ": ", error.what()}));
    }
}

// Throws InvalidConfig, naming the setting. Hosts come back normalised.
inline RpcEnvConfig checked(RpcEnvConfig config) {
    for (const auto& [setting, value] : std::initializer_list<std::pair<const char*, Duration>>{
             {"askTimeout", config.askTimeout},
             {"lookupTimeout", config.lookupTimeout},
             {"heartbeatInterval", config.heartbeatInterval},
             {"heartbeatTimeout", config.heartbeatTimeout},
             {"connectTimeout", config.connectTimeout}}) {
        require(value > Duration(), {setting, " must be positive, not ", value});
    }
    for (const auto& [setting, value] : std::initializer_list<std::pair<const char*, Duration>>{
             {"sendTimeout", config.sendTimeout},
             {"shutdownTimeout", config.shutdownTimeout},
             {"maxReconnectDelay", config.maxReconnectDelay}}) {
        require(value >= Duration(), {setting, " must not be negative, as ", value, " is"});
    }
    for (const auto& [setting, value] : std::initializer_list<std::pair<const char*, std::size_t>>{
             {"threads", config.threads},
             {"maxThreads", config.maxThreads},
             {"mailboxCapacity", config.mailboxCapacity},
             {"mailboxBytes", config.mailboxBytes},
             {"maxMessageBytes", config.maxMessageBytes},
             {"maxNesting", config.maxNesting},
             {"maxDecodeExpansion", config.maxDecodeExpansion},
             {"maxConnections", config.maxConnections},
             {"maxHandshakes", config.maxHandshakes},
             {"maxChannels", config.maxChannels}}) {
        require(value > 0, {setting, " must be at least 1"});
    }
    constexpr std::size_t largestMessage = std::size_t{2} << 30U;
    require(config.maxMessageBytes <= largestMessage,
            {"maxMessageBytes must be at most ", largestMessage, ", not ", config.maxMessageBytes});
    // A sender that waits at the capacity must never meet the hard limit first.
    config.maxBacklogMessages = std::max(config.maxBacklogMessages, config.mailboxCapacity);
    config.maxBacklogBytes = std::max(config.maxBacklogBytes, config.mailboxBytes);

    if (config.port) {
        require(*config.port >= 0 && *config.port <= highestPort,
                {"port must be from 0 to ", highestPort, ", not ", *config.port});
        require(config.portMaxRetries >= 0, {"portMaxRetries must not be negative"});
        config.bindAddress = settingAsHost("bindAddress", config.bindAddress);
        config.advertiseAddress = config.advertiseAddress.empty()
                                      ? config.bindAddress
                                      : settingAsHost("advertiseAddress", config.advertiseAddress);
    }
    return config;
}

using Listen = std::function<std::unique_ptr<Listener>(const RpcAddress&)>;

// Tries the following ports too, wrapping to the first that needs no privilege.
inline std::unique_ptr<Listener> bindPort(const RpcEnvConfig& config, const Listen& listen) {
    constexpr int firstOrdinaryPort = 1024;
    int port = config.port.value();
    for (int retries = 0;; ++retries) {
        try {
            auto listener = listen({config.bindAddress, static_cast<std::uint16_t>(port)});
            // Checked second, since the transport's objection to a wildcard matters more.
            require(!isWildcardHost(config.advertiseAddress),
                    {"peers cannot dial ", config.advertiseAddress,
                     "; set advertiseAddress to a host name or address of this machine"});
            return listener;
        } catch (const RpcError& error) {
            if (error.code() != Errc::BindFailed) {
                throw;
            }
            if (retries == config.portMaxRetries || port == 0) {
                throw RpcError(Errc::BindFailed,
                               join({"\"", printable(config.name), "\" cannot start after ",
                                     retries, " retries (portMaxRetries): ", error.what()}));
            }
        }
        port = port == highestPort ? firstOrdinaryPort : port + 1;
    }
}

} // namespace missive::detail

// ---- missive/testing/seeds.hpp
// Seeds: which ones a test runs, and the numbers that follow from one.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <vector>

namespace missive {

namespace detail::sim {

// SplitMix64. The standard distributions would give each standard library a different run.
class Random {
public:
    explicit Random(std::uint64_t seed) noexcept : state_(seed) {}

    std::uint64_t next() noexcept {
        std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
        bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
        return bits ^ (bits >> 31U);
    }
    std::uint64_t below(std::uint64_t limit) noexcept { return limit > 1 ? next() % limit : 0; }
    bool oneIn(std::uint64_t count) noexcept { return below(count) == 0; }

private:
    std::uint64_t state_;
};

inline std::optional<std::uint64_t> numberInEnvironment(const char* variable) {
    const char* const text = std::getenv(variable);
    if (text == nullptr || *text == '\0') {
        return std::nullopt;
    }
    if (const auto number = parseNumber<std::uint64_t>(text)) {
        return number;
    }
    throw RpcError(Errc::InvalidConfig,
                   join({variable, " must be a whole number, not \"", printable(text), "\""}));
}

inline std::optional<std::uint64_t> chosenSeed() {
    return numberInEnvironment("MISSIVE_SEED");
}

} // namespace detail::sim

// The seeds from 1 to `count`. MISSIVE_SEED picks one instead; MISSIVE_SEEDS sets the count.
inline std::vector<std::uint64_t> simSeeds(std::size_t count) {
    const auto chosen = detail::sim::chosenSeed();
    std::vector<std::uint64_t> seeds(
        detail::sim::numberInEnvironment("MISSIVE_SEEDS").value_or(chosen ? 1 : count));
    std::iota(seeds.begin(), seeds.end(), chosen.value_or(1));
    return seeds;
}

} // namespace missive

// ---- missive/testing/thread_handoff.hpp
// ThreadHandoff: lets handlers block in a simulation that does one thing at a time.
//
// A blocked handler needs its stack. Stepping on top of it would bury it under the next handler
// that blocks, which may be waiting for this very one. So a helper thread steps meanwhile.
// Only one thread, the holder, ever runs. A test whose handlers never block has one thread.

#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace missive::detail::sim {

class ThreadHandoff {
public:
    using Holder = std::thread::id;

    explicit ThreadHandoff(std::function<void()> step) : step_(std::move(step)) {}

    // Inside a step: lets others go on, until one of them names this thread to resume().
    void park() {
        std::unique_lock guard(mutex_);
        holder_ = std::exchange(idle_, nobody());
        if (holder_ == nobody()) {
            std::erase_if(helpers_, [](const std::future<void>& helper) {
                return helper.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
            });
            helpers_.push_back(std::async(std::launch::async, [this] { help(); }));
        }
        awaitTurn(guard);
    }

    // Inside a step: the parked thread goes on when this step is over.
    void resume(Holder parked) noexcept { next_ = parked; }

    // For the test's thread, after each of its steps.
    void passIfDue() {
        if (next_ != nobody()) {
            std::unique_lock guard(mutex_);
            idle_ = std::this_thread::get_id();
            holder_ = std::exchange(next_, nobody());
            awaitTurn(guard);
        }
    }

private:
    static Holder nobody() noexcept { return {}; }

    void awaitTurn(std::unique_lock<std::mutex>& guard) {
        passed_.notify_all();
        passed_.wait(guard, [this] { return holder_ == std::this_thread::get_id(); });
    }

    void help() noexcept {
        std::unique_lock guard(mutex_); // free once the thread that started this one is waiting
        holder_ = std::this_thread::get_id();
        guard.unlock();
        while (next_ == nobody() && idle_ == nobody()) {
            step_();
        }
        guard.lock();
        holder_ = std::exchange(next_ != nobody() ? next_ : idle_, nobody());
        passed_.notify_all();
    }

    std::function<void()> step_;
    std::mutex mutex_; // guards holder_; being the holder guards the whole simulation
    std::condition_variable passed_;
    Holder holder_;
    Holder next_;
    Holder idle_; // the test's thread, if it waits between two steps
    std::vector<std::future<void>> helpers_;
};

} // namespace missive::detail::sim

// ---- missive/testing/scheduler.hpp
// Scheduler: the simulation's clock, and the choice of what happens next.
//
// A task is a piece of a process's work; the seed picks among those that are ready. An event
// happens at a set time, outside any process, and runs no user code. When no task is ready, the
// clock jumps to the next event.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace missive::detail::sim {

using Work = std::function<void()>;

// The tasks of one process.
struct Lane {
    bool isPaused = false;
    std::size_t unfinished = 0;
    std::vector<Work> setAside; // while it is paused
};

class Scheduler {
public:
    using EventId = std::pair<TimePoint, std::uint64_t>;
    enum class Kind : std::uint8_t { Timer, Traffic };

    Scheduler(std::uint64_t seed, Duration patience) : random(seed), patience_(patience) {}

    TimePoint now() const noexcept { return now_; }
    std::uint64_t tasksRun() const noexcept { return tasksRun_; }
    const Lane* currentLane() const noexcept { return current_ ? current_->lane.get() : nullptr; }
    bool isInTask() const noexcept { return current_ != nullptr; }
    bool isQuiet() const noexcept { return ready_.empty() && traffic_ == 0; }

    void post(std::shared_ptr<Lane> lane, Work work) {
        ++lane->unfinished;
        ready_.push_back({std::move(lane), std::move(work)});
    }

    void resume(const std::shared_ptr<Lane>& lane) {
        lane->isPaused = false;
        for (Work& work : std::exchange(lane->setAside, {})) {
            ready_.push_back({lane, std::move(work)});
        }
    }

    EventId at(TimePoint time, Kind kind, Work work) {
        traffic_ += kind == Kind::Traffic ? 1 : 0;
        return events_.emplace(EventId(time, ++serials_), Event{kind, std::move(work)})
            .first->first;
    }
    void cancelTimer(const EventId& id) noexcept { events_.erase(id); }

    // Returns false if there is nothing to do until after `limit`.
    bool step(TimePoint limit = never) {
        if (isInTask()) {
            throw RpcError(Errc::WouldDeadlock, "only the test may run the simulation, not a "
                                                "handler, callback or hook inside it");
        }
        const bool hasStepped = takeStep(limit);
        handoff_.passIfDue();
        return hasStepped;
    }

    void advanceTo(TimePoint time) {
        while (now_ <= time && step(time)) {
        }
        now_ = std::max(now_, time);
    }

    // Runs the simulation until the promise is settled. Returns false if patience ended the wait.
    bool await(Promise& promise) {
        bool wasPatient = true;
        const EventId deadline = at(saturatingAdd(now_, patience_), Kind::Timer, [&] {
            wasPatient = promise.isSettled();
            promise.giveUp({Errc::WouldDeadlock, join({"nothing in the simulation ended the wait "
                                                       "within ",
                                                       patience_, " (patience)"})});
        });
        if (isInTask()) {
            parkUntil(promise);
        }
        while (!promise.isSettled() && step()) {
        }
        cancelTimer(deadline);
        return wasPatient;
    }

    // What is queued may hold the last handles on processes, which hold this scheduler.
    void clear() noexcept {
        const auto events = std::exchange(events_, {});
        const auto tasks = std::exchange(ready_, {});
    }

    Random random;

private:
    struct Task {
        std::shared_ptr<Lane> lane;
        Work work;
    };
    struct Event {
        Kind kind;
        Work work;
    };

    static constexpr TimePoint never = TimePoint::max();
    // Work takes time, or endpoints that keep each other busy would stop the clock.
    static constexpr Duration taskLength = std::chrono::microseconds(1);

    bool takeStep(TimePoint limit) {
        const TimePoint horizon = ready_.empty() ? std::max(limit, now_) : now_;
        if (!events_.empty() && events_.begin()->first.first <= horizon) {
            const auto event = events_.extract(events_.begin());
            now_ = std::max(now_, event.key().first);
            traffic_ -= event.mapped().kind == Kind::Traffic ? 1 : 0;
            event.mapped().work();
            return true;
        }
        if (ready_.empty()) {
            return false;
        }
        std::swap(ready_[random.below(ready_.size())], ready_.back());
        Task task = std::move(ready_.back());
        ready_.pop_back();
        run(task);
        return true;
    }

    void run(Task& task) {
        if (task.lane->isPaused) {
            task.lane->setAside.push_back(std::move(task.work));
            return;
        }
        ++tasksRun_;
        now_ += taskLength;
        const Scoped<const Task*> running(current_, &task);
        std::exchange(task.work, {})();
        --task.lane->unfinished;
    }

    void parkUntil(Promise& promise) {
        promise.whenSettled([this, lane = current_->lane,
                             thread = std::this_thread::get_id()](Promise& /*settled*/) {
            post(lane, [this, thread] { handoff_.resume(thread); });
        });
        const Scoped<const Task*> parked(current_, nullptr);
        handoff_.park();
    }

    Duration patience_;
    TimePoint now_;
    std::vector<Task> ready_;
    const Task* current_ = nullptr;
    std::uint64_t tasksRun_ = 0;
    std::map<EventId, Event> events_;
    std::uint64_t serials_ = 0;
    std::size_t traffic_ = 0; // how many of the events are
    ThreadHandoff handoff_{[this] { takeStep(never); }};
};

} // namespace missive::detail::sim

// ---- missive/testing/link.hpp
// Link: the way between two simulated hosts, with its latency, bandwidth and partition.
//
// Nothing crosses a partition. What it stopped arrives once it heals, as TCP would resend it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ratio>
#include <utility>
#include <vector>

namespace missive::detail::sim {

// One direction of it.
class Link {
public:
    Link(Scheduler& scheduler, Duration delay) : latency(delay), scheduler_(scheduler) {}

    // Calls `arrive` no earlier than `notBefore`, and returns when that is due.
    TimePoint carry(std::size_t size, TimePoint notBefore, Work arrive) {
        freeAt_ = std::max(freeAt_, scheduler_.now());
        if (bytesPerSecond > 0) {
            freeAt_ += Duration(size * std::nano::den / bytesPerSecond);
        }
        const Duration jitter(scheduler_.random.below(static_cast<std::uint64_t>(latency.count())));
        const TimePoint due = std::max(notBefore, freeAt_ + latency + jitter / 2);
        scheduler_.at(due, Scheduler::Kind::Traffic, [this, arrive = std::move(arrive)] {
            isCut_ ? stopped_.push_back(arrive) : arrive();
        });
        return due;
    }

    void cut() noexcept { isCut_ = true; }
    void heal() {
        isCut_ = false;
        for (const Work& arrive : std::exchange(stopped_, {})) {
            arrive();
        }
    }

    Duration latency;
    std::uint64_t bytesPerSecond = 0; // no limit

private:
    Scheduler& scheduler_;
    TimePoint freeAt_;
    bool isCut_ = false;
    std::vector<Work> stopped_;
};

} // namespace missive::detail::sim

// ---- missive/testing/world.hpp
// SimOptions, and the simulated network and its processes as Simulator and SimNode see them.
//
// They are abstract, and made by a seam, so that they can be compiled apart; see src.hpp.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace missive {

struct SimOptions {
    std::uint64_t seed = detail::sim::chosenSeed().value_or(1);
    Duration latency = std::chrono::microseconds(100); // one way; the seed adds up to half
    std::size_t socketBytes = std::size_t{256} << 10U; // unread or under way, per direction
    Duration patience = std::chrono::hours(1);         // a wait this long is taken for a deadlock
    bool keepsDiagram = false;

    // Gets each exception of a handler, hook, timer or callback that no onError has taken, with a
    // line that says whose it was. Record the test's failure in it.
    std::function<void(const std::string& line, const std::exception_ptr& error)> onUncaught{};
};

namespace detail::sim {

// One life of a node, from its start to its crash or its end.
class Life : public AbstractTransport {
public:
    virtual const std::string& host() const noexcept = 0;
    virtual const std::string& name() const noexcept = 0;
    virtual Platform platform() = 0;

    // The env that runs on it, for as long as that is whole.
    virtual void attach(Engine& engine) = 0;
    virtual void detach() noexcept = 0;

    virtual void pause() = 0;
    virtual void resume() = 0;
    virtual void stopReading() noexcept = 0;
    virtual void resumeReading() = 0;
    virtual void crash(Engine& engine) = 0;

    // Its connections with that host fail, on this side alone.
    virtual void resetConnections(const std::string& farHost) = 0;
};

class World {
public:
    World() = default;
    World(const World&) = delete;
    World& operator=(const World&) = delete;
    virtual ~World() = default;

    virtual std::shared_ptr<Life> startLife(const std::string& host, const std::string& name) = 0;

    // The links between two hosts, one way.
    virtual Link& link(const std::string& from, const std::string& to) = 0;
    virtual void alias(const std::string& name, const std::string& host) = 0;

    // Adds to the diagram, if one is kept.
    virtual void note(const std::string& first, const std::string& last, std::string_view what) = 0;
    virtual std::string diagram() const = 0;
};

template <class = void>
std::unique_ptr<World> makeWorld(const std::shared_ptr<Scheduler>& scheduler,
                                 const SimOptions& options);

// Being the env's source of a platform too, it puts the whole env inside the simulation.
struct SimTransport {
    std::shared_ptr<Life> life;

    Platform makePlatform(const RpcEnvConfig& /*config*/) const { return life->platform(); }

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& config) const {
        return life->listen(executor, address, config);
    }
    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return life->dial(executor, address);
    }
};

} // namespace detail::sim
} // namespace missive

// ---- missive/testing/simulator.hpp
// Simulator: a virtual clock and a faulty network, for the SimNodes of one test.
//
// Promises: the same seed and the same test give the same run. Nothing happens between the calls
// that run the simulation, which are those here and any wait, such as askSync() or get().
// Threads: the test's own. Ownership: it must outlive its nodes.

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace missive {

class Simulator;

namespace detail::sim {

// What the simulator needs to know of a node.
class Node {
public:
    const std::string& host() const noexcept { return life_->host(); }
    const std::string& name() const noexcept { return life_->name(); }

protected:
    friend Simulator;
    std::shared_ptr<Life> life_;
};

} // namespace detail::sim

template <class S>
class BasicSimNode;

class Simulator {
    using Node = detail::sim::Node;

public:
    explicit Simulator(const SimOptions& options = {})
        : options_(options),
          scheduler_(std::make_shared<detail::sim::Scheduler>(options.seed, options.patience)),
          world_(detail::sim::makeWorld(scheduler_, options)) {
        detail::require(options.socketBytes > 0, {"socketBytes must be at least 1"});
        checkLatency(options.latency);
    }
    Simulator(const Simulator&) = delete;
    Simulator& operator=(const Simulator&) = delete;

    // An exception that ends the test leaves the seed on stderr.
    ~Simulator() {
        if (std::uncaught_exceptions() > exceptionsAtStart_) {
            static_cast<void>(std::fprintf(stderr, "missive: %s\n", toString().c_str()));
        }
        scheduler_->clear();
    }

    // Running.

    // Does one thing, moving the clock if need be. Returns false if nothing will ever happen.
    bool step() { return scheduler_->step(); }

    void advance(Duration length) { scheduler_->advanceTo(timeIn(length)); }

    // Returns whether the condition came to hold before `limit` had passed.
    template <std::predicate Condition>
    [[nodiscard]] bool runUntil(const Condition& condition, Duration limit) {
        const TimePoint end = timeIn(limit);
        while (!condition()) {
            if (scheduler_->now() > end || !scheduler_->step(end)) {
                scheduler_->advanceTo(end);
                return condition();
            }
        }
        return true;
    }

    // Throws Timeout if the condition does not come to hold within `patience`.
    template <std::predicate Condition>
    void runUntil(const Condition& condition) {
        if (!runUntil(condition, options_.patience)) {
            throw RpcError(Errc::Timeout,
                           detail::join({"what the simulation was run for did not happen within ",
                                         options_.patience, " (patience)"}));
        }
    }

    // Until no work is ready and no bytes are under way. It does not wait for timers.
    void runUntilQuiet() {
        runUntil([this] { return scheduler_->isQuiet(); });
    }

    // For a fault that must strike while the test is waiting. The action must not throw.
    void after(Duration delay, std::function<void()> action) {
        scheduler_->at(timeIn(delay), detail::sim::Scheduler::Kind::Timer,
                       [this, action = std::move(action)] {
                           scheduler_->post(std::make_shared<detail::sim::Lane>(), action);
                       });
    }

    // The network between the hosts of two nodes, both ways.

    // Nothing gets through and nobody is told: connections fall silent, and dials hang.
    void partition(const Node& a, const Node& b) {
        note(a, b, "partition");
        forBothLinks(a, b, [](auto& link) { link.cut(); });
    }
    void heal(const Node& a, const Node& b) {
        note(a, b, "heal");
        forBothLinks(a, b, [](auto& link) { link.heal(); });
    }

    void setLatency(const Node& a, const Node& b, Duration latency) {
        checkLatency(latency);
        forBothLinks(a, b, [&](auto& link) { link.latency = latency; });
    }

    // Zero lifts the limit.
    void setBandwidth(const Node& a, const Node& b, std::uint64_t bytesPerSecond) {
        forBothLinks(a, b, [&](auto& link) { link.bytesPerSecond = bytesPerSecond; });
    }

    // Both nodes see their connections reset, and what was under way is lost.
    void breakConnections(const Node& a, const Node& b) {
        note(a, b, "reset");
        reset(a, b);
        reset(b, a);
    }

    // Only `side` sees it. The other keeps a connection that leads nowhere.
    void breakOneSide(const Node& side, const Node& other) {
        note(side, side, "reset");
        reset(side, other);
    }

    // Makes a host name lead to the node's host, from the next dial on.
    void alias(std::string_view name, const Node& node) {
        world_->alias(detail::normalizeHost(name), node.host());
    }

    // Looking on.

    Duration now() const noexcept { return scheduler_->now().time_since_epoch(); }
    std::uint64_t seed() const noexcept { return options_.seed; }

    // How many pieces of work the nodes have done.
    std::uint64_t workDone() const noexcept { return scheduler_->tasksRun(); }

    // A number below `limit` that follows from the seed, for the test's own choices.
    std::uint64_t random(std::uint64_t limit) noexcept { return scheduler_->random.below(limit); }

    // What has passed between the nodes so far, as Mermaid text.
    std::string diagram() const {
        detail::require(options_.keepsDiagram, {"a diagram needs keepsDiagram in SimOptions"});
        return world_->diagram();
    }

    std::string toString() const {
        return "replay this run with MISSIVE_SEED=" + std::to_string(seed());
    }
    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const Simulator& simulator) {
        return out << simulator.toString();
    }

private:
    template <class S>
    friend class BasicSimNode;

    static void checkLatency(Duration latency) {
        detail::require(latency >= Duration() && latency <= std::chrono::hours(24),
                        {"a latency must be from zero to a day, not ", latency});
    }

    TimePoint timeIn(Duration delay) const noexcept {
        return detail::saturatingAdd(scheduler_->now(), delay);
    }

    template <class F>
    void forBothLinks(const Node& a, const Node& b, const F& change) {
        change(world_->link(a.host(), b.host()));
        change(world_->link(b.host(), a.host()));
    }

    static void reset(const Node& side, const Node& other) {
        side.life_->resetConnections(other.host());
    }

    void note(const Node& first, const Node& last, std::string_view what) {
        world_->note(first.name(), last.name(), what);
    }

    SimOptions options_;
    std::shared_ptr<detail::sim::Scheduler> scheduler_; // refs that outlive the test read its clock
    std::unique_ptr<detail::sim::World> world_;
    int exceptionsAtStart_ = std::uncaught_exceptions();
};

} // namespace missive

// ---- missive/testing/sim_node.hpp
// SimNode: a simulated process with an env in it, which can be paused, crashed and restarted.
//
// `node->` is the env. Nodes with the same host name share a machine: its loopback address, its
// ports and its links. The destructor shuts the env down, and runs the simulation until it has.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace missive {

template <Serializer S>
using BasicSimEnv = BasicRpcEnv<S, detail::sim::SimTransport>;

template <class S>
class BasicSimNode : public detail::sim::Node {
public:
    using Env = BasicSimEnv<S>;

    // The env's name and advertised address default to the host. `boot` runs at every start.
    BasicSimNode(Simulator& simulator, std::string_view host, RpcEnvConfig config = {},
                 std::function<void(Env&)> boot = {})
        : simulator_(simulator), config_(std::move(config)), boot_(std::move(boot)) {
        const std::string machine = detail::normalizeHost(host);
        if (config_.name == RpcEnvConfig{.threads = 1}.name) {
            config_.name = machine;
        }
        if (config_.advertiseAddress.empty()) {
            config_.advertiseAddress = machine;
        }
        start(machine);
    }
    BasicSimNode(const BasicSimNode&) = delete;
    BasicSimNode& operator=(const BasicSimNode&) = delete;
    ~BasicSimNode() { life_->resume(); }

    // These throw EnvStopped between a crash and the restart.
    Env& operator*() const {
        if (!env_) {
            throw RpcError(Errc::EnvStopped,
                           detail::join({"\"", detail::printable(name()), "\" has crashed"}));
        }
        return *env_;
    }
    Env* operator->() const { return &**this; }

    bool isRunning() const noexcept { return env_ && !env_->isTerminated(); }

    // As by SIGSTOP and SIGCONT: nothing runs, while the clock goes on and the sockets fill.
    void pause() {
        simulator_.note(*this, *this, "pause");
        life_->pause();
    }
    void resume() {
        simulator_.note(*this, *this, "resume");
        life_->resume();
    }

    // The env goes on working and writing, but nothing that is sent to it gets in.
    void stopReading() noexcept { life_->stopReading(); }
    void resumeReading() { life_->resumeReading(); }

    // As by SIGKILL: its sockets close, with no goodbye, and what is queued is never handled.
    // No hook or callback runs. Destructors do, so that nothing leaks, unheard by other nodes.
    void crash() {
        if (!env_) {
            return;
        }
        if (isRunning()) {
            simulator_.note(*this, *this, "crash");
        }
        life_->crash(env_->engine());
        env_.reset();
    }

    // Starts a new env with the same settings and port, crashing the old one if it still runs.
    void restart() {
        crash();
        simulator_.note(*this, *this, "restart");
        start(host());
    }

private:
    class AttachedEnv final : public Env {
    public:
        AttachedEnv(const detail::sim::SimTransport& transport, const RpcEnvConfig& config)
            : Env(transport, config, transport), life_(transport.life) {
            life_->attach(engine());
        }
        ~AttachedEnv() { life_->detach(); }

        using Env::engine;

    private:
        std::shared_ptr<detail::sim::Life> life_;
    };

    void start(const std::string& machine) {
        life_ = simulator_.world_->startLife(machine, config_.name);
        env_ = std::make_unique<AttachedEnv>(detail::sim::SimTransport{life_}, config_);
        if (config_.port) {
            config_.port = env_->address().port;
        }
        if (boot_) {
            boot_(*env_);
        }
    }

    Simulator& simulator_;
    RpcEnvConfig config_;
    std::function<void(Env&)> boot_;
    std::unique_ptr<AttachedEnv> env_;
};

using SimNode = BasicSimNode<CerealSerializer>;
using SimEnv = SimNode::Env;

} // namespace missive

// ---- missive/testing.hpp
// The simulator: several envs in one test, with a virtual clock, a faulty network and a seed.

// ---- missive/transport/post.hpp
// postTo: posts a step to an I/O executor.

#include <asio/post.hpp>

namespace missive::detail {

// It takes an Action because Asio's machinery is compiled once for each type of handler.
inline void postTo(const IoExecutor& executor, const Action& action) {
    retrying([&] { asio::post(executor, action); });
}

} // namespace missive::detail

// ---- missive/transport/private_sockets.hpp
// PrivateSockets: the sockets that the child of a fork() must not keep. With its copy, a port would
// stay bound and a connection open after the parent has closed them.
//
// Asio closes sockets in many places, so none is ever taken off the list. Instead each descriptor
// is noted with its inode, which tells whether the number has since been used for something else.
//
// Threads: any.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <new>
#include <utility>

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace missive::detail {

#if !defined(_WIN32)

class [[gnu::visibility("default")]] PrivateSockets {
public:
    // `open` returns a descriptor, or -1, without waiting. No fork comes between that and the note.
    template <std::invocable Open>
    static int add(const Open& open) noexcept {
        const Locked guard(forkLock);
        const int descriptor = open();
        if (descriptor >= 0 && makeRoomFor(static_cast<std::size_t>(descriptor))) {
            inodes_[descriptor] = inodeOf(descriptor);
        }
        return descriptor;
    }

    static void add(int descriptor) noexcept {
        add([descriptor] { return descriptor; });
    }

private:
    // 0 if it is no socket, or the system does not number those.
    static ino_t inodeOf(int descriptor) noexcept {
        struct stat status{};
        return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
    }

    static bool makeRoomFor(std::size_t descriptor) noexcept {
        if (descriptor >= size_) {
            const std::size_t size = std::max<std::size_t>(2 * descriptor, 1024);
            auto* const larger = new (std::nothrow) ino_t[size]();
            if (larger == nullptr) {
                return false;
            }
            std::copy_n(inodes_, std::exchange(size_, size), larger);
            delete[] std::exchange(inodes_, larger);
        }
        return true;
    }

    // The numbers stay taken, by a pipe that has ended. The application's io_context may still know
    // them: notify_fork() fails on one that is closed, and a new file must not get their events.
    static void dropAll() noexcept {
        std::array<int, 2> pipe{-1, -1};
        if (size_ > 0 && ::pipe(pipe.data()) == 0) {
            ::close(pipe[1]);
        }
        for (int descriptor = 0; std::cmp_less(descriptor, size_); ++descriptor) {
            if (inodes_[descriptor] == 0 || inodes_[descriptor] != inodeOf(descriptor)) {
                continue;
            }
            if (::dup2(pipe[0], descriptor) < 0) {
                ::close(descriptor);
            } else {
                ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
            }
        }
        if (pipe[0] >= 0) {
            ::close(pipe[0]);
        }
    }

    // By descriptor, under forkLock. Never freed: an env may outlast the static destructors.
    static inline constinit ino_t* inodes_ = nullptr;
    static inline constinit std::size_t size_ = 0;
    static inline const AtFork atFork_{dropAll};
};

#else

struct PrivateSockets {
    static void add(auto /*handle*/) noexcept {}
};

#endif

} // namespace missive::detail

// ---- missive/transport/socket_calls.hpp
// The socket calls that Asio lacks, and so the only part of TCP and TLS that depends on the system.
//
// Asio leaves its sockets open across exec, and setting the flag afterwards would leave a window
// for another thread's fork. Its synchronous send reads state that other operations write.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

#include <asio/error.hpp>
#include <asio/socket_base.hpp>

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
#endif

namespace missive::detail {

inline constexpr std::size_t maxPiecesPerWrite = 32;

#if defined(_WIN32)

// There SO_REUSEADDR would take a port in use, and a port just closed is free without it.
inline constexpr bool needsReuseAddress = false;
inline constexpr int addressNotAvailable = WSAEADDRNOTAVAIL;

template <class Socket>
asio::error_code keepFromChildren(Socket& socket, const asio::error_code& error) {
    if (!error) {
        const SOCKET handle = socket.native_handle();
        ::SetHandleInformation(reinterpret_cast<HANDLE>(handle), HANDLE_FLAG_INHERIT, 0);
    }
    return error;
}

template <class Socket>
asio::error_code openSocket(Socket& socket, const typename Socket::protocol_type& protocol) {
    asio::error_code error;
    socket.open(protocol, error);
    return keepFromChildren(socket, error);
}

// There Asio waits for readiness by reading no bytes, which a listening socket refuses.
template <class Acceptor, class Socket, class Done>
void awaitConnection(Acceptor& acceptor, Socket& socket, Done done) {
    acceptor.async_accept(socket, std::move(done));
}

template <class Acceptor, class Socket>
asio::error_code finishAccept(Acceptor& /*acceptor*/,
                              const typename Socket::protocol_type& /*protocol*/, Socket& socket) {
    return keepFromChildren(socket, {});
}

inline std::size_t sendNow(SOCKET /*handle*/, std::span<const Bytes> /*pieces*/) noexcept {
    return 0;
}

#else

inline constexpr bool needsReuseAddress = true;
inline constexpr int addressNotAvailable = EADDRNOTAVAIL;

inline asio::error_code lastSystemError() noexcept {
    return {errno, asio::error::get_system_category()};
}

// Gives `socket` the outcome of a call that returns a new descriptor.
template <class Socket>
asio::error_code adoptDescriptor(Socket& socket, const typename Socket::protocol_type& protocol,
                                 int descriptor) {
    if (descriptor < 0) {
        return lastSystemError();
    }
#if !defined(SOCK_CLOEXEC)
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
#endif
#if defined(SO_NOSIGPIPE)
    const int on = 1;
    ::setsockopt(descriptor, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
    asio::error_code error;
    if (ranOutOfMemory([&] { socket.assign(protocol, descriptor, error); })) {
        error = asio::error::no_memory;
    }
    if (error) {
        ::close(descriptor);
    }
    return error;
}

template <class Socket>
asio::error_code openSocket(Socket& socket, const typename Socket::protocol_type& protocol) {
#if defined(SOCK_CLOEXEC)
    const int type = protocol.type() | SOCK_CLOEXEC;
#else
    const int type = protocol.type();
#endif
    return adoptDescriptor(socket, protocol, PrivateSockets::add([&] {
                               return ::socket(protocol.family(), type, protocol.protocol());
                           }));
}

// Once `done` has had no error, call finishAccept() to get the connection into `socket`.
template <class Acceptor, class Socket, class Done>
void awaitConnection(Acceptor& acceptor, Socket& /*socket*/, Done done) {
    acceptor.async_wait(Acceptor::wait_read, std::move(done));
}

template <class Acceptor, class Socket>
asio::error_code finishAccept(Acceptor& acceptor, const typename Socket::protocol_type& protocol,
                              Socket& socket) {
    const int descriptor = PrivateSockets::add([&] {
#if defined(SOCK_CLOEXEC)
        return ::accept4(acceptor.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
#else
        return ::accept(acceptor.native_handle(), nullptr, nullptr);
#endif
    });
    return adoptDescriptor(socket, protocol, descriptor);
}

// One system call that neither waits nor raises SIGPIPE. Returns 0 on any error.
inline std::size_t sendNow(int descriptor, std::span<const Bytes> pieces) noexcept {
#if defined(MSG_NOSIGNAL)
    constexpr int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
#else
    constexpr int flags = MSG_DONTWAIT;
#endif
    ssize_t sent = 0;
    if (pieces.size() == 1) {
        sent = ::send(descriptor, pieces[0].data(), pieces[0].size(), flags);
    } else {
        std::array<iovec, maxPiecesPerWrite> vectors;
        msghdr message{};
        message.msg_iov = vectors.data();
        for (const Bytes piece : pieces.first(std::min(pieces.size(), vectors.size()))) {
            vectors[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), piece.size()};
        }
        sent = ::sendmsg(descriptor, &message, flags);
    }
    return sent > 0 ? static_cast<std::size_t>(sent) : 0;
}

#endif

} // namespace missive::detail

// ---- missive/transport/asio_stream.hpp
// AsioStream: a Stream over any Asio stream socket.
//
// Its socket is closed on exec, never raises SIGPIPE and, where the protocol has the option, sends
// without delay. It owns no buffer: bytes move straight between the caller and the kernel.
// Threads: as for Stream.

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include <asio/basic_stream_socket.hpp>
#include <asio/buffer.hpp>
#include <asio/ip/address.hpp>

namespace missive {

// asio::ip::tcp::socket, asio::local::stream_protocol::socket and the like.
template <class Socket>
concept AsioSocket =
    std::derived_from<Socket, asio::basic_stream_socket<typename Socket::protocol_type>>;

namespace detail {

// Asio's machinery is compiled once for each type of handler, so this stands for many.
using OnEvent = std::function<void(asio::error_code)>;

template <class Endpoint>
concept IpEndpoint = requires(Endpoint endpoint) { endpoint.address().is_loopback(); };

template <class Endpoint>
concept PathEndpoint = requires(Endpoint endpoint) { endpoint.path(); };

// Asio's own test misses an IPv4 address that is mapped into IPv6.
inline bool isLoopback(const asio::ip::address& address) {
    return address.is_v4() ? address.is_loopback() : isLoopback(address.to_v6().to_bytes());
}

template <class Endpoint>
[[gnu::cold]] std::string nameOfEndpoint(const Endpoint& endpoint) {
    if constexpr (IpEndpoint<Endpoint>) {
        return RpcAddress{endpoint.address().to_string(), endpoint.port()}.hostPort();
    } else if constexpr (PathEndpoint<Endpoint>) {
        return endpoint.path().empty() ? "a local process" : printable(endpoint.path());
    } else {
        return join({"a socket of address family ", endpoint.protocol().family()});
    }
}

[[gnu::cold]] inline std::string causeOf(const asio::error_code& error) {
    const bool closedHere =
        error == asio::error::operation_aborted || error == asio::error::bad_descriptor;
    return retrying([&] { return closedHere ? "closed by this side" : error.message(); });
}

inline void postEvent(const IoExecutor& executor, OnEvent done, asio::error_code error) {
    postTo(executor, [done = std::move(done), error] { done(error); });
}

// `socket` must live until `done`, which is never called from inside this call. Give what that
// gets to checkConnected().
template <AsioSocket Socket>
void connectSocket(Socket& socket, const typename Socket::endpoint_type& target, OnEvent done) {
    if (const asio::error_code error = openSocket(socket, target.protocol())) {
        postEvent(socket.get_executor(), std::move(done), error);
    } else {
        socket.async_connect(target, std::move(done));
    }
}

// A connect can report success and lead nowhere: Asio takes a Unix socket's full backlog for one
// in progress, and TCP can join a socket to itself when nothing listens on a local port.
template <AsioSocket Socket>
asio::error_code checkConnected(const Socket& socket, asio::error_code error) {
    if (error) {
        return error;
    }
    [[maybe_unused]] const auto remote = socket.remote_endpoint(error);
    if constexpr (IpEndpoint<typename Socket::endpoint_type>) {
        if (!error && remote == socket.local_endpoint(error)) {
            return asio::error::connection_refused;
        }
    }
    return error;
}

} // namespace detail

template <AsioSocket Socket>
class AsioStream : public Stream {
public:
    using Endpoint = typename Socket::endpoint_type;

    // Connects to `target` when opened.
    AsioStream(const IoExecutor& executor, Endpoint target)
        : socket_(executor), remote_(std::move(target)) {}

    explicit AsioStream(Socket connected) : socket_(std::move(connected)) {
        detail::PrivateSockets::add(socket_.native_handle()); // the caller may have opened it
        noteConnected();
    }

    void open(Opened done) override {
        const bool connects = !isClosed_ && !socket_.is_open();
        detail::OnEvent finish = [this, connects, done = std::move(done)](asio::error_code error) {
            if (connects) {
                error = detail::checkConnected(socket_, error);
                if (!error) {
                    noteConnected();
                }
            }
            done(outcomeOfOpen(error));
        };
        if (connects) {
            detail::connectSocket(socket_, remote_, std::move(finish));
        } else {
            detail::postEvent(socket_.get_executor(), std::move(finish), {});
        }
    }

    void read(std::span<std::byte> into, Transferred done) override {
        socket_.async_read_some(asio::mutable_buffer(into.data(), into.size()),
                                Completion{std::move(done)});
    }

    void write(std::span<const Bytes> pieces, Transferred done) override {
        std::array<asio::const_buffer, detail::maxPiecesPerWrite> buffers;
        std::size_t count = 0;
        for (const Bytes piece : pieces) {
            if (!piece.empty() && count < buffers.size()) {
                buffers[count++] = asio::const_buffer(piece.data(), piece.size());
            }
        }
        socket_.async_write_some(buffers, Completion{std::move(done)});
    }

    std::size_t tryWrite(std::span<const Bytes> pieces) override {
        const std::lock_guard lock(mutex_);
        return isWritable_ ? detail::sendNow(socket_.native_handle(), pieces) : 0;
    }

    void close() override {
        setWritable(false);
        isClosed_ = true;
        asio::error_code ignored;
        socket_.close(ignored);
    }

    bool isSameHost() const override {
        if constexpr (detail::IpEndpoint<Endpoint>) {
            // A connection to one of this machine's own addresses comes from that same address.
            asio::error_code error;
            return detail::isLoopback(remote_.address()) ||
                   (remote_.address() == socket_.local_endpoint(error).address() && !error);
        } else {
            return detail::PathEndpoint<Endpoint>;
        }
    }

    std::string remoteName() const override { return detail::nameOfEndpoint(remote_); }

    // For setting options and the like, on the executor. Close it only through close().
    Socket& socket() noexcept { return socket_; }

protected:
    // For a subclass whose open() connects in a way of its own.
    void adopt(Socket connected) {
        socket_ = std::move(connected);
        noteConnected();
    }

    bool isClosed() const noexcept { return isClosed_; }

private:
    struct Completion {
        Transferred done;

        void operator()(const asio::error_code& error, std::size_t count) const {
            if (!error || error == asio::error::eof) [[likely]] {
                done(count);
            } else {
                done(RpcError(Errc::ConnectionLost, detail::causeOf(error)));
            }
        }
    };

    // A peer that has already left makes these calls fail. The first read reports that.
    void noteConnected() {
        asio::error_code ignored;
        remote_ = socket_.remote_endpoint(ignored);
        if constexpr (requires { typename Socket::protocol_type::no_delay; }) {
            socket_.set_option(typename Socket::protocol_type::no_delay(true), ignored);
        }
        setWritable(true);
    }

    Result<void> outcomeOfOpen(asio::error_code error) const {
        if (isClosed_) {
            error = asio::error::operation_aborted;
        }
        if (error) {
            const std::string name = detail::retrying([this] { return remoteName(); });
            return RpcError(Errc::Unreachable,
                            detail::join({detail::causeOf(error), " (", name, ")"}));
        }
        return {};
    }

    void setWritable(bool writable) {
        const std::lock_guard lock(mutex_);
        isWritable_ = writable;
    }

    Socket socket_;
    Endpoint remote_;
    // Guards isWritable_. While that is true the socket's descriptor does not change, so tryWrite
    // cannot send on a number that close() has freed for another file.
    std::mutex mutex_;
    bool isWritable_ = false;
    bool isClosed_ = false;
};

} // namespace missive

// ---- missive/transport/asio_listener.hpp
// AsioListener: a Listener over any Asio acceptor, whose connections are AsioStreams.
//
// Binding and listening are two steps, so that a transport can act while nobody can yet connect.
// Threads: as for Listener.

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include <asio/basic_socket_acceptor.hpp>
#include <asio/ip/v6_only.hpp>

namespace missive {

namespace detail {

template <class Endpoint>
[[noreturn, gnu::cold]] void throwCannotListen(const Endpoint& endpoint,
                                               const asio::error_code& error) {
    const bool noPortWouldDo = error == asio::error::address_family_not_supported ||
                               error == asio::error::invalid_argument ||
                               error.value() == addressNotAvailable;
    throw RpcError(noPortWouldDo ? Errc::InvalidConfig : Errc::BindFailed,
                   join({"cannot listen on ", nameOfEndpoint(endpoint), ": ", error.message()}));
}

} // namespace detail

// Takes an address that was just closed, but never one in use. Throws as Transport::listen does.
template <class Endpoint, class Protocol = typename Endpoint::protocol_type>
asio::basic_socket_acceptor<Protocol> bindAcceptor(const IoExecutor& executor,
                                                   const Endpoint& endpoint) {
    asio::basic_socket_acceptor<Protocol> acceptor(executor);
    asio::error_code error = detail::openSocket(acceptor, endpoint.protocol());
    if (!error) {
        asio::error_code ignored;
        acceptor.set_option(asio::socket_base::reuse_address(detail::needsReuseAddress), ignored);
        if constexpr (detail::IpEndpoint<Endpoint>) {
            // So that "::" takes IPv4 too, whatever the system's default.
            acceptor.set_option(asio::ip::v6_only(false), ignored);
        }
        acceptor.bind(endpoint, error);
    }
    if (error) {
        detail::throwCannotListen(endpoint, error);
    }
    return acceptor;
}

template <AsioSocket Socket>
class AsioListener : public Listener {
public:
    using Acceptor = asio::basic_socket_acceptor<typename Socket::protocol_type>;
    using MakeStream = std::function<std::unique_ptr<Stream>(Socket)>;

    // `port` is what peers dial. Give `makeStream` to wrap accepted sockets in another Stream.
    AsioListener(Acceptor bound, std::uint16_t port, MakeStream makeStream = {})
        : acceptor_(std::move(bound)), local_(acceptor_.local_endpoint()), port_(port),
          makeStream_(std::move(makeStream)) {
        detail::PrivateSockets::add(acceptor_.native_handle()); // the caller may have opened it
        constexpr int backlog = 65'535; // the system cuts this down to its own limit
        asio::error_code error;
        acceptor_.non_blocking(true, error);
        if (!error) {
            acceptor_.listen(backlog, error);
        }
        if (error) {
            detail::throwCannotListen(local_, error);
        }
    }

    std::uint16_t port() const override { return port_; }

    void accept(Accepted done) override {
        detail::OnEvent onEvent = [this, done = std::move(done)](asio::error_code error) {
            if (detail::ranOutOfMemory([&] { onConnection(error, done); })) {
                done(detail::outOfMemory(Errc::ConnectionLost));
            }
        };
        detail::awaitConnection(acceptor_, incoming_, std::move(onEvent));
    }

    void close() override {
        asio::error_code ignored;
        acceptor_.close(ignored);
    }

private:
    void onConnection(asio::error_code error, const Accepted& done) {
        if (!error) {
            error = detail::finishAccept(acceptor_, local_.protocol(), incoming_);
        }
        Socket socket = std::move(incoming_); // Asio leaves incoming_ as good as new
        if (error == asio::error::would_block || error == asio::error::connection_aborted) {
            accept(done);
        } else if (error) {
            done(RpcError(Errc::ConnectionLost, detail::causeOf(error)));
        } else {
            done(streamOf(std::move(socket)));
        }
    }

    std::unique_ptr<Stream> streamOf(Socket socket) const {
        if (makeStream_) {
            return makeStream_(std::move(socket));
        }
        return std::make_unique<AsioStream<Socket>>(std::move(socket));
    }

    Acceptor acceptor_;
    Socket incoming_{acceptor_.get_executor()};
    typename Socket::endpoint_type local_;
    std::uint16_t port_;
    MakeStream makeStream_;
};

} // namespace missive

// ---- missive/transport/socket_file.hpp
// The files behind Unix domain sockets: their directory, and telling a live one from a stale one.
//
// POSIX only. Functions throw RpcError with InvalidConfig unless they say otherwise.

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <asio/local/datagram_protocol.hpp>

namespace missive::detail {

using Stat = struct ::stat;

[[noreturn]] inline void throwFileError(std::string_view action, const std::string& path) {
    const std::string cause = lastSystemError().message();
    throw RpcError(Errc::InvalidConfig,
                   join({"cannot ", action, " ", printable(path), ": ", cause}));
}

inline std::string defaultSocketDirectory() {
    const char* runtime = std::getenv("XDG_RUNTIME_DIR");
    return runtime != nullptr && runtime[0] == '/' ? join({runtime, "/missive"})
                                                   : join({"/tmp/missive-", ::geteuid()});
}

// Others may enter a new directory only if `socketMode` lets them use its sockets.
inline void makeSocketDirectory(const std::string& path, unsigned socketMode) {
    const bool ownerOnly = (socketMode & (S_IRWXG | S_IRWXO)) == 0;
    if (::mkdir(path.c_str(), ownerOnly ? 0700 : 0755) != 0 && errno != EEXIST) {
        throwFileError("create the socket directory", path);
    }
}

// Anyone can create a name under /tmp first, and would then own the sockets in it.
inline void requirePrivateDirectory(const std::string& path) {
    Stat status{};
    if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        throw RpcError(Errc::InvalidConfig,
                       join({printable(path), " is not a directory that only this user can write "
                                              "to: remove it, or set UnixOptions::directory"}));
    }
}

// Keeps two processes from both finding a file stale, and one removing the other's replacement.
class DirectoryLock {
public:
    explicit DirectoryLock(const std::string& path)
        : descriptor_(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
        if (descriptor_ < 0) {
            throwFileError("open the socket directory", path);
        }
        while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
        }
    }
    DirectoryLock(const DirectoryLock&) = delete;
    DirectoryLock& operator=(const DirectoryLock&) = delete;
    ~DirectoryLock() {
        ::flock(descriptor_, LOCK_UN); // closing is not enough if a fork has copied the descriptor
        ::close(descriptor_);
    }

private:
    int descriptor_;
};

// Frees `path` if it is a socket whose process has gone. Returns whether the path is free.
inline bool clearStaleSocket(const IoExecutor& executor, const std::string& path) {
    Stat status{};
    if (::lstat(path.c_str(), &status) != 0) {
        return true;
    }
    // A live stream socket turns a datagram socket away as the wrong type, without seeing it.
    const asio::local::datagram_protocol::endpoint endpoint(path);
    asio::local::datagram_protocol::socket probe(executor);
    asio::error_code error = openSocket(probe, endpoint.protocol());
    if (!error) {
        probe.connect(endpoint, error);
    }
    return S_ISSOCK(status.st_mode) && error == asio::error::connection_refused &&
           ::unlink(path.c_str()) == 0;
}

// Owns the file of a socket that was just bound, and removes it unless another has taken its place.
class SocketFile {
public:
    explicit SocketFile(std::string path) : path_(std::move(path)) {
        ::lstat(path_.c_str(), &created_);
    }
    SocketFile(SocketFile&& other) noexcept
        : path_(std::exchange(other.path_, {})), created_(other.created_) {}
    SocketFile& operator=(SocketFile&&) = delete;
    ~SocketFile() { remove(); }

    void setMode(unsigned mode) const {
        if (::chmod(path_.c_str(), static_cast<mode_t>(mode)) != 0) {
            throwFileError("set the permissions of", path_);
        }
    }

    // Call it while the socket is open, so that no other file can have the same number.
    void remove() noexcept {
        Stat now{};
        if (::lstat(path_.c_str(), &now) == 0 && now.st_dev == created_.st_dev &&
            now.st_ino == created_.st_ino) {
            ::unlink(path_.c_str());
        }
        path_.clear();
    }

private:
    std::string path_;
    Stat created_{};
};

} // namespace missive::detail

// ---- missive/transport/unix_transport.hpp
// UnixTransport: Unix domain sockets, for processes on one machine.
//
// Addresses stay host:port, so that URLs and refs work unchanged. Each stands for the socket file
// `host-port.sock` in one directory, and the file's permissions decide who may connect.
// On Windows this header is empty.

#if !defined(_WIN32)

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <asio/local/stream_protocol.hpp>

namespace missive {

struct UnixOptions {
    // Created if missing. Default: $XDG_RUNTIME_DIR/missive, or else /tmp/missive-<user id>.
    std::string directory{};
    // Of the socket file. Connecting takes write permission.
    unsigned permissions = 0600;
};

namespace detail {

using UnixSocket = asio::local::stream_protocol::socket;
using UnixEndpoint = asio::local::stream_protocol::endpoint;

class UnixListener final : public AsioListener<UnixSocket> {
public:
    UnixListener(Acceptor bound, std::uint16_t port, SocketFile file)
        : AsioListener(std::move(bound), port), file_(std::move(file)) {}

    void close() override {
        file_.remove();
        AsioListener::close();
    }

private:
    SocketFile file_;
};

// A dial that is known to be hopeless, and says why when opened.
class RefusedUnixStream final : public AsioStream<UnixSocket> {
public:
    RefusedUnixStream(const IoExecutor& executor, const RpcError& cause)
        : AsioStream(executor, Endpoint()), error_(Errc::Unreachable, cause.what()) {}

    void open(Opened done) override {
        postTo(socket().get_executor(), [this, done = std::move(done)] { done(error_); });
    }

private:
    RpcError error_;
};

} // namespace detail

class UnixTransport {
public:
    UnixTransport() : UnixTransport(UnixOptions{}) {}
    explicit UnixTransport(UnixOptions options)
        : usesDefaultDirectory_(options.directory.empty()), permissions_(options.permissions),
          directory_(usesDefaultDirectory_ ? detail::defaultSocketDirectory()
                                           : std::move(options.directory)) {}

    // The socket file of an address. Every loopback or wildcard host counts as "localhost", and
    // any other is escaped, so that none can name a file outside the directory.
    std::string pathOf(const RpcAddress& address) const {
        const bool isLocal =
            detail::isLoopbackHost(address.host) || detail::isWildcardHost(address.host);
        return detail::join({directory_, "/",
                             isLocal ? "localhost" : detail::percentEncode(address.host), "-",
                             address.port, ".sock"});
    }

    std::unique_ptr<Listener> listen(const IoExecutor& executor, RpcAddress address,
                                     const RpcEnvConfig& config) const {
        if (!config.advertiseAddress.empty()) {
            address.host = detail::normalizeHost(config.advertiseAddress); // what peers will dial
        }
        prepareDirectory();
        const detail::DirectoryLock lock(directory_);
        if (address.port == 0) {
            address.port = freePort(executor, address.host);
        }
        const detail::UnixEndpoint endpoint = endpointOf(address);
        detail::clearStaleSocket(executor, endpoint.path());
        auto bound = bindAcceptor(executor, endpoint);
        detail::SocketFile file(endpoint.path());
        file.setMode(permissions_); // nobody can connect until the listener exists
        return std::make_unique<detail::UnixListener>(std::move(bound), address.port,
                                                      std::move(file));
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        try {
            if (usesDefaultDirectory_) {
                prepareDirectory();
            }
            return std::make_unique<AsioStream<detail::UnixSocket>>(executor, endpointOf(address));
        } catch (const RpcError& cause) {
            return std::make_unique<detail::RefusedUnixStream>(executor, cause);
        }
    }

private:
    void prepareDirectory() const {
        detail::makeSocketDirectory(directory_, permissions_);
        if (usesDefaultDirectory_) {
            detail::requirePrivateDirectory(directory_);
        }
    }

    detail::UnixEndpoint endpointOf(const RpcAddress& address) const {
        constexpr std::size_t longest = sizeof(sockaddr_un::sun_path) - 1;
        const std::string path = pathOf(address);
        if (path.size() > longest) {
            throw RpcError(Errc::InvalidConfig,
                           detail::join({"the socket path ", detail::printable(path),
                                         " is longer than the system's limit of ", longest,
                                         " bytes: shorten UnixOptions::directory or the host"}));
        }
        return {path};
    }

    // Starts somewhere new each time, so that a ref to a past env rarely finds a stranger.
    std::uint16_t freePort(const IoExecutor& executor, const std::string& host) const {
        constexpr std::uint64_t first = 49'152;
        constexpr std::uint64_t count = 16'384;
        const auto start =
            static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
        for (std::uint64_t step = 0; step < count; ++step) {
            const auto port = static_cast<std::uint16_t>(first + ((start + step) % count));
            if (detail::clearStaleSocket(executor, endpointOf({host, port}).path())) {
                return port;
            }
        }
        throw RpcError(Errc::BindFailed, "no port is free in " + detail::printable(directory_));
    }

    bool usesDefaultDirectory_;
    unsigned permissions_;
    std::string directory_;
};

static_assert(Transport<UnixTransport>);

} // namespace missive

#endif

// ---- missive/unix.hpp
// UnixTransport, for envs on one machine.

#if defined(MISSIVE_WITH_JSON)

// ---- missive/serializer/archive/json_scanner.hpp
// JsonScanner: checks the structure of hostile JSON text and lists its values, without recursion.
//
// What a number, a word or an escape means is left to whoever reads that value.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

namespace missive::detail::archive {

// Values are listed in the order in which they begin, so children follow their parent.
struct JsonValue {
    std::uint32_t key = 0;   // the offset of its name, within an object
    std::uint32_t begin = 0; // the offset of its text
    std::uint32_t size = 0;  // how many children it has, or else how long its text is
    std::uint32_t after = 0; // the index of the value after it and its children
};

class JsonScanner {
public:
    static std::vector<JsonValue> scan(std::string_view text, std::size_t maxNesting) {
        if (text.size() >= std::numeric_limits<std::uint32_t>::max()) {
            fail({"JSON text of 4 GiB or more cannot be read"});
        }
        JsonScanner scanner(text, maxNesting);
        do {
            scanner.scanValue();
        } while (scanner.findNextValue());
        return std::move(scanner.values_);
    }

private:
    // maxNesting counts structs, and containers lie between one struct and the next.
    static constexpr std::size_t bracketsPerLevel = 16;

    JsonScanner(std::string_view text, std::size_t maxNesting) noexcept
        : text_(text), maxNesting_(maxNesting) {}

    void scanValue() {
        JsonValue value;
        if (!open_.empty()) {
            ++values_[open_.back()].size;
            if (closer() == '}') {
                value.key = skipBlanks();
                skipString();
                expect(':');
            }
        }
        value.begin = skipBlanks();
        value.after = static_cast<std::uint32_t>(values_.size() + 1);
        if (accept('{') || accept('[')) {
            if (open_.size() / bracketsPerLevel > maxNesting_) {
                fail({"JSON text is nested deeper than maxNesting (", maxNesting_, ") allows"});
            }
            open_.push_back(values_.size());
        } else {
            text_.substr(at_).starts_with('"') ? skipString() : skipWord();
            value.size = static_cast<std::uint32_t>(at_ - value.begin);
        }
        values_.push_back(value);
    }

    // Passes closing brackets and a comma. False at the end of the text.
    bool findNextValue() {
        while (!open_.empty() && accept(closer())) {
            values_[open_.back()].after = static_cast<std::uint32_t>(values_.size());
            open_.pop_back();
        }
        if (open_.empty()) {
            if (skipBlanks() != text_.size()) {
                failOn("the end");
            }
            return false;
        }
        if (values_[open_.back()].size > 0) {
            expect(',');
        }
        return true;
    }

    char closer() const { return text_[values_[open_.back()].begin] == '{' ? '}' : ']'; }

    std::uint32_t skipBlanks() noexcept {
        at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
        return static_cast<std::uint32_t>(at_);
    }

    void skipString() {
        expect('"');
        while (at_ < text_.size() && text_[at_] != '"') {
            at_ += text_[at_] == '\\' ? 2 : 1;
        }
        expect('"');
    }

    void skipWord() {
        const std::size_t end = std::min(text_.find_first_of(" \t\r\n,:[]{}\"", at_), text_.size());
        if (end == at_) {
            failOn("a value");
        }
        at_ = end;
    }

    bool accept(char c) noexcept {
        const bool found = text_.substr(skipBlanks()).starts_with(c);
        at_ += found ? 1 : 0;
        return found;
    }

    void expect(char c) {
        if (!accept(c)) {
            failOn(join({"'", std::string_view(&c, 1), "'"}));
        }
    }

    [[noreturn]] void failOn(std::string_view expected) const {
        fail({"malformed JSON: expected ", expected, " at byte ", at_});
    }

    std::string_view text_;
    std::size_t maxNesting_;
    std::size_t at_ = 0;
    std::vector<JsonValue> values_;
    std::vector<std::size_t> open_; // the arrays and objects that have not closed yet
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/json_string.hpp
// Strings as JSON spells them. Bytes above 127 pass unchanged in both directions, so a string that
// is not UTF-8 survives too.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace missive::detail::archive {

inline void appendQuoted(ByteBuffer& out, std::string_view text) {
    out.append("\"");
    std::size_t plain = 0; // where the characters begin that need no escape
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto byte = static_cast<unsigned char>(text[at]);
        if (byte < ' ' || byte == '"' || byte == '\\') {
            std::string escape = "\\";
            if (byte < ' ') {
                appendHex(escape += 'u', byte, 4);
            } else {
                escape += text[at];
            }
            out.append(text.substr(plain, at - plain));
            out.append(escape);
            plain = at + 1;
        }
    }
    out.append(text.substr(plain));
    out.append("\"");
}

// Takes one \uXXXX from the front of `text`.
inline std::optional<char32_t> takeCodeUnit(std::string_view& text) {
    constexpr std::size_t length = 6;
    if (text.size() < length || !text.starts_with("\\u")) {
        return std::nullopt;
    }
    const auto unit = parseNumber<std::uint16_t>(text.substr(2, 4), 16);
    text.remove_prefix(length);
    return unit;
}

// Takes one such escape, or the two that UTF-16 needs above U+FFFF. Half a pair is no character.
inline std::optional<char32_t> takeCodePoint(std::string_view& text) {
    constexpr char32_t highSurrogates = 0xd800;
    constexpr char32_t lowSurrogates = 0xdc00;
    constexpr char32_t surrogatesEach = 0x400;
    const auto first = takeCodeUnit(text);
    if (!first || *first - lowSurrogates < surrogatesEach) {
        return std::nullopt;
    }
    if (*first - highSurrogates >= surrogatesEach) {
        return first;
    }
    const auto second = takeCodeUnit(text);
    if (!second || *second - lowSurrogates >= surrogatesEach) {
        return std::nullopt;
    }
    return 0x10000 + ((*first - highSurrogates) * surrogatesEach) + (*second - lowSurrogates);
}

inline void appendUtf8(std::string& text, char32_t point) {
    constexpr std::array<char32_t, 4> leadBits{0x00, 0xc0, 0xe0, 0xf0};
    unsigned following =
        unsigned{point >= 0x80} + unsigned{point >= 0x800} + unsigned{point >= 0x10000};
    text += static_cast<char>(leadBits[following] | (point >> (6 * following)));
    while (following-- > 0) {
        text += static_cast<char>(0x80U | ((point >> (6 * following)) & 0x3fU));
    }
}

// None unless it is a string, and all its escapes are valid. Its closing quote is not checked.
inline std::optional<std::string> unquote(std::string_view quoted) {
    constexpr std::string_view escapes = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    if (!quoted.starts_with('"')) {
        return std::nullopt;
    }
    std::string text;
    for (std::string_view rest = quoted.substr(1); rest.size() > 1;) {
        if (rest[0] != '\\') {
            text += rest[0];
            rest.remove_prefix(1);
        } else if (const auto known = escapes.find(rest[1]); known != std::string_view::npos) {
            text += meanings[known];
            rest.remove_prefix(2);
        } else if (const auto point = takeCodePoint(rest)) {
            appendUtf8(text, *point);
        } else {
            return std::nullopt;
        }
    }
    return text;
}

} // namespace missive::detail::archive

// ---- missive/serializer/archive/json_writer.hpp
// JsonWriter: spells values as JSON on one line. A struct is an object, a list or tuple is an
// array, and any other group is an array under its name: {"$optional":[5]}.

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace missive::detail::archive {

// Begins the keys that the format itself writes.
inline constexpr char jsonKeySign = '$';
inline constexpr std::string_view jsonVersionName = "version";

inline std::string jsonKeyOf(std::string_view name) {
    return jsonKeySign + std::string(name);
}

constexpr bool isBareArray(Group group) noexcept {
    return group == Group::List || group == Group::Tuple;
}

class JsonWriter {
public:
    explicit JsonWriter(ByteBuffer& out) noexcept : out_(out), start_(out.size()) {}

    // A user's name must not be taken for one of the format's own.
    void nameNext(std::string_view name) {
        nextName_ = join({name.starts_with(jsonKeySign) ? "_" : "", name});
    }

    template <class T>
    void number(T value) {
        beginValue();
        if constexpr (std::is_same_v<T, bool>) {
            out_.append(value ? "true" : "false");
        } else if constexpr (std::is_same_v<T, char>) {
            appendQuoted(out_, {&value, 1});
        } else if constexpr (std::is_integral_v<T>) {
            out_.append(std::to_string(value));
        } else {
            appendFloat(value);
        }
    }

    template <class T>
    void numbers(Bytes run) {
        if constexpr (std::is_same_v<T, char>) {
            beginValue();
            appendQuoted(out_, asText(run));
        } else {
            open("[");
            for (; !run.empty(); run = run.subspan(sizeof(T))) {
                number(detail::load<T>(run.data()));
            }
            close("]");
        }
    }

    std::size_t beginStruct(std::uint32_t version) {
        open("{");
        if (version != 0) {
            nextName_ = jsonKeyOf(jsonVersionName);
            number(version);
        }
        return 0;
    }
    void endStruct(std::size_t) { close("}"); }

    std::size_t beginGroup(Group group, std::size_t) {
        open(isBareArray(group) ? "[" : "{");
        const std::size_t offset = out_.size() - 1 - start_;
        if (!isBareArray(group)) {
            nextName_ = jsonKeyOf(nameOf(group));
            open("[");
        }
        return offset;
    }

    void endGroup(Group group) {
        close("]");
        if (!isBareArray(group)) {
            close("}");
        }
    }

private:
    struct Level {
        bool isObject = false;
        bool isEmpty = true;
        std::size_t unnamedFields = 0;
    };

    void open(std::string_view bracket) {
        beginValue();
        out_.append(bracket);
        levels_.push_back({.isObject = bracket == "{"});
    }

    void close(std::string_view bracket) {
        out_.append(bracket);
        levels_.pop_back();
    }

    void beginValue() {
        const std::string name = std::exchange(nextName_, {});
        if (levels_.empty()) {
            return;
        }
        Level& level = levels_.back();
        out_.append(std::exchange(level.isEmpty, false) ? "" : ",");
        if (level.isObject) {
            appendQuoted(out_, name.empty() ? join({"value", level.unnamedFields++}) : name);
            out_.append(":");
        }
    }

    // The shortest digits that read back exactly. JSON has no number for "inf" or "nan".
    template <class T>
    void appendFloat(T value) {
        std::array<char, 32> buffer{};
        const std::string_view digits(
            buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
        if (!std::isfinite(value)) {
            appendQuoted(out_, digits);
            return;
        }
        out_.append(digits);
        out_.append(digits.find_first_of(".e") == std::string_view::npos ? ".0" : "");
    }

    ByteBuffer& out_;
    std::size_t start_;
    std::vector<Level> levels_;
    std::string nextName_;
};

} // namespace missive::detail::archive

// ---- missive/serializer/archive/json_reader.hpp
// JsonReader: reads what JsonWriter wrote. Fields go by position, as in the binary format, so that
// messages evolve by the same rules; their names are only for people.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace missive::detail::archive {

class JsonReader {
public:
    JsonReader(Bytes in, const DecodeLimits& limits)
        : text_(asText(in)), values_(JsonScanner::scan(text_, limits.maxNesting)),
          end_(values_.size()) {}

    bool atEnd() const noexcept { return next_ == end_; }
    std::size_t bytesLeft() const noexcept {
        return atEnd() ? 0 : text_.size() - values_[next_].begin;
    }
    std::size_t offset() const noexcept {
        return next_ < values_.size() ? values_[next_].begin : text_.size();
    }

    bool nextIs(Group group) const {
        return firstCharacter() == '{' && values_[next_].size == 1 &&
               isNamed(values_[next_ + 1], nameOf(group));
    }

    void skipTo(std::size_t later) noexcept { next_ = indexAt(later); }

    Bookmark<std::size_t> goBack(std::size_t from, std::size_t to) {
        const std::size_t index = indexAt(from);
        if (values_[index].begin != from || values_[index].after > indexAt(to)) {
            fail({"no value begins at byte ", from, " and ends before byte ", to});
        }
        return {std::exchange(next_, index), std::exchange(end_, values_[index].after)};
    }
    void resume(const Bookmark<std::size_t>& bookmark) noexcept {
        next_ = bookmark.next;
        end_ = bookmark.end;
    }

    template <class T>
    T number() {
        const auto value = parse<T>(peekScalar());
        if (!value) {
            failOn(describeNumber<T>());
        }
        ++next_;
        return *value;
    }

    template <class T>
    Bytes numbers() {
        run_.clear();
        if constexpr (std::is_same_v<T, char>) {
            const auto text = unquote(peekScalar());
            if (!text) {
                failOn("a string");
            }
            run_.append(*text);
            ++next_;
        } else {
            for (std::size_t left = enter('[', "a list"); left > 0; --left) {
                detail::store(run_.extend(sizeof(T)), number<T>());
            }
        }
        return run_.bytes();
    }

    OpenStruct<std::size_t> beginStruct() {
        enter('{', "a struct");
        OpenStruct<std::size_t> open{.end = values_[next_ - 1].after, .outerEnd = end_};
        end_ = open.end;
        if (!atEnd() && isNamed(values_[next_], jsonVersionName)) {
            open.version = number<std::uint32_t>();
        }
        if (!atEnd() && text_[values_[next_].key + 1] == jsonKeySign) {
            failOn("the fields of a struct");
        }
        return open;
    }

    void endStruct(const OpenStruct<std::size_t>& open) noexcept {
        resume({open.end, open.outerEnd});
    }

    std::size_t beginGroup(Group group) {
        if (!isBareArray(group)) {
            if (!nextIs(group)) {
                failOn(nameOf(group));
            }
            ++next_;
        }
        return enter('[', nameOf(group));
    }

private:
    char firstCharacter() const noexcept { return atEnd() ? '\0' : text_[values_[next_].begin]; }

    // Empty unless a number, a word or a string comes next.
    std::string_view peekScalar() const {
        const bool isScalar = !atEnd() && firstCharacter() != '[' && firstCharacter() != '{';
        return isScalar ? text_.substr(values_[next_].begin, values_[next_].size) : "";
    }

    // Whether a member of an object has one of the format's own keys.
    bool isNamed(const JsonValue& value, std::string_view name) const {
        const std::string_view key = text_.substr(value.key + 1);
        return key.starts_with(jsonKeySign) && key.substr(1).starts_with(name) &&
               key.substr(1 + name.size()).starts_with('"');
    }

    // Of the first value that begins there or later.
    std::size_t indexAt(std::size_t offset) const noexcept {
        const auto found = std::ranges::lower_bound(values_, offset, {}, &JsonValue::begin);
        return static_cast<std::size_t>(found - values_.begin());
    }

    // Returns the number of children.
    std::size_t enter(char bracket, std::string_view expected) {
        if (firstCharacter() != bracket) {
            failOn(expected);
        }
        return values_[next_++].size;
    }

    template <class T>
    static std::optional<T> parse(std::string_view text) {
        if constexpr (std::is_same_v<T, bool>) {
            return text == "true" || text == "false" ? std::optional(text == "true") : std::nullopt;
        } else if constexpr (std::is_same_v<T, char>) {
            const auto letters = unquote(text);
            return letters && letters->size() == 1 ? std::optional(letters->front()) : std::nullopt;
        } else if constexpr (std::is_integral_v<T>) {
            return parseNumber<T>(text);
        } else if (text == R"("inf")" || text == R"("-inf")" || text == R"("nan")" ||
                   text == R"("-nan")") {
            return parseNumber<T>(text.substr(1, text.size() - 2));
        } else {
            // An integer might be rounded on the way in.
            return text.find_first_of(".eE") != std::string_view::npos ? parseNumber<T>(text)
                                                                       : std::nullopt;
        }
    }

    template <class T>
    static std::string describeNumber() {
        if (std::is_same_v<T, bool> || std::is_same_v<T, char>) {
            return std::is_same_v<T, bool> ? "true or false" : "one character";
        }
        const char* const sign = std::is_signed_v<T> ? "an integer" : "an unsigned integer";
        return join(
            {std::is_floating_point_v<T> ? "a fraction" : sign, " of ", 8 * sizeof(T), " bits"});
    }

    [[noreturn]] void failOn(std::string_view expected) const {
        if (atEnd()) {
            fail({"expected ", expected, " but found no more values"});
        }
        constexpr std::size_t longestQuote = 24;
        const std::size_t at = values_[next_].begin;
        fail({"expected ", expected, " at byte ", at, " but found ",
              printable(text_.substr(at, longestQuote))});
    }

    std::string_view text_;
    std::vector<JsonValue> values_;
    std::size_t next_ = 0;
    std::size_t end_; // of the innermost struct
    ByteBuffer run_;
};

} // namespace missive::detail::archive

// ---- missive/serializer/json_serializer.hpp
// JsonSerializer: the same types as CerealSerializer, as text that can be read while debugging.
//
// It shares that serializer's archives, and so its promises, except that text does not record the
// width of a number: one that fits is accepted. cereal's own JSON archives are not used, because
// the RapidJSON behind them misreads some numbers and does not build with every compiler.

#include <string_view>

namespace missive {

struct JsonSerializer;

namespace detail::archive {

struct JsonFormat {
    using Serializer = JsonSerializer;
    using Writer = JsonWriter;
    using Reader = JsonReader;
    static constexpr bool isText = true;
};

} // namespace detail::archive

struct JsonSerializer : detail::archive::ArchiveSerializer<detail::archive::JsonFormat> {
    static constexpr std::string_view name = "cereal-json";
};

} // namespace missive

// ---- missive/json.hpp
// JsonSerializer, which makes payloads readable for debugging.

#endif // defined(MISSIVE_WITH_JSON)

#if defined(MISSIVE_WITH_TLS)

// ---- missive/transport/openssl_lifetime.hpp
// Keeps OpenSSL usable until the process is gone.
//
// At its first use OpenSSL registers a clean-up with atexit(), which then runs before the
// destructors of older globals. An env in such a global still has connections to finish, and its
// workers use OpenSSL meanwhile. The clean-up only frees memory, so it is turned off. That must
// precede the application's own first use, and so happens before main().

#include <openssl/crypto.h>

namespace missive::detail {

inline const bool openSslOutlivesGlobals =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;

} // namespace missive::detail

// ---- missive/transport/tls_options.hpp
// TlsOptions, and the seam through which TLS is reached; see src.hpp.

#include <memory>
#include <string>

namespace missive {

// Give either the three PEM files or the secret.
struct TlsOptions {
    std::string caFile{};          // the authorities whose certificates are accepted
    std::string certificateFile{}; // this side's certificate, then any intermediates
    std::string keyFile{};         // its private key, not encrypted
    bool verifyHostName = true;    // a listener's certificate must name the host that was dialled

    std::string secret{}; // at least 32 characters, not counting white space around it

    TcpOptions tcp{};
};

namespace detail {

template <class = void>
std::shared_ptr<AbstractTransport> makeTlsTransport(const TlsOptions& options);

} // namespace detail
} // namespace missive

// ---- missive/transport/tls_transport.hpp
// TlsTransport: TCP under TLS 1.3, with certificates on both sides or one shared secret.
//
// Only programs that include this header need OpenSSL (-lssl -lcrypto).
// Promises: no byte is read from a peer that has not proved itself. One that fails to gives
// AuthFailed with the cause. It may listen on any address.

#include <memory>

namespace missive {

class TlsTransport {
public:
    // Reads the files now. Throws InvalidConfig.
    explicit TlsTransport(const TlsOptions& options)
        : transport_(detail::makeTlsTransport(options)) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& config) const {
        return transport_->listen(executor, address, config);
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return transport_->dial(executor, address);
    }

private:
    std::shared_ptr<detail::AbstractTransport> transport_;
};

static_assert(Transport<TlsTransport>);

} // namespace missive

// ---- missive/tls.hpp
// TlsTransport. A program that includes this links with OpenSSL.

#endif // defined(MISSIVE_WITH_TLS)

#if (!defined(MISSIVE_SEPARATE_COMPILATION) || defined(MISSIVE_IMPLEMENTATION))

// ---- missive/addons/files/file_status.hpp
// What posix_file.hpp and windows_file.hpp share. Each gives the same File and functions on paths.
//
// A failure throws std::runtime_error with the bare cause. It holds no path, so a peer may see it.
// Files are not inherited by child processes.

#include <array>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace missive::detail {

enum class FileKind : std::uint8_t { Missing, Regular, Directory, Other };

struct FileStatus {
    std::uint64_t size = 0;
    std::array<std::uint64_t, 6> marks{};  // which file it is, and when it last changed
    std::chrono::microseconds changedAt{}; // since 1970

    bool operator==(const FileStatus&) const = default;
};

// One text for what is missing and what is out of bounds, so that a peer cannot tell them apart.
inline constexpr const char* noSuchFile = "there is no such file";
inline constexpr const char* notRegular = "it is not a regular file";

inline void demand(bool holds, const char* complaint) {
    if (!holds) {
        throw std::runtime_error(complaint);
    }
}

#if defined(_WIN32)
inline constexpr const char* pathSeparators = "/\\";
#else
inline constexpr const char* pathSeparators = "/";
#endif

// Up to and with the last separator; empty for a bare name.
inline std::string directoryOf(const std::string& path) {
    return path.substr(0, path.find_last_of(pathSeparators) + 1);
}

} // namespace missive::detail

// ---- missive/addons/files/xx_hash.hpp
// XXH64: a fast checksum of bytes. It detects accidents, and is no defence against forgery.

#include <array>
#include <bit>
#include <cstdint>

namespace missive::detail {

inline std::uint64_t xxHash(Bytes bytes, std::uint64_t seed) noexcept {
    constexpr std::uint64_t prime1 = 0x9e3779b185ebca87U;
    constexpr std::uint64_t prime2 = 0xc2b2ae3d27d4eb4fU;
    constexpr std::uint64_t prime3 = 0x165667b19e3779f9U;
    constexpr std::uint64_t prime4 = 0x85ebca77c2b2ae63U;
    constexpr std::uint64_t prime5 = 0x27d4eb2f165667c5U;
    const auto mix = [](std::uint64_t lane, std::uint64_t word) {
        return std::rotl(lane + word * prime2, 31) * prime1;
    };
    const std::byte* at = bytes.data();
    const std::byte* const end = at + bytes.size();

    std::uint64_t hash = seed + prime5;
    if (end - at >= 32) {
        std::array lanes{seed + prime1 + prime2, seed + prime2, seed, seed - prime1};
        for (; end - at >= 32; at += 32) {
            lanes[0] = mix(lanes[0], load<std::uint64_t>(at));
            lanes[1] = mix(lanes[1], load<std::uint64_t>(at + 8));
            lanes[2] = mix(lanes[2], load<std::uint64_t>(at + 16));
            lanes[3] = mix(lanes[3], load<std::uint64_t>(at + 24));
        }
        hash = std::rotl(lanes[0], 1) + std::rotl(lanes[1], 7) + std::rotl(lanes[2], 12) +
               std::rotl(lanes[3], 18);
        for (const std::uint64_t lane : lanes) {
            hash = (hash ^ mix(0, lane)) * prime1 + prime4;
        }
    }
    hash += bytes.size();
    for (; end - at >= 8; at += 8) {
        hash = std::rotl(hash ^ mix(0, load<std::uint64_t>(at)), 27) * prime1 + prime4;
    }
    for (; end - at >= 4; at += 4) {
        hash = std::rotl(hash ^ (load<std::uint32_t>(at) * prime1), 23) * prime2 + prime3;
    }
    for (; at < end; ++at) {
        hash = std::rotl(hash ^ (load<std::uint8_t>(at) * prime5), 11) * prime1;
    }
    hash = (hash ^ (hash >> 33U)) * prime2;
    hash = (hash ^ (hash >> 29U)) * prime3;
    return hash ^ (hash >> 32U);
}

} // namespace missive::detail

// ---- missive/addons/files/file_protocol.hpp
// What a file server and its readers share: the asks for ranges of a file.
//
// The server keeps nothing between asks, so a reader that vanishes costs it nothing. Each range
// says which version of the file it is from, and the reader checks that they all agree. Where
// the file's times may miss a change, the reader also has the server read it all again.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace missive::detail {

inline constexpr std::string_view fileEndpointName = "missive.files";
inline constexpr const char* fileHasChanged = "the file changed while it was being read";

inline constexpr std::size_t rangesInFlight = 4;

// On the wire: a Kind, a Version and the bytes; or Refusal and the reason why.
struct FileRange {
    // A first range that says MayChange calls for a second reading. Release 0.1.0 takes it as
    // Stable.
    enum class Kind : std::uint8_t { Refusal, Stable, MayChange };

    struct Version {
        std::uint64_t size = 0;
        std::uint64_t stamp = 0;

        bool operator==(const Version&) const = default;
    };
    static constexpr std::size_t headerSize = 1 + sizeof(Version);

    // The server's side is a function that appends them, so that the disk is read straight into the
    // frame.
    std::function<void(ByteBuffer&)> produce{};
    ByteBuffer encoded{};

    void writeBytes(ByteBuffer& out) const { produce(out); }
    void readBytes(Bytes in) { encoded.append(in); }
};

struct ReadRange {
    static constexpr auto wireName = "missive.ReadRange";
    using Reply = FileRange;

    struct Span {
        std::uint64_t offset = 0;
        std::uint64_t length = 0;
    } span;
    std::string path;

    void writeBytes(ByteBuffer& out) const {
        store(out.extend(sizeof span), span);
        out.append(path);
    }
    void readBytes(Bytes in) {
        demand(in.size() >= sizeof span, "it is too short");
        span = load<Span>(in.data());
        path = asText(in.subspan(sizeof span));
    }
};

// Asks for the sum of the hashes of several ranges: that of `span`, and those of the same length
// that follow it. The sum stands in the reply in place of the bytes.
struct HashRanges : ReadRange {
    static constexpr auto wireName = "missive.HashRanges";
    static constexpr std::uint64_t count = 16; // about a millisecond of the server's time

    static std::uint64_t hashOf(Bytes range, std::uint64_t offset) noexcept {
        return xxHash(range, offset);
    }
};

using FileApi = Protocol<ReadRange, HashRanges>;

// Large enough to spread the cost of an ask; small enough to stay in the cache, and for other
// replies not to wait behind it.
inline std::uint64_t longestRange(const RpcEnvConfig& config) noexcept {
    constexpr std::size_t preferred = std::size_t{256} << 10U;
    return std::clamp(config.maxMessageBytes, FileRange::headerSize + 1,
                      FileRange::headerSize + preferred) -
           FileRange::headerSize;
}

} // namespace missive::detail

// ---- missive/addons/files/file_recheck.hpp
// Recheck: compares the ranges that a reader has received with a second reading by the server.
//
// The second reading begins after the first has ended. If every byte is the same in both, the
// reader has the file as it was in between.

#include <cstdint>

namespace missive::detail {

class Recheck {
public:
    explicit Recheck(std::uint64_t rangeSize) noexcept : rangeSize_(rangeSize) {}

    // The first reading, a range at a time.
    void addRange(Bytes range) noexcept {
        firstSum_ += HashRanges::hashOf(range, received_);
        received_ += range.size();
    }

    // The second: what to ask for next, and the answer to that.
    ReadRange::Span nextSpan() const noexcept { return {rechecked_, rangeSize_}; }
    void addAnswer(std::uint64_t sum) noexcept {
        secondSum_ += sum;
        rechecked_ += HashRanges::count * rangeSize_;
    }

    bool isComplete() const noexcept { return rechecked_ >= received_; }
    bool agrees() const noexcept { return firstSum_ == secondSum_; }

private:
    std::uint64_t rangeSize_;
    std::uint64_t received_ = 0;
    std::uint64_t rechecked_ = 0;
    std::uint64_t firstSum_ = 0;
    std::uint64_t secondSum_ = 0;
};

} // namespace missive::detail

// ---- missive/addons/files/file_uri.hpp
// FileUri: the name of a served file, missive://host:port/path.

#include <cstddef>
#include <string>
#include <string_view>

namespace missive::detail {

struct FileUri {
    RpcAddress address;
    std::string path; // decoded, without the first slash

    static FileUri parse(std::string_view uri) {
        const std::size_t scheme = uri.find("://");
        const std::size_t slash = scheme == uri.npos ? scheme : uri.find('/', scheme + 3);
        if (slash == uri.npos || slash + 1 == uri.size()) {
            throwInvalidAddress(uri, "expected missive://host:port/path");
        }
        return {RpcAddress::fromUrl(uri.substr(0, slash)),
                percentDecode(uri.substr(slash + 1), uri)};
    }

    std::string toUrl() const { return join({address.toUrl(), "/", percentEncode(path, "/")}); }
};

} // namespace missive::detail

// ---- missive/addons/files/range_reader.hpp
// RangeReader: reads a served file from start to end, with a few ranges on their way at a time.
//
// It decides which ranges to ask for, and whether what comes back fits. It waits for nothing
// itself. Threads: one at a time. Ownership: it may outlive its env.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

template <class Unused = void, class Api = FileApi>
class RangeReader {
public:
    RangeReader(const AnyEnv& env, FileUri uri)
        : env_(env.handle()), uri_(std::move(uri)), rangeSize_(longestRange(env.config())),
          server_(env.lazyEndpointRef<Api>(uri_.address, fileEndpointName)) {}

    const RpcEndpointRef<Api>& server() const noexcept { return server_; }
    bool hasBegun() const noexcept { return received_ > 0 || isAtEnd(); }
    bool isAtEnd() const noexcept { return hasAllRanges() && !recheck_; }
    std::uint64_t received() const noexcept { return received_; }
    std::uint64_t size() const noexcept { return version_->size; }

    // Before the end: the next reply, whose outcome is for accept(). The first call begins the
    // fetch.
    Future<FileRange> next() {
        if (hasAllRanges()) {
            return asks_[0] =
                       server_.template ask<HashRanges>(ReadRange{recheck_->nextSpan(), uri_.path});
        }
        if (asked_ == 0) {
            askFor(0);
            asked_ = rangeSize_;
        }
        return slotOf(received_);
    }

    // Returns the file's next bytes, which last until the next call. There are none while the
    // server reads the file again.
    Bytes accept(Result<FileRange> range) {
        if (!range) {
            throw explain(range.error());
        }
        if (range->produce) { // from this env, so it has not been encoded
            latest_.clear();
            range->produce(latest_);
        } else {
            std::swap(latest_, range->encoded);
        }
        const Bytes payload = checkHeader(latest_.bytes());
        return recheck_ && hasAllRanges() ? acceptHashes(payload) : acceptRange(payload);
    }

    // Gives up the ranges that are on their way.
    void abandon() const noexcept {
        for (const Future<FileRange>& ask : asks_) {
            ask.abort();
        }
    }

    RpcError failure(Errc code, std::string_view cause) const {
        return {code, join({"fetching ", retrying([this] { return uri_.toUrl(); }),
                            " failed: ", printable(cause)})};
    }
    RpcError envStopped() const { return failure(Errc::EnvStopped, "the env has shut down"); }

private:
    bool hasAllRanges() const noexcept { return version_ && received_ == version_->size; }

    Future<FileRange>& slotOf(std::uint64_t offset) {
        return asks_[offset / rangeSize_ % rangesInFlight];
    }

    void askFor(std::uint64_t offset) {
        slotOf(offset) =
            server_.template ask<ReadRange>(ReadRange::Span{offset, rangeSize_}, uri_.path);
    }

    Bytes checkHeader(Bytes encoded) {
        if (!encoded.empty() && load<FileRange::Kind>(encoded.data()) == FileRange::Kind::Refusal) {
            throw failure(Errc::FileNotFound, asText(encoded.subspan(1)));
        }
        if (encoded.size() < FileRange::headerSize) {
            throw failure(Errc::BadMessage, "the server's reply is too short");
        }
        const auto version = load<FileRange::Version>(encoded.data() + 1);
        const Bytes bytes = encoded.subspan(FileRange::headerSize);
        if (!version_) {
            // The server may send less at a time than was asked for.
            version_ = version;
            asked_ = rangeSize_ = std::clamp<std::uint64_t>(bytes.size(), 1, rangeSize_);
            if (load<FileRange::Kind>(encoded.data()) == FileRange::Kind::MayChange && size() > 0) {
                recheck_.emplace(rangeSize_);
            }
        }
        if (version != version_) {
            throw failure(Errc::FileNotFound, fileHasChanged);
        }
        return bytes;
    }

    void checkLength(Bytes payload, std::uint64_t expected) const {
        if (payload.size() != expected) {
            throw failure(Errc::BadMessage, "the server sent a range of the wrong length");
        }
    }

    Bytes acceptRange(Bytes bytes) {
        checkLength(bytes, std::min(rangeSize_, size() - received_));
        received_ += bytes.size();
        for (; asked_ < size() && asked_ - received_ < rangesInFlight * rangeSize_;
             asked_ += rangeSize_) {
            askFor(asked_);
        }
        if (recheck_) {
            recheck_->addRange(bytes);
            if (hasAllRanges()) {
                std::swap(withheld_, latest_);
                return {};
            }
        }
        return bytes;
    }

    Bytes acceptHashes(Bytes sum) {
        checkLength(sum, sizeof(std::uint64_t));
        recheck_->addAnswer(load<std::uint64_t>(sum.data()));
        if (!recheck_->isComplete()) {
            return {};
        }
        if (!recheck_->agrees()) {
            throw failure(Errc::FileNotFound, fileHasChanged);
        }
        recheck_.reset();
        return withheld_.bytes().subspan(FileRange::headerSize);
    }

    RpcError explain(const RpcError& error) const {
        if (env_.isStopping()) {
            return envStopped();
        }
        if (error.code() == Errc::EndpointNotFound) {
            return failure(Errc::FileNotFound, "that env serves no files");
        }
        return failure(error.code(), error.cause());
    }

    EnvHandle env_;
    FileUri uri_;
    std::uint64_t rangeSize_;
    RpcEndpointRef<Api> server_;
    std::optional<FileRange::Version> version_;
    std::uint64_t asked_ = 0;
    std::uint64_t received_ = 0;
    std::array<Future<FileRange>, rangesInFlight> asks_;
    ByteBuffer latest_;
    std::optional<Recheck> recheck_; // of a file that may change, until it has passed
    ByteBuffer withheld_;            // the last range, meanwhile
};

} // namespace missive::detail

// ---- missive/addons/files/blocking_reader.hpp
// BlockingReader: what a FileChannel reads from. It waits for each range.
//
// Threads: one at a time. Ownership: the channel owns it, and it may outlive its env.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

namespace missive::detail {

template <class Unused = void>
class BlockingReader final : public FileSource {
public:
    BlockingReader(const AnyEnv& env, FileUri uri) : reader_(env, std::move(uri)) {}

    std::size_t read(std::span<std::byte> into) override {
        fill();
        const std::size_t count = std::min(into.size(), unread_.size());
        std::copy_n(unread_.begin(), count, into.begin());
        unread_ = unread_.subspan(count);
        return count;
    }

    std::uint64_t size() override {
        if (!reader_.hasBegun()) {
            fill();
        }
        return reader_.size();
    }

private:
    void fill() {
        health_.value();
        while (unread_.empty() && !reader_.isAtEnd()) {
            try {
                unread_ = reader_.accept(reader_.next().result());
            } catch (const RpcError& error) {
                health_ = error;
                throw;
            } catch (const std::bad_alloc&) {
                // The range may have been counted, so reading on would skip it.
                health_ = reader_.failure(Errc::Overloaded, "this process ran out of memory");
                health_.value();
            }
        }
    }

    RangeReader<Unused> reader_;
    Bytes unread_;
    Result<void> health_;
};

} // namespace missive::detail

// ---- missive/addons/files/posix_file.hpp
// File, and the functions on paths, for every system but Windows. See file_status.hpp.
//
// Threads: one at a time for each File. Ownership: a File owns its descriptor.

#if !defined(_WIN32)

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

namespace missive::detail {

template <class Call>
auto systemCall(const Call& call) {
    for (;;) {
        if (const auto result = call(); result >= 0) {
            return result;
        }
        if (errno != EINTR) {
            throw std::runtime_error(std::generic_category().message(errno));
        }
    }
}

// Absolute, with every link followed. Empty if the path leads nowhere.
inline std::string realPath(const std::string& path) {
    const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
    return real ? real.get() : "";
}

inline FileKind kindAt(const std::string& path) noexcept {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
        return FileKind::Missing;
    }
    if (S_ISDIR(status.st_mode)) {
        return FileKind::Directory;
    }
    return S_ISREG(status.st_mode) ? FileKind::Regular : FileKind::Other;
}

inline void renameOver(const std::string& from, const std::string& to) {
    systemCall([&] { return std::rename(from.c_str(), to.c_str()); });
}

inline void removeFile(const std::string& path) noexcept {
    ::unlink(path.c_str());
}

// For a file name that nobody can guess.
inline std::uint64_t randomNameBits() {
    std::uint64_t bits = 0;
    systemCall([&] { return ::getentropy(&bits, sizeof bits); });
    return bits;
}

class File {
public:
    File() = default;
    File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
    File& operator=(File other) noexcept {
        std::swap(descriptor_, other.descriptor_);
        return *this;
    }
    ~File() {
        if (descriptor_ >= 0) {
            ::close(descriptor_);
        }
    }

    // Opens the real path `path`, which is `root` or below it. No link is followed from the root
    // down, so one that has appeared since the path was resolved cannot lead elsewhere.
    static File openBeneath(const std::string& root, const std::string& path) {
        File directory;
        std::size_t start = 0;
        for (std::size_t end = root.size(); end < path.size(); end = path.find('/', start)) {
            directory = directory.open(path.substr(start, end - start), O_DIRECTORY | passThrough);
            start = path.find_first_not_of('/', end);
        }
        // Without O_NONBLOCK, a FIFO that has taken the file's place would wait for a writer.
        return directory.open(path.substr(start), O_RDONLY | O_NONBLOCK | O_NOCTTY);
    }

    // A new file that is to take the place of `replaced`, which need not exist.
    static File create(const std::string& path, const std::string& replaced) {
        return File().open(path, O_WRONLY | O_CREAT | O_EXCL, modeToReplace(replaced));
    }

    // The same without a name until link(), so that it goes with the process. None if the system,
    // or that directory, has no such files.
    static std::optional<File> createUnnamed([[maybe_unused]] const std::string& replaced) {
#if defined(O_TMPFILE)
        struct stat status{};
        if (::stat(ownDescriptors, &status) == 0) { // /proc may not be mounted
            File file;
            file.descriptor_ = ::open((directoryOf(replaced) + '.').c_str(),
                                      O_WRONLY | O_TMPFILE | O_CLOEXEC, modeToReplace(replaced));
            if (file.descriptor_ >= 0) {
                return file;
            }
        }
#endif
        return std::nullopt;
    }

    FileStatus status() const {
        struct stat status{};
        systemCall([&] { return ::fstat(descriptor_, &status); });
        demand(S_ISREG(status.st_mode), notRegular);
        const auto wide = [](auto number) { return static_cast<std::uint64_t>(number); };
#if defined(__APPLE__)
        const std::array times{status.st_mtimespec, status.st_ctimespec};
#else
        const std::array times{status.st_mtim, status.st_ctim};
#endif
        return {wide(status.st_size),
                {wide(status.st_dev), wide(status.st_ino), wide(times[0].tv_sec),
                 wide(times[0].tv_nsec), wide(times[1].tv_sec), wide(times[1].tv_nsec)},
                std::chrono::seconds(times[1].tv_sec) +
                    std::chrono::microseconds(times[1].tv_nsec / 1000)};
    }

    std::size_t readSome(std::uint64_t offset, std::span<std::byte> into) const {
        return static_cast<std::size_t>(systemCall([&] {
            return ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
        }));
    }

    std::size_t writeSome(Bytes bytes) const {
        return static_cast<std::size_t>(
            systemCall([&] { return ::write(descriptor_, bytes.data(), bytes.size()); }));
    }

    // Returns once the contents would survive a loss of power, if the file system can tell.
    void sync() const {
#if defined(F_FULLFSYNC)
        if (::fcntl(descriptor_, F_FULLFSYNC) == 0) { // on macOS, fsync() leaves the drive's cache
            return;
        }
#endif
        systemCall([&] { return ::fsync(descriptor_) == 0 || errno == EINVAL ? 0 : -1; });
    }

    // Gives an unnamed file its name. Returns false if that is taken.
    bool link(const std::string& path) const {
        File copy; // closing any descriptor reports a failed write, and the name must come after
        copy.descriptor_ = systemCall([&] { return ::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0); });
        copy.close();
        const std::string self = ownDescriptors + std::to_string(descriptor_);
        bool isLinked = false;
        systemCall([&] {
            isLinked =
                ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
            return isLinked || errno == EEXIST ? 0 : -1;
        });
        return isLinked;
    }

    // A network file system may report a failed write only now.
    void close() {
        const int descriptor = std::exchange(descriptor_, -1);
        systemCall([&] { return ::close(descriptor) == 0 || errno == EINTR ? 0 : -1; });
    }

    int descriptor() const noexcept { return descriptor_; }

private:
    static constexpr const char* ownDescriptors = "/proc/thread-self/fd/";

    // Whoever opens a file keeps that access, so a replacement is private from the start.
    static mode_t modeToReplace(const std::string& path) noexcept {
        return kindAt(path) == FileKind::Missing ? 0666U : 0600U;
    }

#if defined(O_PATH)
    static constexpr int passThrough = O_PATH; // needs no permission to list the directory
#else
    static constexpr int passThrough = O_RDONLY;
#endif

    File open(const std::string& name, int flags, mode_t mode = 0) const {
        File file;
        file.descriptor_ = systemCall([&] {
            return ::openat(descriptor_ >= 0 ? descriptor_ : AT_FDCWD, name.c_str(),
                            flags | O_NOFOLLOW | O_CLOEXEC, mode);
        });
        return file;
    }

    int descriptor_ = -1;
};

} // namespace missive::detail

#endif

// ---- missive/addons/files/windows_file.hpp
// File, and the functions on paths, for Windows. Paths are UTF-8. See file_status.hpp.
//
// Threads: one at a time for each File. Ownership: a File owns its handle.

#if defined(_WIN32)

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <system_error>

#include <winsock2.h> // brings windows.h, in the order that Asio needs

namespace missive::detail {

inline void checkCall(bool hasSucceeded) {
    if (!hasSucceeded) {
        throw std::runtime_error(std::system_category().message(static_cast<int>(GetLastError())));
    }
}

inline std::filesystem::path widePath(const std::string& path) {
    return std::filesystem::path(std::u8string(path.begin(), path.end())).make_preferred();
}

inline FileKind kindAt(const std::string& path) {
    const DWORD attributes = GetFileAttributesW(widePath(path).c_str());
    if (attributes == INVALID_FILE_ATTRIBUTES) {
        return FileKind::Missing;
    }
    return (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? FileKind::Directory : FileKind::Regular;
}

inline void renameOver(const std::string& from, const std::string& to) {
    checkCall(MoveFileExW(widePath(from).c_str(), widePath(to).c_str(), MOVEFILE_REPLACE_EXISTING));
}

inline void removeFile(const std::string& path) noexcept {
    DeleteFileW(widePath(path).c_str());
}

inline std::uint64_t randomNameBits() {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
}

class File {
public:
    File() = default;
    File(const std::string& path, DWORD access, DWORD disposition,
         SECURITY_ATTRIBUTES* security = nullptr) {
        const HANDLE handle = CreateFileW(
            widePath(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
            security, disposition, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
        checkCall(handle != INVALID_HANDLE_VALUE);
        handle_.reset(handle);
    }

    // The handle says where the path has really led.
    static File openBeneath(const std::string& /*root*/, const std::string& path) {
        File file(path, GENERIC_READ, OPEN_EXISTING);
        demand(file.realPath() == path, noSuchFile);
        return file;
    }

    // A new file, with the access list of the one that it is to replace.
    static File create(const std::string& path, const std::string& replaced) {
        const std::filesystem::path old = widePath(replaced);
        DWORD size = 0;
        GetFileSecurityW(old.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
        if (size == 0) { // there is no such file, or its file system has no access lists
            checkCall(GetLastError() != ERROR_ACCESS_DENIED);
            return {path, GENERIC_WRITE, CREATE_NEW};
        }
        const auto list = std::make_unique<std::byte[]>(size);
        checkCall(
            GetFileSecurityW(old.c_str(), DACL_SECURITY_INFORMATION, list.get(), size, &size));
        SECURITY_ATTRIBUTES security{sizeof security, list.get(), FALSE};
        return {path, GENERIC_WRITE, CREATE_NEW, &security};
    }

    // Windows has no files without a name.
    static std::optional<File> createUnnamed(const std::string& /*replaced*/) {
        return std::nullopt;
    }
    bool link(const std::string& /*path*/) const { return false; }

    std::string realPath() const {
        std::wstring wide(32'768, L'\0');
        wide.resize(GetFinalPathNameByHandleW(handle_.get(), wide.data(), 32'768, 0));
        const std::u8string text = std::filesystem::path(wide).u8string();
        std::string path(text.begin(), text.end());
        std::ranges::replace(path, '\\', '/');
        return path;
    }

    FileStatus status() const {
        BY_HANDLE_FILE_INFORMATION info{};
        checkCall(GetFileInformationByHandle(handle_.get(), &info));
        demand(GetFileType(handle_.get()) == FILE_TYPE_DISK, notRegular);
        constexpr std::chrono::seconds from1601To1970(11'644'473'600);
        const std::chrono::microseconds written(
            ((std::uint64_t{info.ftLastWriteTime.dwHighDateTime} << 32U) |
             info.ftLastWriteTime.dwLowDateTime) /
            10);
        return {(std::uint64_t{info.nFileSizeHigh} << 32U) | info.nFileSizeLow,
                {info.dwVolumeSerialNumber, info.nFileIndexHigh, info.nFileIndexLow,
                 info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime},
                written - from1601To1970};
    }

    std::size_t readSome(std::uint64_t offset, std::span<std::byte> into) const {
        OVERLAPPED place{};
        place.Offset = static_cast<DWORD>(offset);
        place.OffsetHigh = static_cast<DWORD>(offset >> 32U);
        DWORD count = 0;
        checkCall(
            ReadFile(handle_.get(), into.data(), static_cast<DWORD>(into.size()), &count, &place) ||
            GetLastError() == ERROR_HANDLE_EOF);
        return count;
    }

    std::size_t writeSome(Bytes bytes) const {
        DWORD count = 0;
        checkCall(WriteFile(handle_.get(), bytes.data(), static_cast<DWORD>(bytes.size()), &count,
                            nullptr));
        return count;
    }

    void sync() const { checkCall(FlushFileBuffers(handle_.get())); }

    void close() { checkCall(CloseHandle(handle_.release())); }

private:
    struct Closer {
        void operator()(HANDLE handle) const noexcept { CloseHandle(handle); }
    };
    std::unique_ptr<void, Closer> handle_;
};

inline std::string realPath(std::string path) {
    // Windows takes a path with the prefix of a real one literally.
    for (const std::string_view needless : {"/./", "//"}) {
        for (std::size_t at = 0; (at = path.find(needless, 2)) != std::string::npos;) {
            path.erase(at, needless.size() - 1);
        }
    }
    try {
        return File(path, 0, OPEN_EXISTING).realPath();
    } catch (const std::runtime_error&) {
        return {};
    }
}

} // namespace missive::detail

#endif

// ---- missive/addons/files/file_access.hpp
// Passing on who may use a file to the file that replaces it.
//
// Promises: nobody gains access but the user of this process. Whatever cannot be passed on narrows
// the access instead. The set-id and sticky bits are never passed on.

#include <cerrno>
#include <cstddef>
#include <string>

#if !defined(_WIN32)
#include <sys/stat.h>
#include <unistd.h>
#endif
#if defined(__linux__)
#include <sys/xattr.h>
#endif

namespace missive::detail {

#if defined(__linux__)

// Gives `file` the access control list of `path`, or none, in place of any from its directory.
// Returns whether the two now agree. A list means something else under another group.
inline bool copyAccessList(const std::string& path, const File& file, bool hasSameGroup) {
    constexpr const char* attribute = "system.posix_acl_access";
    const auto isAbsent = [] { return errno == ENODATA || errno == ENOTSUP; };
    std::string list(std::size_t{64} << 10U, '\0'); // the limit for any attribute
    const ssize_t size = ::getxattr(path.c_str(), attribute, list.data(), list.size());
    if (size < 0) {
        return isAbsent() && (::fremovexattr(file.descriptor(), attribute) == 0 || isAbsent());
    }
    return hasSameGroup && ::fsetxattr(file.descriptor(), attribute, list.data(),
                                       static_cast<std::size_t>(size), 0) == 0;
}

#elif !defined(_WIN32)

inline bool copyAccessList(const std::string& /*path*/, const File& /*file*/,
                           bool /*hasSameGroup*/) {
    return true;
}

#endif

#if !defined(_WIN32)

// In a directory such as /tmp, anyone can put a file or a link where a download will land.
inline bool mayBePlanted(const std::string& path, uid_t self) {
    struct stat directory{};
    struct stat entry{};
    systemCall([&] { return ::stat((directoryOf(path) + '.').c_str(), &directory); });
    systemCall([&] { return ::lstat(path.c_str(), &entry); });
    return (directory.st_mode & S_ISVTX) != 0 && entry.st_uid != self &&
           entry.st_uid != directory.st_uid;
}

// `file` is new, and nobody else can have opened it yet.
inline void copyAccess(const std::string& path, const File& file) {
    constexpr auto sameUser = static_cast<uid_t>(-1);
    constexpr auto sameGroup = static_cast<gid_t>(-1);
    const int descriptor = file.descriptor();
    struct stat old{};
    struct stat own{};
    systemCall([&] { return ::stat(path.c_str(), &old); });
    systemCall([&] { return ::fstat(descriptor, &own); });

    const bool isTrusted = !mayBePlanted(path, own.st_uid);
    const bool hasSameGroup =
        isTrusted && (old.st_gid == own.st_gid || ::fchown(descriptor, sameUser, old.st_gid) == 0);
    mode_t mode = old.st_mode & S_IRWXU;
    if (isTrusted && copyAccessList(path, file, hasSameGroup)) {
        // Under another group, users move between "group" and "others" in both directions.
        const mode_t common = old.st_mode & (old.st_mode >> 3U) & S_IRWXO;
        mode |= hasSameGroup ? old.st_mode & (S_IRWXG | S_IRWXO) : (common << 3U) | common;
    }
    // This fails where a file system, such as FAT, gives all its files the same mode.
    if (::fchmod(descriptor, mode) != 0) {
        demand((own.st_mode & ~old.st_mode & (S_IRWXG | S_IRWXO)) == 0,
               "its permissions cannot be kept");
    }
    // A process that may give a file away, but not manage it afterwards, could not link it.
    if (isTrusted && old.st_uid != own.st_uid && ::fchown(descriptor, old.st_uid, sameGroup) == 0 &&
        ::fchmod(descriptor, mode) != 0) {
        systemCall([&] { return ::fchown(descriptor, own.st_uid, sameGroup); });
    }
}

#else

// File::create() has done it, since Windows takes a file's access list when it is created.
inline void copyAccess(const std::string& /*path*/, const File& /*file*/) {}

#endif

} // namespace missive::detail

// ---- missive/addons/files/file_destination.hpp
// PartialFile: a download's outcome, and the names of its file. They are one object so that an
// abort removes the temporary file before the waiter hears of it.
//
// Promises: once it has ended, either it has succeeded and the file is in place, or the temporary
// file is gone and the destination is as it was. A file that it replaces goes only once the new one
// is on the disk.
// Threads: any.
// Ownership: the Download owns it. An abort borrows it for a moment.

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace missive::detail {

template <class Unused = void>
class PartialFile {
public:
    static std::shared_ptr<PartialFile>
    start(EnvHandle env, const RpcEndpointRef<Protocol<>>& server, const std::string& path) {
        auto destination = std::make_shared<PartialFile>(std::move(env), path);
        // Weak, since the promise keeps its hook, and the destination its promise.
        destination->outcome_ = Outcome(server, [weak = std::weak_ptr(destination)] {
            if (const auto alive = weak.lock()) {
                alive->abort();
            }
        });
        return destination;
    }

    PartialFile(EnvHandle env, const std::string& path)
        : env_(std::move(env)), path_(path), temporary_(directoryOf(path) + ".missive-") {
        appendHex(temporary_, randomNameBits(), 16);
    }

    Future<void> future() const { return outcome_.future(); }
    bool hasEnded() const { return outcome_.hasOutcome(); }
    const std::string& path() const noexcept { return path_; }

    // `writer` is stopped if the download is aborted.
    File create(RpcEndpointRef<Protocol<>> writer) {
        hasFileToReplace(); // refuses a directory or a device before anything is fetched
        const auto guard = lockUnlessDiscarded();
        writer_ = std::move(writer);
        std::optional<File> unnamed = File::createUnnamed(path_);
        File file = unnamed ? std::move(*unnamed) : File::create(temporary_, path_);
        state_ = unnamed ? State::Unnamed : State::Temporary;
        return file;
    }

    // Takes the file from create(), once it is whole.
    void commit(File file) {
        if (!linkInPlace(file)) {
            renameInPlace(file);
        }
        file = {}; // the waiter may run it at once, which fails while it is open for writing
        outcome_.setValue();
    }

    // Does nothing if the download has ended.
    void fail(const RpcError& error) {
        if (!env_.isInherited() && discard()) {
            outcome_.setError(error);
        }
    }

private:
    using Outcome = missive::Promise<void>;

    enum class State : std::uint8_t { NoFile, Unnamed, Temporary, InPlace, Discarded };

    // Returns whether this call has ended the download.
    bool discard() noexcept {
        const std::lock_guard guard(mutex_);
        if (state_ == State::InPlace || state_ == State::Discarded) {
            return false;
        }
        if (state_ == State::Temporary) {
            removeFile(temporary_);
        }
        state_ = State::Discarded;
        return true;
    }

    void abort() {
        discard();
        // Neither state_ nor writer_ changes after that.
        if (state_ == State::InPlace) {
            outcome_.setValue();
        } else if (writer_) {
            env_.stop(writer_);
        }
    }

    std::unique_lock<std::mutex> lockUnlessDiscarded() {
        std::unique_lock guard(mutex_);
        demand(state_ != State::Discarded, "it was given up");
        return guard;
    }

    bool hasFileToReplace() const {
        const FileKind old = kindAt(path_);
        demand(old == FileKind::Missing || old == FileKind::Regular, notRegular);
        return old == FileKind::Regular;
    }

    // The short way, for an unnamed file whose name is free.
    bool linkInPlace(const File& file) {
        const auto guard = lockUnlessDiscarded();
        if (state_ == State::Unnamed && file.link(path_)) {
            state_ = State::InPlace;
        }
        return state_ == State::InPlace;
    }

    void renameInPlace(File& file) {
        if (hasFileToReplace()) {
            copyAccess(path_, file);
            file.sync(); // slow, so an abort must not have to wait for it
        }
        const auto guard = lockUnlessDiscarded();
        if (state_ == State::Unnamed) {
            demand(file.link(temporary_), "its temporary name is taken");
            state_ = State::Temporary;
        }
        file.close();
        renameOver(temporary_, path_);
        state_ = State::InPlace;
    }

    const EnvHandle env_;
    const std::string path_;
    std::string temporary_;
    Outcome outcome_;

    std::mutex mutex_; // guards the rest
    State state_ = State::NoFile;
    RpcEndpointRef<Protocol<>> writer_;
};

} // namespace missive::detail

// ---- missive/addons/files/file_download.hpp
// Download: an endpoint that writes ranges to a temporary file, and puts it in place when it is
// whole.
//
// Threads: its own turns. Until it stops, it always waits for one reply of the server.
// Ownership: the env owns it, and it stops itself when the download has ended.

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <utility>

namespace missive::detail {

template <class Unused = void>
class Download : public RpcEndpoint<Protocol<>> {
    using Reader = RangeReader<Unused>;

public:
    static Future<void> start(const AnyEnv& env, FileUri uri, const std::string& path,
                              OnProgress onProgress) {
        Reader reader(env, std::move(uri));
        reader.next(); // the first range travels while the endpoint starts and creates the file
        const auto destination = PartialFile<Unused>::start(env.handle(), reader.server(), path);
        const RpcError tooLate = reader.envStopped();
        try {
            if (env.hasWorkers()) {
                env.spawn<Download>(std::move(reader), destination, std::move(onProgress));
            } else {
                env.spawn<Download>(Isolated(), std::move(reader), destination,
                                    std::move(onProgress));
            }
        } catch (const RpcError&) {
            destination->fail(tooLate);
        }
        return destination->future();
    }

    Download(Reader reader, std::shared_ptr<PartialFile<Unused>> destination, OnProgress onProgress)
        : reader_(std::move(reader)), destination_(std::move(destination)),
          onProgress_(std::move(onProgress)) {}

    void onStart() {
        try {
            file_ = destination_->create(self());
            awaitNext();
        } catch (...) {
            failWithCurrentException();
        }
    }

    void onStop() {
        if (!destination_->hasEnded()) {
            destination_->fail(reader_.envStopped());
        }
        reader_.abandon();
    }

private:
    void awaitNext() {
        reader_.next().then([this](Result<FileRange> range) {
            try {
                write(std::move(range));
            } catch (...) {
                failWithCurrentException();
            }
        });
    }

    void write(Result<FileRange> range) {
        // On a virtual machine, larger writes stalled while the kernel cleared pages for its cache.
        constexpr std::size_t longestWrite = std::size_t{64} << 10U;
        Bytes bytes = reader_.accept(std::move(range));
        const bool hasProgressed = !bytes.empty() || reader_.isAtEnd();
        while (!bytes.empty()) {
            bytes =
                bytes.subspan(file_.writeSome(bytes.first(std::min(bytes.size(), longestWrite))));
        }
        if (hasProgressed) {
            report();
            if (env().isInherited()) {
                return; // onProgress has forked, and the file is the parent's
            }
        }
        if (reader_.isAtEnd()) {
            destination_->commit(std::move(file_));
            stop();
        } else {
            awaitNext();
        }
    }

    void report() {
        try {
            if (onProgress_ && !destination_->hasEnded()) {
                onProgress_(reader_.received(), reader_.size());
            }
        } catch (...) {
            throw reader_.failure(Errc::Aborted,
                                  join({"onProgress threw: ", textOf(std::current_exception())}));
        }
    }

    void failWithCurrentException() {
        try {
            throw;
        } catch (const RpcError& error) {
            destination_->fail(error);
        } catch (const std::exception& error) {
            destination_->fail(reader_.failure(
                Errc::FileNotFound,
                join({"cannot write \"", destination_->path(), "\": ", error.what()})));
        }
        stop();
    }

    Reader reader_;
    std::shared_ptr<PartialFile<Unused>> destination_;
    OnProgress onProgress_;
    File file_;
};

} // namespace missive::detail

// ---- missive/addons/files/file_catalog.hpp
// FileCatalog: which paths of this machine an env serves, and under which URIs.
//
// Threads: any.
// Ownership: the FileServer's handles and the FileEndpoint share it.

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace missive::detail {

inline constexpr std::string_view singleFiles = "files/";

// Call this before taking a lock: in a forked child, it may be held for good.
inline void refuseInChild(const EnvHandle& env) {
    if (env.isInherited()) {
        throw RpcError(Errc::EnvStopped, "the env belongs to the process that forked this one");
    }
}

// `relative` comes from a peer. It is empty, or begins with a slash.
inline File openServed(const std::string& root, const std::string& relative) {
    demand(!root.empty(), noSuchFile);
    demand(relative.find('\0') == relative.npos && (relative + '/').find("/../") == relative.npos,
           noSuchFile);
    const std::string path = realPath(root + relative);
    demand(path == root || path.starts_with(root.ends_with('/') ? root : root + '/'), noSuchFile);
    // Checked before as well as after, since merely opening a device may have an effect.
    demand(kindAt(path) == FileKind::Regular, notRegular);
    return File::openBeneath(root, path);
}

// A template, like the other classes here, so that a program without files does not compile it.
template <class Unused = void>
class FileCatalog final : public ServedFiles {
public:
    explicit FileCatalog(const AnyEnv& env) : env_(env.handle()), address_(env.address()) {}

    std::string addFile(const std::string& path, std::optional<std::string_view> name) override {
        const std::string root = resolve(path, FileKind::Regular);
        const std::string ownName = path.substr(directoryOf(path).size());
        return add(join({singleFiles, segment(name.value_or(ownName))}), root, Repeat::IfSame);
    }

    std::string addDirectory(std::string_view prefix, const std::string& path,
                             bool mayBeInUse) override {
        return add(keyOf(prefix), resolve(path, FileKind::Directory),
                   mayBeInUse ? Repeat::Always : Repeat::Never);
    }

    bool remove(std::string_view uri) override {
        const FileUri entry = FileUri::parse(uri);
        refuseInChild(env_);
        const std::lock_guard guard(mutex_);
        return entry.address == address_ && roots_.erase(entry.path) > 0;
    }

    // Empty if nothing is served under that key.
    std::string rootOf(const std::string& key) const {
        const std::lock_guard guard(mutex_);
        const auto found = roots_.find(key);
        return found != roots_.end() ? found->second : std::string();
    }

private:
    // When a key that is in use may be added again.
    enum class Repeat : std::uint8_t { Never, IfSame, Always };

    static std::string segment(std::string_view text) {
        std::string bare(text.substr(0, text.find_last_not_of('/') + 1));
        bare.erase(0, bare.find_first_not_of('/'));
        if (bare.empty() || bare == "." || bare == ".." || bare.find('/') != bare.npos) {
            throwInvalidAddress(text, "a prefix or a file's name must be one path segment");
        }
        return bare;
    }

    static std::string keyOf(std::string_view prefix) {
        std::string key = segment(prefix);
        if (key + '/' == singleFiles) {
            throw RpcError(Errc::NameTaken, "the prefix \"files\" is reserved for addFile()");
        }
        return key;
    }

    static RpcError refusal(Errc code, const std::string& path, const std::string& why) {
        return {code, printable(join({"cannot serve \"", path, "\": ", why}))};
    }

    static std::string resolve(const std::string& path, FileKind wanted) {
        try {
            const FileKind found = kindAt(path);
            demand(found != FileKind::Missing, noSuchFile);
            demand(found == wanted,
                   wanted == FileKind::Regular ? notRegular : "it is not a directory");
            std::string root = realPath(path);
            if (wanted == FileKind::Regular) {
                openServed(root, {}); // the owner should be the first to hear if that fails
            }
            return root;
        } catch (const std::runtime_error& error) {
            throw refusal(Errc::FileNotFound, path, error.what());
        }
    }

    std::string add(const std::string& key, const std::string& root, Repeat repeat) {
        std::string uri = FileUri{address_, key}.toUrl();
        refuseInChild(env_);
        const std::lock_guard guard(mutex_);
        const auto [entry, isNew] = roots_.emplace(key, root);
        if (!isNew &&
            (repeat == Repeat::IfSame ? entry->second != root : repeat == Repeat::Never)) {
            throw refusal(Errc::NameTaken, root,
                          join({uri, " already serves \"", entry->second, "\""}));
        }
        return uri;
    }

    const EnvHandle env_;
    const RpcAddress address_;

    mutable std::mutex mutex_; // guards roots_
    // The real path of each entry, by the path of its URI: "files/NAME", or a directory's prefix.
    std::map<std::string, std::string> roots_;
};

} // namespace missive::detail

// ---- missive/addons/files/file_changes.hpp
// Whether a file's times can be relied on to show a change of its contents.
//
// They miss a write through a mapping whose page is dirty already, the rest of a write() that has
// begun, and a write in the same tick of the file system's clock as the one before.

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>

#if defined(__linux__)
#include <csignal>

#include <fcntl.h>
#include <sys/vfs.h>
#endif

namespace missive::detail {

enum class Writers : std::uint8_t { None, Some, Unknown };

#if defined(__linux__)

// An overlay does not count the mappings of its files, nor a network file system those elsewhere.
inline bool knowsItsWriters(const File& file) noexcept {
    constexpr auto ext4XfsBtrfsF2fsZfsTmpfs = std::to_array<std::uint32_t>(
        {0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0x2fc12fc1, 0x01021994});
    struct statfs system{};
    return ::fstatfs(file.descriptor(), &system) == 0 &&
           std::ranges::count(ext4XfsBtrfsF2fsZfsTmpfs, static_cast<std::uint32_t>(system.f_type)) >
               0;
}

// Linux grants a file's owner a read lease only if nobody has it open or mapped for writing.
inline Writers writersOf(const File& file) noexcept {
    // A writer that comes in the moment of the lease causes a signal. SIGIO, the default, would
    // end the process; SIGURG is ignored.
    if (!knowsItsWriters(file) || ::fcntl(file.descriptor(), F_SETSIG, SIGURG) != 0) {
        return Writers::Unknown;
    }
    if (::fcntl(file.descriptor(), F_SETLEASE, F_RDLCK) != 0) {
        return errno == EAGAIN ? Writers::Some : Writers::Unknown;
    }
    ::fcntl(file.descriptor(), F_SETLEASE, F_UNLCK);
    return Writers::None;
}

#else

inline Writers writersOf(const File& /*file*/) noexcept {
    return Writers::Unknown;
}

#endif

// Call this after taking `status`, and before reading.
inline bool mayChangeUnseen(const File& file, const FileStatus& status) noexcept {
    using namespace std::chrono_literals;
    const auto age = std::chrono::system_clock::now().time_since_epoch() - status.changedAt;
    // A kernel's clock ticks every 10 ms at the slowest. FAT keeps its times in steps of 2 s.
    const std::chrono::milliseconds tick = status.changedAt % 1s == 0s ? 3s : 20ms;
    if (age < tick) {
        return true;
    }
    // Linux writes a dirty page out within 35 s, and the next write to it changes the times again.
    const Writers writers = writersOf(file);
    return writers == Writers::Some || (writers == Writers::Unknown && age < 1min);
}

} // namespace missive::detail

// ---- missive/addons/files/file_endpoint.hpp
// FileEndpoint: answers the asks for ranges of the files in a FileCatalog.
//
// It keeps nothing between asks. The disk is read by whoever encodes the reply.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace missive::detail {

// Appends the part of `span` that lies within the file, and returns it.
inline Bytes appendBytes(const File& file, const FileStatus& status, ReadRange::Span span,
                         ByteBuffer& out) {
    const std::uint64_t offset = std::min(span.offset, status.size);
    const std::uint64_t left = status.size - offset;
    // One byte past the end exposes a file that is longer than it claims, as those in /proc are.
    const std::size_t room = std::min(span.length, left + 1);
    const std::size_t start = out.size();
    std::byte* const bytes = out.extend(room);

    std::size_t filled = 0;
    for (std::size_t count = 1; count > 0 && filled < room; filled += count) {
        count = file.readSome(offset + filled, {bytes + filled, room - filled});
    }
    demand(filled == std::min(span.length, left) && file.status() == status, fileHasChanged);
    out.truncate(start + filled);
    return {bytes, filled};
}

inline void appendHeader(FileRange::Kind kind, const FileStatus& status, ByteBuffer& out) {
    std::byte* const header = out.extend(FileRange::headerSize);
    store(header, kind);
    store(header + 1, FileRange::Version{status.size,
                                         wireIdOf(asText(std::as_bytes(std::span(status.marks))))});
}

inline void appendRange(const File& file, ReadRange::Span span, ByteBuffer& out) {
    using Kind = FileRange::Kind;
    const FileStatus status = file.status();
    const bool mayChange = span.offset == 0 && mayChangeUnseen(file, status);
    const bool isWhole = status.size <= span.length;
    appendHeader(mayChange && !isWhole ? Kind::MayChange : Kind::Stable, status, out);
    const Bytes bytes = appendBytes(file, status, span, out);
    // A file of one range is read again here, which saves its reader a round trip.
    if (mayChange && isWhole) {
        ByteBuffer again;
        demand(asText(appendBytes(file, status, span, again)) == asText(bytes), fileHasChanged);
    }
}

inline void appendHashes(const File& file, ReadRange::Span span, ByteBuffer& out) {
    const FileStatus status = file.status();
    ByteBuffer range;
    std::uint64_t sum = 0;
    for (std::uint64_t done = 0; done < HashRanges::count && span.offset < status.size; ++done) {
        range.clear();
        sum += HashRanges::hashOf(appendBytes(file, status, span, range), span.offset);
        span.offset += span.length;
    }
    appendHeader(FileRange::Kind::Stable, status, out);
    store(out.extend(sizeof sum), sum);
}

template <class Unused = void>
class FileEndpoint : public RpcEndpoint<FileApi> {
public:
    FileEndpoint(std::shared_ptr<FileCatalog<Unused>> catalog, const RpcEnvConfig& config)
        : catalog_(std::move(catalog)), longestRange_(longestRange(config)) {}

    FileRange receive(const ReadRange& ask) const { return answer(ask, appendRange); }
    FileRange receive(const HashRanges& ask) const { return answer(ask, appendHashes); }

private:
    using Append = void (*)(const File& file, ReadRange::Span span, ByteBuffer& out);

    FileRange answer(const ReadRange& ask, Append append) const {
        const ReadRange::Span span{ask.span.offset, std::min(ask.span.length, longestRange_)};
        const std::size_t skipped = ask.path.starts_with(singleFiles) ? singleFiles.size() : 0;
        const std::size_t keyEnd = std::min(ask.path.find('/', skipped), ask.path.size());
        return {[root = catalog_->rootOf(ask.path.substr(0, keyEnd)),
                 relative = ask.path.substr(keyEnd), span, append](ByteBuffer& out) {
            const std::size_t start = out.size();
            try {
                append(openServed(root, relative), span, out);
            } catch (const std::runtime_error& error) {
                out.truncate(start);
                store(out.extend(1), FileRange::Kind::Refusal);
                out.append(error.what());
            }
        }};
    }

    std::shared_ptr<FileCatalog<Unused>> catalog_;
    std::uint64_t longestRange_;
};

} // namespace missive::detail

// ---- missive/addons/files/files_impl.hpp
// The definitions of what files.hpp declares, and with them the whole add-on.

#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

namespace missive::detail {

// A pool replaces a worker that waits for the disk. The application's own loop cannot, so there
// the file server and each download get a thread.

template <class Unused>
FileServer& fileServerOf(const AnyEnv& env, FileServerSlot& slot) {
    refuseInChild(env.handle());
    const std::lock_guard guard(slot.mutex);
    if (!slot.server) {
        using Endpoint = FileEndpoint<Unused>;
        const auto catalog = std::make_shared<FileCatalog<Unused>>(env);
        if (env.hasWorkers()) {
            env.setupEndpoint<Endpoint>(fileEndpointName, catalog, env.config());
        } else {
            env.setupEndpoint<Endpoint>(fileEndpointName, Isolated(), catalog, env.config());
        }
        slot.server = Access::make<FileServer>(catalog);
    }
    return *slot.server;
}

template <class Unused>
FileChannel openChannelOn(const AnyEnv& env, std::string_view uri) {
    return Access::make<FileChannel>(
        std::make_unique<BlockingReader<Unused>>(env, FileUri::parse(uri)));
}

template <class Unused>
Future<void> downloadOn(const AnyEnv& env, std::string_view uri, const FilePath& path,
                        OnProgress onProgress) {
    return Download<Unused>::start(env, FileUri::parse(uri), path.text(), std::move(onProgress));
}

} // namespace missive::detail

// ---- missive/detail/base/on_last_release.hpp
// OnLastRelease: calls a function when the last copy of it is gone.

#include <utility>

namespace missive::detail {

class OnLastRelease {
public:
    void then(Action next) const { shared_->next = std::move(next); }

private:
    struct Shared final : Counted {
        Action next;
        ~Shared() override { next(); }
    };

    Ptr<Shared> shared_ = retrying([] { return make<Shared>(); });
};

} // namespace missive::detail

// ---- missive/detail/policies/marker.hpp
// Marker: follows a waiting sender's messages through a full mailbox, and lets that sender go on
// when they have been handled. Without it, a mailbox that is full of one source's held messages
// would hold up every other sender too.

#include <memory>

namespace missive::detail {

class Marker final : public Envelope {
public:
    Marker(Promise& room, SourceId sender) noexcept
        : Envelope(Kind::Marker, sender), room_(&room) {}

    // Any thread may call this.
    void open(Behaviour* /*object*/) override { std::unique_ptr<Marker>(this)->room_->succeed(); }

    // Adds a marker to a list that may last long, and drops from its front those whose senders
    // have stopped waiting.
    static void keep(Envelope& marker, EnvelopeList& markers) noexcept {
        markers.push(marker);
        while (!markers.empty() && static_cast<Marker*>(markers.front())->room_->isSettled()) {
            delete markers.pop();
        }
    }

private:
    Ptr<Promise> room_;
};

} // namespace missive::detail

// ---- missive/detail/policies/concurrency.hpp
// Concurrency: runs each handler of an endpoint as a job of its own, so that they overlap.
//
// Timers and then() callbacks still run one at a time, in the cell's turn. A message counts as load
// until its handler has ended, however often that is suspended on the way.
//
// Threads: the hooks are the cell's turn; handlers end on any thread.

#include <cstddef>
#include <utility>

namespace missive::detail {

class Concurrency final : public Policy {
public:
    Concurrency(Cell& cell, std::size_t mostJobs) noexcept
        : Policy(Rank::Concurrency), cell_(cell), mostJobs_(mostJobs) {
        cell.callbacks().shareBetweenThreads();
    }

    bool intercept(Envelope& envelope) noexcept override {
        currentContext.awaitHoldsMailbox = cell_.isStarting();
        if (envelope.kind == Envelope::Kind::Marker) {
            return keepBehindHandlers(envelope);
        }
        const bool isResumption = envelope.kind == Envelope::Kind::Resumption && !envelope.isSignal;
        if (!envelope.isMessage() && !isResumption) {
            return false;
        }
        startJob(envelope);
        return true;
    }

    bool mayFinish() noexcept override {
        const Locked guard(lock_);
        wantsSignal_ = jobs_ > 0;
        return jobs_ == 0;
    }

private:
    // One message whose handler has begun and not ended. Its job and its coroutine each hold it.
    struct Lease final : Counted, Pooled {
        Lease(Concurrency& owner, const Envelope& message) noexcept
            : policy(&owner), cell(&owner.cell_) {
            receipt.add(message);
            const Locked guard(owner.lock_);
            owner.leases_.push(*this);
        }
        ~Lease() override {
            if (!isInherited()) {
                policy->end(*this);
            }
        }

        Ptr<Concurrency> policy;
        Ptr<Cell> cell;
        Receipt receipt;
        EnvelopeList markers; // those that came after this message, and before the next
        Lease* older = nullptr;
        Lease* newer = nullptr;
    };

    class HandlerJob final : public Job, public Pooled {
    public:
        HandlerJob(Concurrency& owner, Envelope& envelope)
            : policy_(&owner), cell_(&owner.cell_), envelope_(envelope),
              lease_(envelope.isMessage() ? make<Lease>(owner, envelope) : nullptr) {}

        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            const Scoped context(
                currentContext,
                Context{.actor = cell_.get(), .lease = lease_.get(), .awaitHoldsMailbox = false});
            cell_->dispatcher().stage == Stage::Overdue ? envelope_.refuse(*cell_, cell_->whyGone())
                                                        : cell_->open(envelope_);
            if (!cell_->isInherited()) {
                lease_ = nullptr;
                policy_->onJobEnded();
                delete this;
            }
        }

    private:
        Ptr<Concurrency> policy_;
        Ptr<Cell> cell_;
        Envelope& envelope_;
        Ptr<Lease> lease_;
    };

    void startJob(Envelope& envelope) {
        auto& job = *new HandlerJob(*this, envelope);
        Locked guard(lock_);
        if (++jobs_ == mostJobs_) {
            wantsSignal_ = true;
            isPausing_ = true;
            cell_.pause();
        }
        guard.unlock();
        cell_.runner().schedule(job, When::Later);
    }

    // A marker says that the messages before it are handled, so it waits for their handlers.
    bool keepBehindHandlers(Envelope& marker) noexcept {
        const Locked guard(lock_);
        if (!leases_.empty()) {
            Marker::keep(marker, leases_.back()->markers);
        }
        return !leases_.empty();
    }

    void end(Lease& lease) noexcept {
        Locked guard(lock_);
        while (lease.older != nullptr && !lease.markers.empty()) {
            Marker::keep(*lease.markers.pop(), lease.older->markers);
        }
        leases_.remove(lease);
        guard.unlock();
        cell_.adjustLoad(lease.receipt);
        while (Envelope* const marker = lease.markers.pop()) {
            marker->open(nullptr);
        }
    }

    void onJobEnded() noexcept {
        Locked guard(lock_);
        --jobs_;
        const bool signals = std::exchange(wantsSignal_, false);
        guard.unlock();
        if (signals) {
            cell_.notify(makeSignal([self = Ptr(this)] {
                if (std::exchange(self->isPausing_, false)) {
                    self->cell_.resume();
                }
            }));
        }
    }

    Cell& cell_;
    const std::size_t mostJobs_;
    bool isPausing_ = false; // used only in the cell's turn, so it needs no lock

    SpinLock lock_; // guards the rest
    std::size_t jobs_ = 0;
    bool wantsSignal_ = false;
    IntrusiveList<Lease, &Lease::newer, &Lease::older> leases_;
};

} // namespace missive::detail

// ---- missive/detail/policies/foreign_waits.hpp
// ForeignWaits: the handlers of one endpoint that wait for awaitables of other libraries.
//
// Such a handler pauses the cell like any other. But its awaitable may be a coroutine that awaits a
// Future, or may rely on a then(), and those callbacks would wait behind the handler for ever. So
// they are signals, marked `servesForeignAwait`. So are the coroutines of other libraries that
// await a Future, since a handler may come to await any of them.
//
// A handler cannot be resumed or destroyed before its awaitable lets go of it, because that may
// still write into its frame or its object. If the object must end sooner, both are kept until
// then.
//
// Threads: the cell's turn, but the handlers of a concurrent endpoint call add() on their own.

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace missive::detail {

class ForeignWaits final : public Policy {
public:
    // `warn` is called when an object ends while some of its handlers still wait.
    ForeignWaits(Cell& cell, Action warn) noexcept
        : Policy(Rank::ForeignWaits), cell_(cell), warn_(std::move(warn)) {}

    // `release` is settled when the awaitable lets go of the handler.
    void add(Promise& release, const Suspension& suspension) {
        if (suspension.holdsMailbox()) {
            isHolding_ = true;
            cell_.pause();
            while (Envelope* const callback = deferred_.pop()) {
                cell_.notify(*callback);
            }
            onInterrupt();
        }
        ++life_->handlers;
        release.listen(*new Release(*this, suspension));
    }

    bool intercept(Envelope& envelope) noexcept override {
        if (!envelope.servesForeignAwait) {
            return false;
        }
        if (cell_.hasFailed() && !isHolding_) {
            envelope.refuse(cell_, cell_.whyGone());
        } else if (life_->handlers == 0 && isWatch(envelope)) {
            // No awaitable needs it now, and it must not overtake its target's last message.
            envelope.isSignal = envelope.servesForeignAwait = false;
            cell_.notify(envelope);
        } else if (cell_.isPaused() && !isHolding_) {
            deferred_.push(envelope); // nothing may change under a handler that awaits a Future
        } else {
            const Scoped serving(currentContext.servesForeignAwait, life_->handlers > 0);
            cell_.open(envelope);
        }
        return true;
    }

    Envelope* beforeNext() noexcept override { return deferred_.pop(); }

    // At shutdownTimeout the cell goes on without the handler.
    void onInterrupt() noexcept override {
        if (isHolding_ && cell_.dispatcher().stage == Stage::Overdue) {
            letGo();
            if (cell_.isStarting()) {
                cell_.fail(Cause::envStopped());
            }
        }
    }

    bool mayFinish() noexcept override {
        if (life_->handlers == 0 || cell_.dispatcher().stage == Stage::Overdue) {
            return true;
        }
        // Only signals get through the closed mailbox, and an awaitable may depend on any callback.
        const Scoped serving(currentContext.servesForeignAwait, true);
        cell_.cancelCallbacks(true);
        return false;
    }

    bool keepsObject(std::unique_ptr<Behaviour>& object) noexcept override {
        if (life_->handlers == 0) {
            return false;
        }
        life_->object = std::move(object);
        life_ = make<Life>();
        if (!cell_.dispatcher().isKilled) {
            warn_();
        }
        return true;
    }

private:
    // The waiting handlers of one object. The last of them destroys it, if it has ended.
    struct Life final : Counted, Pooled {
        std::atomic<std::size_t> handlers{0};
        std::unique_ptr<Behaviour> object;
    };

    // Takes a handler back to its cell, or destroys it if that is too late.
    class Release final : public Envelope, public PromiseListener {
    public:
        Release(ForeignWaits& owner, const Suspension& suspension) noexcept
            : Envelope(Kind::Resumption, currentContext.source), owner_(owner), cell_(&owner.cell_),
              life_(owner.life_), suspension_(suspension) {
            isSignal = servesForeignAwait = true;
        }

        void onSettled(Promise& /*release*/) noexcept override { Ptr(cell_)->notify(*this); }

        void open(Behaviour* /*object*/) override {
            const bool isLate = life_ != owner_.life_ || cell_->dispatcher().isKilled ||
                                (suspension_.holdsMailbox() && !owner_.isHolding_);
            if (suspension_.holdsMailbox() && owner_.isHolding_) {
                owner_.letGo();
            }
            if (isLate) {
                refuse(*cell_, Cause::envStopped());
                return;
            }
            const std::unique_ptr<Release> self(this);
            const bool othersWait = --life_->handlers > 0;
            currentContext.servesForeignAwait = othersWait && !suspension_.holdsMailbox();
            suspension_.coroutine.resume();
        }

        void refuse(Target& /*cell*/, const Cause& /*cause*/) noexcept override {
            suspension_.destroyHandler();
            --life_->handlers;
            delete this;
        }

    private:
        ForeignWaits& owner_; // it lives as long as the cell opens envelopes
        Ptr<Cell> cell_;
        Ptr<Life> life_;
        Suspension suspension_;
    };

    static bool isWatch(const Envelope& envelope) noexcept {
        return envelope.kind == Envelope::Kind::Event &&
               static_cast<const Callback&>(envelope).promise().purpose() == Purpose::Stop;
    }

    void letGo() noexcept {
        isHolding_ = false;
        cell_.resume();
    }

    Cell& cell_;
    const Action warn_;
    Ptr<Life> life_ = make<Life>();
    EnvelopeList deferred_;
    bool isHolding_ = false; // one of the handlers has paused the cell
};

} // namespace missive::detail

// ---- missive/detail/base/backoff.hpp
// Backoff: the pauses between attempts at something that keeps failing. Each is twice the last.

#include <algorithm>

namespace missive::detail {

class Backoff {
public:
    Backoff(Duration shortest, Duration longest) noexcept
        : shortest_(shortest), longest_(longest) {}

    Duration next() noexcept {
        const Duration doubled = 2 * std::min(last_, Duration::max() / 2);
        return last_ = std::min(std::max(doubled, shortest_), longest_);
    }

    // The next pause is the shortest again.
    void reset() noexcept { last_ = {}; }

private:
    Duration shortest_;
    Duration longest_;
    Duration last_{};
};

} // namespace missive::detail

// ---- missive/detail/policies/restart_policy.hpp
// RestartPolicy: replaces the object of an endpoint whose code has thrown, after a pause.
//
// Threads: the cell's turn.

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace missive::detail {

class RestartPolicy final : public Policy {
public:
    using Build = std::function<std::unique_ptr<Behaviour>(Actor&)>;

    RestartPolicy(Cell& cell, const Restart& options, Build build)
        : Policy(Rank::Restart), cell_(cell), options_(options), build_(std::move(build)),
          backoff_(options.minBackoff, options.maxBackoff) {}

    // A first onStart that throws is taken for a mistake that no restart would cure.
    bool onFault(bool isStarting) noexcept override {
        const bool mayRetryStart = restarts_ > 0 && !cell_.dispatcher().isStopping();
        isBroken_ = !cell_.isObjectOver() && !cell_.hasFailed() && (!isStarting || mayRetryStart);
        return isBroken_;
    }

    Envelope* beforeNext() noexcept override {
        if (std::exchange(isBroken_, false)) {
            cell_.pause();
            cell_.endObject();
            if (!cell_.dispatcher().isInherited()) {
                restartOrFail();
            }
        }
        return nullptr;
    }

    // A stop does not sit out the pause.
    void onInterrupt() noexcept override {
        if (pause_) {
            pause_->succeed();
        }
    }

private:
    void restartOrFail() noexcept {
        const TimePoint now = cell_.dispatcher().now();
        if (now - restartedAt_ >= options_.resetAfter) {
            restarts_ = 0;
            backoff_.reset();
        }
        if (restarts_++ == options_.maxRestarts) {
            cell_.resume();
            cell_.fail({Errc::EndpointStopped,
                        join({"it kept failing after maxRestarts (", options_.maxRestarts, ")"})});
            return;
        }
        const bool isStopping = !cell_.isOpen() || cell_.dispatcher().isStopping();
        restartedAt_ = saturatingAdd(now, isStopping ? Duration() : backoff_.next());
        pause_ = cell_.dispatcher().delayUntil(cell_, restartedAt_);
        pause_->whenSettled([this, cell = Ptr(&cell_)](Promise& /*over*/) {
            cell->notify(makeSignal([this] { restart(); }));
        });
    }

    void restart() noexcept {
        pause_ = nullptr;
        cell_.resume();
        cell_.dispatcher().isKilled ? cell_.fail(Cause::envStopped())
                                    : cell_.startObject([this] { return build_(cell_); });
    }

    Cell& cell_; // it owns this policy, and cannot finish while it is paused
    const Restart options_;
    const Build build_;
    Backoff backoff_;
    bool isBroken_ = false;
    std::size_t restarts_ = 0; // in a row
    TimePoint restartedAt_;
    Ptr<Promise> pause_;
};

} // namespace missive::detail

// ---- missive/detail/policies/urgent_timers.hpp
// UrgentTimers: lets the ticks of urgent timers go ahead of an endpoint's messages.
//
// Such a tick arrives as a signal, to get to the front. But it runs the user's code, so it waits
// here until no handler is suspended, and then goes on as an ordinary envelope.
//
// Threads: the cell's turn.

#include <utility>

namespace missive::detail {

class UrgentTimers final : public Policy {
public:
    explicit UrgentTimers(Cell& cell) noexcept : Policy(Rank::UrgentTimers), cell_(cell) {}

    bool intercept(Envelope& envelope) noexcept override {
        if (!envelope.isUrgent || envelope.servesForeignAwait) {
            return false;
        }
        envelope.isUrgent = envelope.isSignal = false;
        due_.push(envelope);
        return true;
    }

    // Ticks take turns with other work, which a timer that is always due would starve.
    Envelope* beforeNext() noexcept override {
        const bool isOthersTurn = std::exchange(wentLast_, false);
        if (due_.empty()) {
            return nullptr;
        }
        if (isOthersTurn) {
            cell_.notify(makeSignal([] {})); // if there is no other work, this brings the cell back
            return nullptr;
        }
        wentLast_ = true;
        return due_.pop();
    }

private:
    Cell& cell_; // it owns this policy
    EnvelopeList due_;
    bool wentLast_ = false;
};

} // namespace missive::detail

// ---- missive/detail/policies/prober.hpp
// Probe: a note to a full destination that it holds somebody up. back_pressure.hpp says what
// becomes of it. Prober: sends them, for one destination.
//
// A circle may close at any time after a hold has begun, so a probe is repeated at growing
// intervals.
//
// Threads: any. Ownership: a member of a HoldQueue, whose destination a pending timer keeps alive.

#include <atomic>
#include <chrono>
#include <cstdint>

namespace missive::detail {

struct Probe {
    // Endpoints that await each other would pass a probe round for ever.
    static constexpr std::uint32_t fullBudget = 1U << 16U;
    static constexpr std::uint32_t costOfAHop = 64;

    SourceId sender;                   // the endpoint or peer that it comes from
    double fill;                       // of the destination that it was first sent to
    std::uint32_t budget = fullBudget; // less, once it has been passed on
    std::uint64_t origin = 0;          // set by peers of release 0.1.0, and only passed on

    bool isPassedOn() const noexcept { return budget < fullBudget; }
};

class Prober {
public:
    // Probes after a millisecond, and again for about a second while the destination stays full.
    void start(Destination& destination, Target& sender) {
        sender_ = sender.asSource();
        if (!isJustStarted_ && !isJustStarted_.exchange(true)) {
            repeat(Ptr(&destination), sender, std::chrono::milliseconds(1), ++series_);
        }
    }

private:
    void repeat(const Ptr<Destination>& destination, Target& clock, Duration pause,
                std::uint32_t series) {
        delayFor(clock, pause)->whenSettled([this, destination, pause, series](const Promise& due) {
            if (series != series_) {
                return;
            }
            isJustStarted_ = false;
            if (const double fill = destination->fill(); !due.error() && fill > roomyFill) {
                destination->probe({sender_, fill});
                if (pause < std::chrono::milliseconds(500)) {
                    repeat(destination, due.target(), 2 * pause, series);
                }
            }
        });
    }

    Relaxed<SourceId> sender_;               // the latest
    std::atomic<std::uint32_t> series_{0};   // a new one ends the one before
    std::atomic<bool> isJustStarted_{false}; // the first probe is still to come
};

} // namespace missive::detail

// ---- missive/detail/policies/hold_queue.hpp
// HoldQueue: the senders that wait for one destination, oldest first. Each goes on when there is
// room, or when all that it has sent is handled.
//
// They share one wait for room, one timer and one series of probes. Otherwise a crowd of senders
// would spend its time on those.
//
// Threads: any. Ownership: a member of its destination, which a pending wait keeps alive.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

namespace missive::detail {

class HoldQueue {
public:
    // One sender's wait. It succeeds at its expiry too, if it has one.
    class Entry final : public Promise {
    public:
        Entry(Target& owner, std::optional<TimePoint> end) noexcept
            : Promise(owner, Purpose::Room), expiry(end) {}

        const std::optional<TimePoint> expiry;

    private:
        friend HoldQueue;
        bool isQueued_ = true;
        Entry* older_ = nullptr;
        Entry* newer_ = nullptr;
    };

    explicit HoldQueue(Destination& destination) noexcept : destination_(destination) {}

    // The caller keeps the entry alive until it has removed it.
    void add(Entry& entry, SourceId sender) {
        Locked guard(lock_);
        listOf(entry).push(entry);
        ++size_;
        const bool needsRoomWait = !std::exchange(hasRoomWait_, true);
        const bool needsTimer = entry.expiry && !std::exchange(hasTimer_, true);
        guard.unlock();

        if (needsRoomWait) {
            awaitRoom(entry.target());
        }
        if (needsTimer) {
            expireAt(entry.target(), *entry.expiry);
        }
        if (!entry.isSettled()) {
            destination_.awaitHandled(entry, sender);
        }
    }

    void remove(Entry& entry) noexcept {
        const Locked guard(lock_);
        unlink(entry);
    }

    void keepProbing(Target& sender) { prober_.start(destination_, sender); }

private:
    using List = IntrusiveList<Entry, &Entry::newer_, &Entry::older_>;

    // So about 5,000 waits expire in a second at most, and more than that take turns. Waking each
    // of 100,000 senders every second would take half a core.
    static constexpr std::size_t expiriesPerTick = 256;
    static constexpr Duration tickInterval = std::chrono::milliseconds(50);

    void awaitRoom(Target& owner) {
        const auto room = make<Promise>(owner, Purpose::Operation);
        destination_.awaitRoom(*room);
        room->whenSettled([this, alive = Ptr(&destination_)](Promise& /*room*/) { onRoom(); });
    }

    void onRoom() noexcept {
        Locked guard(lock_);
        hasRoomWait_ = false;
        // Counted, because a sender that is let go may be back before the last one has gone.
        for (std::size_t left = size_; left > 0 && size_ > 0; --left) {
            letGo(*(lasting_.empty() ? expiring_ : lasting_).front(), guard);
        }
    }

    void expireAt(Target& owner, TimePoint time) {
        const Ptr<Promise> timer = owner.dispatcher().delayUntil(owner, time);
        timer->whenSettled([this, alive = Ptr(&destination_)](const Promise& due) { expire(due); });
    }

    void expire(const Promise& timer) {
        const TimePoint now = timer.target().dispatcher().now();
        const bool hasEnvEnded = timer.error().has_value();
        std::size_t expired = 0;
        Locked guard(lock_);
        for (; !expiring_.empty() &&
               (hasEnvEnded || (expiring_.front()->expiry <= now && expired < expiriesPerTick));
             ++expired) {
            letGo(*expiring_.front(), guard);
        }
        const Ptr<Entry> next(expiring_.front());
        hasTimer_ = next != nullptr;
        guard.unlock();
        if (next) {
            const TimePoint earliest = expired > 0 ? now + tickInterval : now;
            expireAt(next->target(), std::max(next->expiry.value_or(now), earliest));
        }
    }

    // Unlocks meanwhile.
    void letGo(Entry& entry, Locked& guard) noexcept {
        unlink(entry);
        entry.retain();
        guard.unlock();
        Ptr<Entry>::adopt(&entry)->succeed();
        guard.lock();
    }

    List& listOf(const Entry& entry) noexcept { return entry.expiry ? expiring_ : lasting_; }

    void unlink(Entry& entry) noexcept {
        if (std::exchange(entry.isQueued_, false)) {
            listOf(entry).remove(entry);
            --size_;
        }
    }

    Destination& destination_;
    Prober prober_;

    SpinLock lock_; // guards the rest, and the private members of the entries
    bool hasRoomWait_ = false;
    bool hasTimer_ = false;
    std::size_t size_ = 0;
    List expiring_;
    List lasting_;
};

} // namespace missive::detail

// ---- missive/detail/policies/hold.hpp
// Hold: one wait for room at a destination that an endpoint has overfilled. It also ends after a
// second, so that a circle which no probe can see still moves.
//
// Threads: the cell's turn.

#include <chrono>
#include <cmath>
#include <optional>
#include <utility>

namespace missive::detail {

class Hold {
public:
    static constexpr Duration lifetime = std::chrono::seconds(1);

    // The cell gets `signal` when the wait has ended. An infinite `fill` makes the hold *strict*:
    // nothing at all may be added to the destination, however long that lasts.
    Hold(Cell& cell, Ptr<Destination> destination, double fill, Envelope& signal)
        : destination_(std::move(destination)),
          wait_(make<HoldQueue::Entry>(
              cell, std::isinf(fill) ? std::nullopt
                                     : std::optional(cell.dispatcher().now() + lifetime))) {
        destination_->holds().add(*wait_, cell.asSource());
        wait_->whenSettled([&cell, &signal](const Promise& wait) {
            if (wait.hasLostAwaiter) {
                delete &signal;
            } else {
                cell.notify(signal);
            }
        });
        destination_->holds().keepProbing(cell);
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
        destination_->holds().remove(*wait_);
        wait_->hasLostAwaiter = true;
        wait_->succeed();
    }

    Destination& destination() const noexcept { return *destination_; }
    bool isStrict() const noexcept { return !wait_->expiry; }
    bool hasEnded() const noexcept { return wait_->isSettled(); }
    bool hasExpired() const noexcept {
        return !isStrict() && wait_->expiry <= wait_->target().dispatcher().now();
    }

    // Something has changed that may have closed a circle.
    void probeNow() const {
        destination_->holds().keepProbing(wait_->target());
        destination_->probe({wait_->target().asSource(), destination_->fill()});
    }

private:
    const Ptr<Destination> destination_;
    const Ptr<HoldQueue::Entry> wait_;
};

} // namespace missive::detail

// ---- missive/detail/policies/lane.hpp
// Lane: the work from one source that back-pressure has set aside, and the hold that keeps it
// there. back_pressure.hpp explains pressure, loans and debt.
//
// Threads: the cell's turn.

#include <cstdint>
#include <optional>
#include <utility>

namespace missive::detail {

class Lane {
public:
    class Owner {
    public:
        // Makes a signal that calls review() on the lane of that source.
        virtual Envelope& reviewOf(SourceId source) = 0;

    protected:
        ~Owner() = default;
    };

    Lane(Cell& cell, Owner& owner, SourceId id) noexcept : source(id), cell_(cell), owner_(owner) {}

    bool isHeld() const noexcept { return hold_.has_value(); }
    bool isHeldStrictly() const noexcept { return hold_ && hold_->isStrict(); }
    bool isBlocked() const noexcept { return overfull_ || (hold_ && !isPassing_); }
    bool hasWork() const noexcept { return !queue_.empty() || !reactions_.empty(); }
    bool blocksReactions() const noexcept { return holdsReactions_ && isBlocked(); }
    double size() const noexcept { return fractionOf(load_ + debt_); }

    // The running handler has left a destination full. Only the fullest is waited for: any other
    // that stays full becomes the fullest soon enough. True if it is the handler's first.
    bool noteOverfull(Destination& destination, bool isReaction) {
        holdsReactions_ |= isReaction;
        const bool isFirst = !overfull_;
        if (isFirst || destination.fill() > overfull_->fill()) {
            overfull_ = Ptr(&destination);
        }
        return isFirst;
    }

    // Returns whether the source is a peer whose replies pile up. That counts as overfilling.
    bool noteIfRepliesPileUp() {
        return creditLine_ && creditLine_->seemsFull && !isBlocked() && creditLine_->fill() >= 1 &&
               noteOverfull(*creditLine_, false);
    }

    // Returns false if the envelope need not wait.
    bool setAside(Envelope& envelope) {
        if (envelope.kind == Kind::Reaction || envelope.kind == Kind::Resumption) {
            const bool waits = holdsReactions_ || !reactions_.empty();
            if (waits) {
                reactions_.push(envelope);
            }
            return waits;
        }
        queue_.push(envelope);
        if (envelope.isMessage()) {
            load_ += {1, envelope.bytes};
        }
        if (envelope.creditLine() != nullptr && debt_.messages == 0) {
            creditLine_ = Ptr(envelope.creditLine());
        }
        // Whoever waits for this ask may be the very destination that the lane waits for.
        if (envelope.kind == Kind::Ask && asks_++ == 0 && hold_ && !isPassing_) {
            hold_->probeNow();
        }
        return true;
    }

    // The next envelope that may go on. Reactions come first, since they add no new asks.
    Envelope* take() noexcept {
        if (isBlocked() || !reactions_.empty()) {
            return isBlocked() ? nullptr : reactions_.pop();
        }
        // A marker would tell its sender that there is room, which debt denies.
        while (isOnLoan_ && !queue_.empty() && queue_.front()->kind == Kind::Marker) {
            Marker::keep(*queue_.pop(), markers_);
        }
        Envelope* const envelope = queue_.pop();
        if (envelope != nullptr && envelope->isMessage()) {
            const Load load{1, envelope->bytes};
            load_ -= load;
            asks_ -= envelope->kind == Kind::Ask ? 1 : 0;
            if (isOnLoan_) {
                addDebt(load);
            } else {
                pressure_ -= fractionOf(load);
            }
        }
        return envelope;
    }

    // Call review() next. A loan is taken only if it lets the lane pass, and then it stays until
    // pressure would do as well.
    void press(double fill, bool isLoan) {
        if (hold_ && (fill >= hold_->destination().fill() || (!isLoan && !isOnLoan_))) {
            pressure_ = fill;
            isOnLoan_ = isLoan;
        }
    }

    // Decides anew whether the lane is blocked, passes in spite of its hold, or is free.
    void review() {
        if (const Ptr<Destination> overfull = std::move(overfull_)) {
            holdFor(overfull);
        }
        if (hold_ && hold_->hasEnded() && mustRenew()) {
            const Ptr<Destination> same(&hold_->destination());
            hold_.emplace(cell_, same, same->fill(), owner_.reviewOf(source));
        } else if (hold_ && hold_->hasEnded()) {
            lift();
        }
        if (hold_ && pressure_ > 0 && hold_->destination().fill() <= pressure_) {
            isPassing_ = true;
            if (!isOnLoan_) {
                forgiveDebt();
            }
        }
    }

    void lift() noexcept {
        hold_.reset();
        isPassing_ = holdsReactions_ = false;
        pressure_ = std::exchange(isOnLoan_, false) ? 0 : pressure_;
        forgiveDebt();
    }

    const SourceId source;

private:
    using Kind = Envelope::Kind;

    // How much fuller than its pressure a lane may make a destination. Without it, a circle across
    // the network would move one message for each round trip.
    static constexpr double slack = 1.0 / 8;

    double fractionOf(const Load& load) const noexcept {
        return load.fractionOf(cell_.dispatcher().limits.capacity);
    }

    void holdFor(const Ptr<Destination>& destination) {
        const double fill = destination->fill();
        if (fill < 1) {
            return;
        }
        const bool wasBlocked = hold_ && !isPassing_;
        isPassing_ = !wasBlocked && fill <= pressure_ + slack;
        if (!hold_ ||
            (destination.get() != &hold_->destination() && fill > hold_->destination().fill())) {
            hold_.emplace(cell_, destination, fill, owner_.reviewOf(source));
        }
        if (!wasBlocked && !isPassing_ && pressure_ > 0) { // pass the pressure on
            hold_->probeNow();
        }
    }

    // Whether a hold that has expired starts again. Lifting it would forgive the debt, so one with
    // debt is renewed while its destination makes progress.
    bool mustRenew() {
        if (debt_.messages == 0) {
            return false;
        }
        const std::uint64_t before = std::exchange(progress_, hold_->destination().progress());
        return hold_->hasExpired() && progress_ != before;
    }

    void addDebt(const Load& load) noexcept {
        if (debt_.messages == 0) {
            progress_ = hold_->destination().progress();
        }
        debt_ += load;
        Receipt nothing;
        creditLine_ ? creditLine_->setDebt(debt_) : cell_.adjustLoad(nothing, load);
    }

    void forgiveDebt() noexcept {
        Receipt repaid;
        repaid.load = std::exchange(debt_, {});
        if (repaid.load.messages > 0) {
            creditLine_ ? creditLine_->setDebt({}) : cell_.adjustLoad(repaid);
        }
        while (Envelope* const marker = markers_.pop()) {
            marker->open(nullptr);
        }
    }

    Cell& cell_;
    Owner& owner_;

    EnvelopeList queue_;     // messages, events and markers
    EnvelopeList reactions_; // to the replies that this source's work has asked for
    EnvelopeList markers_;   // those that a loan has passed over
    Load load_;              // of queue_
    std::uint64_t asks_ = 0; // in queue_
    Load debt_;
    std::uint64_t progress_ = 0; // of the destination, when the debt began or was last renewed
    Ptr<CreditLine> creditLine_; // where the debt counts, if the source is a peer

    Ptr<Destination> overfull_; // until the running handler has ended
    std::optional<Hold> hold_;
    bool holdsReactions_ = false; // they go on until one of them overfills something

    double pressure_ = 0;
    bool isOnLoan_ = false;  // the pressure is borrowed
    bool isPassing_ = false; // the pressure overrides the hold
};

} // namespace missive::detail

// ---- missive/detail/policies/back_pressure.hpp
// BackPressure: holds back the sources whose work has overfilled some destination.
//
// When a handler leaves a destination full, what else comes from its source waits in a *lane*, in
// order, and still counts as load. Other sources go on.
//
// Holds can form a circle, in which everyone waits for the next. Two rules open every circle,
// although nobody knows its shape. Both use the probes that a hold sends to its destination.
//
// - *Pressure.* A mailbox that is probed lets its largest lane pass to any destination that is no
//   fuller than itself. So the fullest mailbox of a circle always moves.
// - *Loans.* An endpoint that is waiting for a reply passes the probe on to where its ask lies. If
//   that is in a lane, the lane passes under the same condition. What passes on a loan goes on
//   counting as load (*debt*) until the hold ends. Otherwise each ask would make room for more.
//
// Threads: the cell's turn.

#include <utility>

namespace missive::detail {

class BackPressure final : public Policy, private Lane::Owner {
public:
    // A stopping endpoint has a bounded amount left to do, so it ignores its holds. Strict ones it
    // keeps for `patienceAtStop`, and then refuses the asks in their lanes.
    BackPressure(Cell& cell, Duration patienceAtStop) noexcept
        : Policy(Rank::BackPressure), cell_(cell), patienceAtStop_(patienceAtStop) {}

    // Work from `source` has left the destination full. That is judged after the running handler.
    void noteOverfull(SourceId source, Destination& destination, bool isReaction) {
        Entry* entry = find(source);
        if (entry == nullptr) {
            Lane::Owner& owner = *this;
            entry = &lanes_.try_emplace(source, cell_, owner, source).first->second;
            byAge_.push(*entry);
        }
        if (entry->noteOverfull(destination, isReaction)) {
            cell_.putFirst(reviewOf(source));
        }
    }

    // Returns false if what the probe's sender waits for is in no lane here.
    bool answer(const Probe& probe) {
        Entry* lane = find(probe.sender);
        int candidates = 64; // any number finds the largest of a few lanes, and bounds the search
        for (Entry* each = byAge_.front(); each != nullptr && candidates-- > 0;
             each = each->newer) {
            nominate(*each);
        }
        if (resumption_ != nullptr) {
            lane = find(resumption_->source());
        } else if (!probe.isPassedOn() && !isPeer(probe.sender)) {
            lane = largest_;
        }
        const bool hasWork = lane != nullptr && (lane->hasWork() || resumption_ != nullptr);
        if (lane != nullptr) {
            lane->press(probe.fill, probe.isPassedOn());
            review(*lane);
        }
        return hasWork;
    }

    bool intercept(Envelope& envelope) noexcept override {
        const bool isReleased = &envelope == std::exchange(released_, nullptr);
        Entry* const lane = envelope.servesForeignAwait ? nullptr : find(envelope.source());
        if (lane == nullptr) {
            return false;
        }
        if (isReleased) {
            return lane->refusesAsks && refuseIfAsk(envelope);
        }
        if (envelope.isSignal) { // the handler that has paused the cell is about to resume
            // A strict hold may last for ever, and so must not keep other sources waiting.
            resumption_ = lane->blocksReactions() && !lane->isHeldStrictly() ? &envelope : nullptr;
            return resumption_ != nullptr;
        }
        const bool waits = lane->setAside(envelope);
        update(*lane);
        return waits;
    }

    // What was held back is older than anything in the mailbox, so it goes first.
    Envelope* beforeNext() noexcept override {
        while (Entry* const lane = ready_.front()) {
            if (!lane->refusesAsks && lane->noteIfRepliesPileUp()) {
                review(*lane);
            }
            released_ = lane->take();
            if (released_ != nullptr) {
                return released_;
            }
            ready_.pop()->isReady = false;
            update(*lane);
        }
        return nullptr;
    }

    void onInterrupt() noexcept override {
        for (Entry* next = byAge_.front(); next != nullptr;) {
            review(*std::exchange(next, next->newer));
        }
    }

    bool mayFinish() noexcept override {
        for (Entry* each = byAge_.front(); each != nullptr; each = each->newer) {
            if (each->hasWork()) {
                return false;
            }
            each->lift();
        }
        return true;
    }

private:
    struct Entry : Lane {
        using Lane::Lane;

        bool refusesAsks = false;
        bool isReady = false; // it is in ready_
        Entry* nextReady = nullptr;
        Entry* older = nullptr;
        Entry* newer = nullptr;
    };

    static bool isPeer(SourceId source) noexcept { return (source & peerBit) != 0; }

    Entry* find(SourceId source) noexcept {
        const auto found = lanes_.find(source);
        return found != lanes_.end() ? &found->second : nullptr;
    }

    Envelope& reviewOf(SourceId source) override {
        return makeSignal([this, source] {
            currentContext.lastOverfull = nullptr;
            if (Entry* const lane = find(source)) {
                review(*lane);
            }
        });
    }

    void review(Entry& lane) {
        lane.review();
        if (lane.isHeld() && (!cell_.isOpen() || cell_.dispatcher().isStopping())) {
            lane.refusesAsks = lane.isHeldStrictly() && hasLostPatience();
            if (lane.refusesAsks || !lane.isHeldStrictly()) {
                lane.lift();
            }
        }
        if (resumption_ != nullptr && resumption_->source() == lane.source && !lane.isBlocked()) {
            cell_.putFirst(*std::exchange(resumption_, nullptr));
        }
        update(lane);
    }

    // Files the lane according to its state. May erase it.
    void update(Entry& lane) noexcept {
        nominate(lane);
        if (lane.isBlocked() || lane.isReady) {
            return;
        }
        if (lane.hasWork()) {
            lane.isReady = true;
            ready_.push(lane);
        } else if (!lane.isHeld()) {
            largest_ = largest_ != &lane ? largest_ : nullptr;
            byAge_.remove(lane);
            lanes_.erase(SourceId{lane.source});
        }
    }

    // Each lane is nominated when it grows and at each of its reviews, so `largest_` is soon right
    // without a full search. A peer's lane takes no part: it has a load, and so a pressure, of its
    // own.
    void nominate(Entry& lane) noexcept {
        if (!isPeer(lane.source) && lane.isHeld() &&
            (largest_ == nullptr || !largest_->isHeld() || lane.size() > largest_->size())) {
            largest_ = &lane;
        }
    }

    bool hasLostPatience() {
        if (!patience_) {
            patience_ = delayFor(cell_, patienceAtStop_);
            patience_->whenSettled([cell = Ptr(&cell_)](Promise& /*over*/) { cell->interrupt(); });
        }
        return patience_->isSettled();
    }

    bool refuseIfAsk(Envelope& envelope) noexcept {
        if (envelope.kind != Envelope::Kind::Ask) {
            return false;
        }
        Receipt receipt;
        receipt.add(envelope);
        envelope.refuse(cell_, {Errc::Overloaded, "the endpoint has stopped while earlier replies "
                                                  "were still unread"});
        cell_.adjustLoad(receipt);
        return true;
    }

    Cell& cell_; // it owns this policy, and opens no signal once it has let go of it
    const Duration patienceAtStop_;
    Ptr<Promise> patience_;

    RetryingMap<SourceId, Entry> lanes_;
    // Ids are addresses, and going through lanes in their order would make simulations differ.
    IntrusiveList<Entry, &Entry::newer, &Entry::older> byAge_;
    IntrusiveList<Entry, &Entry::nextReady> ready_; // those that may have something to give back
    Entry* largest_ = nullptr;

    Envelope* resumption_ = nullptr; // of a handler that has paused the cell and is held back
    Envelope* released_ = nullptr;   // on its way back to the cell
};

} // namespace missive::detail

// ---- missive/detail/runtime/probe_router.hpp
// ProbeRouter: takes a probe that has reached an endpoint to what its sender is really waiting for.
// That is a lane here, or an ask made from here. See policies/back_pressure.hpp.
//
// Threads: any, except where noted. Ownership: its endpoint.

#include <concepts>

namespace missive::detail {

class ProbeRouter {
public:
    // Exists while a handler waits on its thread for a reply.
    struct BlockedAsk {
        BlockedAsk(ProbeRouter& owner, Promise& ask) noexcept : router(owner), promise(ask) {
            const Locked guard(router.lock_);
            router.blocked_.push(*this);
        }
        BlockedAsk(const BlockedAsk&) = delete;
        BlockedAsk& operator=(const BlockedAsk&) = delete;
        ~BlockedAsk() {
            const Locked guard(router.lock_);
            router.blocked_.remove(*this);
        }

        ProbeRouter& router;
        Promise& promise;
        BlockedAsk* older = nullptr;
        BlockedAsk* newer = nullptr;
    };

    // A blocked handler keeps the cell from opening a signal, so its ask must be followed at once.
    Ptr<Promise> blockedAsk() {
        const Locked guard(lock_);
        return Ptr(blocked_.empty() ? nullptr : &blocked_.front()->promise);
    }

    // Returns whether a probe may be sent to the cell's turn, which must then call route(). Probes
    // are repeated, so a surplus can be dropped.
    bool admit() noexcept {
        constexpr unsigned mostQueued = 16;
        const Locked guard(lock_);
        const bool hasRoom = queued_ < mostQueued;
        queued_ += hasRoom ? 1 : 0;
        return hasRoom;
    }

    // In the cell's turn. Returns the ask to pass the probe on to, if there is one.
    Ptr<Promise> route(const Probe& probe, Cell& cell, BackPressure* lanes) {
        Locked guard(lock_);
        --queued_;
        guard.unlock();
        const auto pausesCell = [](const Callback& each) { return each.isSignal; };
        Ptr<Promise> ask = cell.isPaused() ? newestAsk(cell, pausesCell) : nullptr;
        if (ask || (lanes != nullptr && lanes->answer(probe))) {
            return ask;
        }
        // The sender's message may have been handled, with its reply put off until another comes.
        return newestAsk(cell, [&](const Callback& each) { return each.source() == probe.sender; });
    }

private:
    template <std::predicate<const Callback&> Filter>
    static Ptr<Promise> newestAsk(Cell& cell, const Filter& filter) {
        const auto matches = [&](const Callback& each) {
            return each.promise().isAsk() && !each.promise().isSettled() && filter(each);
        };
        const auto asks = cell.callbacks().promisesOf(matches, 1);
        return asks.empty() ? nullptr : asks.front();
    }

    SpinLock lock_; // guards the rest
    IntrusiveList<BlockedAsk, &BlockedAsk::newer, &BlockedAsk::older> blocked_;
    unsigned queued_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/runtime/local_endpoint.hpp
// LocalEndpoint: a cell as part of an env. It has a name, watchers, decoders and policies.
//
// Refs keep pointing to it after it has stopped. It then forwards their messages to whichever
// endpoint has its name now, its *successor*.
//
// Threads: any, except where noted.

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace missive::detail {

class LocalEndpoint final : public Cell {
public:
    explicit LocalEndpoint(Runtime& runtime) noexcept : Cell(runtime) {}
    ~LocalEndpoint() override { delete extras_.load(); }

    // The endpoint of that name, or else a stopped one that stands for whichever comes to have it.
    static Ptr<LocalEndpoint> named(Runtime& runtime, const std::string& name) {
        Ptr<LocalEndpoint> found = runtime.registry.findOpen(name);
        if (!found) {
            found = retrying([&] { return make<LocalEndpoint>(runtime); });
            found->extras().name = name;
            if (!name.starts_with(unnamedPrefix)) {
                found->extras().failure = {Errc::EndpointNotFound, "no endpoint has that name"};
            }
            found->seal();
        }
        return found;
    }

    // What a ref to `target` reaches now.
    static Ptr<Target> resolve(Target& target) {
        Ptr<Target> next =
            target.isLocal() ? static_cast<LocalEndpoint&>(target).successor() : nullptr;
        return next ? next : Ptr(&target);
    }

    static LocalEndpoint* current() noexcept {
        return static_cast<LocalEndpoint*>(currentContext.actor);
    }

    Runtime& runtime() const noexcept { return runtimeOf(*this); }

    void setUp(std::unique_ptr<Behaviour> object, Setup setup) {
        Runtime& env = runtime();
        env.throwIfInherited();
        if (setup.isConcurrent && (setup.runner || setup.isIsolated || setup.restart)) {
            throw RpcError(Errc::InvalidConfig,
                           "Concurrent cannot be combined with another option");
        }
        if (setup.isIsolated) {
            setup.runner = env.driver->makeOwnRunner(setup.name.value_or("isolated"));
        }
        const std::string name = std::move(setup.name).value_or("");
        if (!name.empty() || setup.runner || setup.hearsNetwork) {
            extras().name = name;
            extras().runner = setup.runner;
            extras().hearsNetwork = setup.hearsNetwork;
        }
        if (setup.decoders != nullptr) {
            extras().decoders.push_back(setup.decoders);
        }
        Ptr<Policy> restart =
            setup.restart ? make<RestartPolicy>(*this, *setup.restart, std::move(setup.rebuild))
                          : nullptr;
        env.registry.add(*this, name);
        // From here on nothing may throw.
        if (!name.empty()) {
            env.handled.begin(name);
        }
        if (restart) {
            attach(std::move(restart));
        }
        if (setup.isConcurrent) { // its handlers could not attach the others from their threads
            urgentTimers();
            backPressure();
            attach(make<Concurrency>(*this, env.config.maxThreads));
            foreignWaits();
        }
        if (setup.runner) {
            env.adopt(std::move(setup.runner));
        }
        if (setup.hearsNetwork) {
            env.addListener(*this);
        }
        launch(std::move(object), setup.hasOnStart);
    }

    Runner& runner() const noexcept override {
        const Extras* const more = findExtras();
        return more != nullptr && more->runner ? *more->runner : *runtime().driver;
    }

    Peer peer() const override { return Retrying<Peer>(runtime().self); }
    Identity identity() const override {
        return retrying([this]() -> Identity {
            std::string name = givenName();
            return {runtime().self, name.empty() ? generatedName(runtime().nameKey, serial) : name};
        });
    }

    Cause whyGone() const override {
        if (runtime().isStopping()) {
            return Cause::envStopped();
        }
        const Locked guard(extras().lock);
        return extras().failure.value_or(Cause{Errc::EndpointStopped, "the endpoint has stopped"});
    }

    // Lets peers reach an unnamed endpoint with the messages in `table`.
    void expose(const DecoderTable& table) {
        if (runtime().isInherited()) {
            return;
        }
        const std::string name = identity().name;
        Extras& more = extras();
        Locked guard(more.lock);
        if (std::ranges::find(more.decoders, &table) == more.decoders.end()) {
            more.decoders.push_back(&table);
        }
        more.name = name;
        guard.unlock();
        // Whoever sends the ref on must find it by that name, even if another thread was first.
        runtime().registry.addName(*this, name);
    }
    std::vector<const DecoderTable*> decoders() const {
        const Locked guard(extras().lock);
        return extras().decoders;
    }

    void awaitStop(Promise& promise, const std::string& /*watcher*/) override {
        Locked guard(extras().lock);
        extras().watchers.add(promise);
        guard.unlock();
        // The cell is sealed before onFinished() takes the watchers, so one of us sees the other.
        if (status().isSealed) {
            withdraw(promise, false);
            promise.fail(whyGone());
        }
    }
    bool withdraw(Promise& promise, bool /*recall*/) noexcept override {
        if (promise.purpose() == Purpose::Stop) {
            const Locked guard(extras().lock);
            extras().watchers.remove(promise);
        }
        return promise.isAsk();
    }

    // Whoever settles a promise keeps its env alive, but not another env's driver or an endpoint's
    // own runner, which it is about to call.
    void postCallback(Callback& callback) noexcept override {
        const bool isSafe = &callback.promise().target().dispatcher() == &dispatcher() &&
                            &runner() == runtime().driver.get();
        const Ptr<Cell> alive(isSafe ? nullptr : this);
        notify(callback);
    }

    // The endpoint's own code has left the destination full.
    void noteOverfull(Destination& destination) {
        auto note = [this, full = Ptr(&destination), source = currentContext.source,
                     isReaction = currentContext.isReaction] {
            backPressure().noteOverfull(source, *full, isReaction);
        };
        if (!isObjectOver()) {
            callbacks().isShared() ? notify(makeSignal(std::move(note))) : note();
        }
    }

    HoldQueue& holds() override { return extras().holds; }
    void awaitHandled(Promise& promise, SourceId sender) override {
        notify(*new Marker(promise, sender));
    }

    void probe(const Probe& probe) override {
        if (const Ptr<Promise> ask = probeRouter().blockedAsk()) {
            passOn(probe, ask);
        } else if (probeRouter().admit()) {
            notify(makeSignal([this, probe] {
                passOn(probe, probeRouter().route(probe, *this, extras().backPressure));
            }));
        }
    }
    ProbeRouter& probeRouter() const { return extras().probeRouter; }

    // These two are for the endpoint's own code.

    void addCallback(Callback& callback) noexcept override {
        // A coroutine that leaves the mailbox free may be what a later handler comes to await.
        const bool mayServe =
            currentContext.servesForeignAwait ||
            (callback.kind == Envelope::Kind::Resumption && currentContext.awaitHoldsMailbox);
        // After shutdownTimeout no handler is waited for, so nothing need get past the mailbox.
        if (mayServe && !callback.isSignal && !isObjectOver() &&
            dispatcher().stage != Stage::Overdue) [[unlikely]] {
            foreignWaits();
            callback.isSignal = callback.servesForeignAwait = true;
        } else if (callback.isUrgent && !isObjectOver()) [[unlikely]] {
            urgentTimers();
            callback.isSignal = true;
        }
        Cell::addCallback(callback);
    }

    ForeignWaits& foreignWaits() {
        return attachOnce(extras().foreignWaits, [this] {
            runtime().reporter.warn(
                Topic::Handlers, {identity().uri(), " has ended while a handler waits for another "
                                                    "library's awaitable; it will not be resumed"});
        });
    }

private:
    // What few endpoints need, kept apart so that the others stay small.
    struct Extras : Pooled {
        explicit Extras(Destination& endpoint) noexcept : holds(endpoint) {}

        std::shared_ptr<Runner> runner; // these two are set before the launch
        bool hearsNetwork = false;

        BackPressure* backPressure = nullptr; // these three are the turn's, and the cell owns them
        ForeignWaits* foreignWaits = nullptr;
        UrgentTimers* urgentTimers = nullptr;

        HoldQueue holds;
        ProbeRouter probeRouter;

        SpinLock lock; // guards the rest
        Retrying<std::string> name;
        std::optional<Cause> failure;
        PromiseSet watchers;
        std::vector<const DecoderTable*> decoders;
    };

    // Acquire pairs with the exchange in extras(), which publishes them.
    Extras* findExtras() const noexcept { return extras_.load(std::memory_order_acquire); }
    [[gnu::noinline]] Extras& extras() const {
        Extras* found = findExtras();
        if (found == nullptr) {
            auto made = std::make_unique<Extras>(const_cast<LocalEndpoint&>(*this));
            found = extras_.compare_exchange_strong(found, made.get()) ? made.release() : found;
        }
        return *found;
    }

    std::string givenName() const {
        Extras* const more = findExtras();
        if (more == nullptr) {
            return {};
        }
        const Locked guard(runtime().isInherited() ? forkLock : more->lock);
        return Retrying<std::string>(more->name);
    }

    Ptr<LocalEndpoint> successor() const {
        return isOpen() || runtime().isInherited() ? nullptr
                                                   : runtime().registry.findOpen(identity().name);
    }

    template <std::derived_from<Policy> P, class... Args>
    P& attachOnce(P*& policy, const Args&... args) {
        if (policy == nullptr) {
            Ptr<P> made = make<P>(*this, args...);
            policy = made.get();
            attach(std::move(made));
        }
        return *policy;
    }

    UrgentTimers& urgentTimers() { return attachOnce(extras().urgentTimers); }

    // Waiting for a peer at a stop must leave later endpoints time to meet the shutdown's deadline.
    BackPressure& backPressure() {
        const RpcEnvConfig& config = runtime().config;
        return attachOnce(extras().backPressure,
                          std::min<Duration>(config.sendTimeout, config.shutdownTimeout / 2));
    }

    void passOn(Probe probe, const Ptr<Promise>& ask) const {
        if (ask && probe.budget > Probe::costOfAHop) {
            probe.budget -= Probe::costOfAHop;
            probe.sender = asSource();
            resolve(ask->target())->probe(probe);
        }
    }

    [[gnu::cold]] void turnAway(Envelope& message, Mailbox::Outcome why) override {
        const bool isLocal = message.creditLine() == nullptr;
        if (why == Mailbox::Outcome::Overloaded && message.kind == Envelope::Kind::Send) {
            const std::unique_ptr<Envelope> unsent(&message);
            throw sendError(identity().uri(), message.name(), backlogIsFull(runtime().config));
        }
        if (why == Mailbox::Outcome::Overloaded) {
            message.refuse(*this, backlogIsFull(runtime().config));
        } else if (const Ptr<LocalEndpoint> next = isLocal ? successor() : nullptr) {
            next->post(message);
            noteFull(next->seemsFull());
        } else {
            Receipt receipt;
            for (Envelope* chain = &message; chain != nullptr;) {
                Envelope& refused = takeFirst(chain);
                receipt.add(refused);
                refused.refuse(*this, whyGone());
            }
            receipt.returnCredit();
        }
    }

    void onRepliesPileUp(CreditLine& line) noexcept override {
        if (line.fill() >= 1) {
            backPressure().noteOverfull(line.source, line, false);
        }
    }

    [[gnu::cold]] void onUnhandled(const std::exception_ptr& error,
                                   const char* culprit) noexcept override {
        try {
            std::rethrow_exception(error);
        } catch (const RpcError& thrown) {
            if (thrown.code() == Errc::EnvStopped && runtime().isStopping()) {
                return; // the ordinary end of a handler that was waiting
            }
        } catch (...) { // NOLINT(bugprone-empty-catch): reported below
        }
        runtime().reporter.uncaught(error, {culprit, identity().uri(), " threw: ", textOf(error)});
    }

    void onFailed(Cause cause) noexcept override {
        const Locked guard(extras().lock);
        extras().failure = std::move(cause);
    }

    void onFinished() noexcept override {
        Runtime& env = runtime();
        const std::string name = givenName();
        Ptr<LocalEndpoint> last; // the registry's reference
        env.handled.end(name, status().handled, [&] { last = env.registry.remove(*this, name); });
        Extras* const more = findExtras();
        if (more == nullptr) {
            return;
        }
        if (more->runner) {
            env.retire(*more->runner);
        }
        if (more->hearsNetwork) {
            env.removeListener(*this);
        }
        Locked guard(more->lock);
        const PromiseSet watchers = std::exchange(more->watchers, {});
        guard.unlock();
        if (!watchers.empty()) {
            watchers.failAll({Errc::EndpointStopped, whyGone().text});
        }
    }

    mutable std::atomic<Extras*> extras_{nullptr};
};

} // namespace missive::detail

// ---- missive/detail/env/shutdown.hpp
// Shutdown: the steps by which an env ends. No thread waits for any of them.
//
// 1. Refuse new endpoints, and messages that do not come from the env's own handlers. A send that
//    races with this is either accepted, and then handled, or becomes a dead letter.
// 2. Drain: let every mailbox run dry, in a few rounds, since handlers send to each other.
// 3. Stop the endpoints, newest first. Each handles what it has accepted, and runs onStop.
// 4. Let the network write what was sent, and say goodbye.
// 5. Fail what is still pending, and stop the driver.
//
// At shutdownTimeout the network is cut, pending asks fail and queued messages become dead
// letters. The steps then go on, and wait only for handlers that are still running.

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace missive::detail {

class Shutdown : public std::enable_shared_from_this<Shutdown> {
public:
    struct Steps {
        Retrying<std::function<void(Action done)>> flushNetwork;
        Action cutNetwork;
        Action releaseSenders;
        Action finished;
    };

    Shutdown(Runtime& runtime, Steps steps) : runtime_(&runtime), steps_(std::move(steps)) {}

    static void begin(Runtime& runtime, const Steps& steps) {
        const auto shutdown = retrying([&] { return std::make_shared<Shutdown>(runtime, steps); });
        shutdown->armDeadline();
        shutdown->steps_.releaseSenders();
        shutdown->later (&Shutdown::drain)();
    }

private:
    // Endpoints that keep each other busy for ever must not use up the whole timeout.
    static constexpr unsigned drainRounds = 16;

    Action later(void (Shutdown::*step)()) {
        return [self = shared_from_this(), step] {
            runLater(*self->runtime_->driver, [self, step] { (*self.*step)(); });
        };
    }

    void armDeadline() {
        const auto timer =
            delayFor(*LocalEndpoint::named(*runtime_, {}), runtime_->config.shutdownTimeout);
        timer->whenSettled([self = shared_from_this()](const Promise& deadline) {
            if (!deadline.error()) {
                self->giveUp();
            }
        });
    }

    void drain() {
        const OnLastRelease
            barrier; // the last marker to be opened, or refused, takes the next step
        bool isQuiet = true;
        std::uint64_t accepted = 0;
        for (const Ptr<LocalEndpoint>& cell : runtime_->registry.all()) {
            const Mailbox::Status status = cell->status();
            accepted += status.accepted;
            if (!status.isIdle) {
                isQuiet = false;
                cell->interrupt();
                cell->notify(makeTask([barrier](Behaviour* /*object*/) {}));
            }
        }
        // One that was idle when we looked may have had mail since from one that is idle now.
        isQuiet &= std::exchange(accepted_, accepted) == accepted;
        const bool isDone = isQuiet || ++rounds_ == drainRounds;
        barrier.then(later(isDone ? &Shutdown::stopNewest : &Shutdown::drain));
    }

    void stopNewest() {
        if (const Ptr<LocalEndpoint> cell = runtime_->registry.newest()) {
            const auto end = make<Promise>(*cell, Purpose::Stop);
            cell->awaitStop(*end, {});
            end->whenSettled([next = later(&Shutdown::stopNewest)](Promise& /*end*/) { next(); });
            cell->stop();
        } else {
            steps_.flushNetwork(later(&Shutdown::finish));
        }
    }

    void finish() {
        runtime_->alarms.close();
        runtime_->driver->stop();
        steps_.finished();
    }

    void giveUp() {
        runtime_->stage = Stage::Overdue;
        for (const Ptr<LocalEndpoint>& cell : runtime_->registry.all()) {
            if (!cell->status().isIdle) {
                runtime_->reporter.log(LogLevel::Warning,
                                       {cell->identity().uri(), " is still running after ",
                                        runtime_->config.shutdownTimeout,
                                        " (shutdownTimeout); waiting for it"});
                cell->interrupt();
            }
        }
        runtime_->reclaimRunners();
        steps_.cutNetwork();
        runtime_->alarms.close();
    }

    Ptr<Runtime> runtime_;
    Steps steps_;
    unsigned rounds_ = 0;
    std::uint64_t accepted_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/wire/frames.hpp
// The frames of the wire format, which docs/wire-format.md describes.
//
// A frame is its whole size (u32), its kind (u8), fixed fields, and a tail that runs to its end.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

inline constexpr std::string_view wireMagic = "missive\n";
inline constexpr std::uint16_t wireVersion = 1;

enum class FrameKind : std::uint8_t {
    Hello = 1,
    Claim,
    Welcome,
    Goodbye,
    Ping,
    Pong,
    Open,
    Close,
    Send,
    Ask,
    Watch,
    Notice,
    Credit,
    Reject,
    Reply,
    Failure,
    Unwatch,
    Probe,
    Chunk,
    Debt,
};

using ChannelId = std::uint32_t;
inline constexpr ChannelId noChannel = 0;

inline constexpr std::size_t frameHeaderSize = sizeof(std::uint32_t) + sizeof(FrameKind);
// Send, Ask, Watch and Notice begin with a channel and a type; all but Send go on with an ask's id.
inline constexpr std::size_t channelOffset = frameHeaderSize;
inline constexpr std::size_t askIdOffset =
    channelOffset + sizeof(ChannelId) + sizeof(std::uint64_t);
inline constexpr std::size_t longestHeader = askIdOffset + sizeof(std::uint64_t);
inline constexpr std::size_t chunkHeaderSize = frameHeaderSize + 2 * sizeof(std::uint32_t);

inline constexpr std::size_t largestFrame = std::size_t{64} << 10U; // a longer one goes in chunks
inline constexpr std::size_t largestChunk = std::size_t{260} << 10U;
inline constexpr std::size_t mostTransfers = 8; // frames in chunks at a time
inline constexpr std::size_t longestName = 1024;
inline constexpr std::size_t longestCause = std::size_t{16} << 10U;

template <class... Values>
void storeAll(std::byte* at, Values... values) noexcept {
    ((store(at, values), at += sizeof values), ...);
}

// Starts a frame; sealFrame() gives it its size once the tail has been appended.
template <class... Values>
void beginFrame(ByteBuffer& out, FrameKind kind, Values... fields) {
    storeAll(out.extend(frameHeaderSize + (sizeof fields + ... + 0)) + sizeof(std::uint32_t), kind,
             fields...);
}

inline void sealFrame(ByteBuffer& out, std::size_t start = 0) noexcept {
    store(out.data() + start, static_cast<std::uint32_t>(out.size() - start));
}

template <class... Values>
void putFrame(ByteBuffer& out, FrameKind kind, std::string_view tail, Values... fields) {
    const std::size_t start = out.size();
    beginFrame(out, kind, fields...);
    out.append(tail.substr(0, longestCause));
    sealFrame(out, start);
}

template <class... Values>
ByteBuffer makeFrame(FrameKind kind, std::string_view tail, Values... fields) {
    ByteBuffer frame;
    putFrame(frame, kind, tail, fields...);
    return frame;
}

inline FrameKind kindOf(Bytes frame) noexcept {
    return load<FrameKind>(frame.data() + sizeof(std::uint32_t));
}

// The peer has broken the protocol, which ends the connection.
[[noreturn, gnu::cold]] inline void violate(const char* how) {
    throw RpcError(Errc::ConnectionLost, join({"the peer broke the protocol: ", how}));
}

// Reads the fields of a frame that has arrived.
class Fields {
public:
    // `size` is more than there are bytes if the frame was too large to keep.
    Fields(Bytes frame, std::size_t size) noexcept
        : kind_(kindOf(frame)), size_(size), missing_(size - frame.size()),
          rest_(frame.subspan(frameHeaderSize)) {}

    FrameKind kind() const noexcept { return kind_; }
    std::size_t frameSize() const noexcept { return size_; }

    Bytes take(std::size_t count) {
        if (count > rest_.size()) [[unlikely]] {
            violate("a frame is too short");
        }
        return std::exchange(rest_, rest_.subspan(count)).first(count);
    }
    template <class T>
    T get() {
        return load<T>(take(sizeof(T)).data());
    }

    // A code from a later version still fails the ask.
    static Errc toErrc(std::uint64_t code) noexcept {
        return code < errcNames.size() ? static_cast<Errc>(code) : Errc::HandlerFailed;
    }

    Bytes tail() const noexcept { return rest_; }
    std::size_t tailSize() const noexcept { return rest_.size() + missing_; }
    std::string text() const { return join({asText(rest_).substr(0, longestCause)}); }
    std::string name() const {
        if (rest_.empty() || rest_.size() > longestName) {
            violate("an endpoint's name is empty or too long");
        }
        return text();
    }

private:
    FrameKind kind_;
    std::size_t size_;
    std::size_t missing_;
    Bytes rest_;
};

// An amount of frames on a channel, as a Credit frame counts them.
struct Credit {
    Load load;
    std::uint64_t sends = 0;

    static Credit of(FrameKind kind, std::size_t size) noexcept {
        return {{1, size}, kind == FrameKind::Send ? 1U : 0U};
    }
    void operator+=(const Credit& other) noexcept {
        load += other.load;
        sends += other.sends;
    }
    void operator-=(const Credit& other) noexcept {
        load -= other.load;
        sends -= other.sends;
    }
};

// Frames in the order of the wire. If it cannot grow, the bytes are lost as they would be on a
// broken link: the counts stay right, and the connection must end instead of writing any more.
class FrameBuffer {
public:
    Bytes bytes() const noexcept { return bytes_.bytes(); }
    std::size_t size() const noexcept { return bytes_.size(); }
    bool hasLostBytes() const noexcept { return hasLostBytes_; }
    bool needsWriting() const noexcept { return !bytes_.empty() || hasLostBytes_; }

    [[gnu::always_inline]] void append(Bytes more) noexcept {
        if (ranOutOfMemory([&] { bytes_.append(more); })) [[unlikely]] {
            hasLostBytes_ = true;
        }
    }
    template <class... Values>
    void put(FrameKind kind, std::string_view tail, Values... fields) noexcept {
        hasLostBytes_ |= ranOutOfMemory([&] { putFrame(bytes_, kind, tail, fields...); });
    }

    // A small block is quick to get again. Keeping it would add 11% to a quiet connection's memory.
    void clear() noexcept {
        constexpr std::size_t smallestKept = 512;
        bytes_.clear();
        if (bytes_.capacity() < smallestKept) {
            bytes_ = {};
        }
    }

    // This one must be empty. `other` gets its memory to fill next.
    void takeFrom(FrameBuffer& other) noexcept {
        bytes_.swap(other.bytes_);
        hasLostBytes_ = other.hasLostBytes_;
    }

private:
    ByteBuffer bytes_;
    bool hasLostBytes_ = false;
};

} // namespace missive::detail

// ---- missive/detail/wire/out_channel.hpp
// OutChannel: the messages on their way to one endpoint of a peer, and the credit that they need.
//
// What cannot be written at once waits in its backlog, in order: before the handshake, without
// credit, behind a large message, or while the socket is behind. A SendQueue owns it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>

namespace missive::detail {

// One ask, one large frame, or a run of small sends. A batch shares it while it is being written.
struct QueuedFrames final : Counted {
    ByteBuffer bytes;
    std::uint64_t askId = 0;
    std::size_t taken = 0; // by batches, which point into `bytes`: so it may no longer grow

    bool isLarge() const noexcept { return bytes.size() > largestFrame; }
};

struct OutChannel {
    using Backlog = RetryingList<Ptr<QueuedFrames>>;

    std::string_view name;     // empty for a queue of large replies, which need no credit
    ChannelId id = noChannel;  // until it is opened
    std::uint8_t transfer = 0; // which of mostTransfers its large frame is, while that is in chunks
    bool isInLine = false;     // for its turn to write
    OutChannel* nextInLine = nullptr;
    std::size_t refs = 0;

    Credit inFlight; // written, not yet confirmed
    Credit queued;
    Load debt; // confirmed, but the peer wants it counted a while longer
    std::uint64_t confirmed = 0;
    Backlog backlog;
    RetryingVector<const MessageType*> sendTypes; // to name dead letters

    Load load() const noexcept { return inFlight.load + queued.load + debt; }
    bool isIdle() const noexcept {
        return refs == 0 && !isInLine && load().messages == 0 && debt.bytes == 0;
    }

    // Any credit admits one whole frame. Debt never stops one.
    bool hasCredit(const Load& window) const noexcept { return !inFlight.load.reaches(window); }
    bool isInChunks() const noexcept {
        return backlog.front()->isLarge() && backlog.front()->taken > 0;
    }
    bool mayWrite(const Load& window) const noexcept {
        return !backlog.empty() && (hasCredit(window) || isInChunks());
    }

    Backlog::iterator enqueue(ByteBuffer& frame, std::uint64_t askId) {
        queued += Credit::of(kindOf(frame.bytes()), frame.size());
        QueuedFrames* const last = backlog.empty() ? nullptr : backlog.back().get();
        const bool mayJoin = askId == 0 && last != nullptr && last->askId == 0 &&
                             last->taken == 0 && last->bytes.size() + frame.size() <= largestFrame;
        if (!mayJoin || ranOutOfMemory([&] { last->bytes.append(frame.bytes()); })) {
            QueuedFrames& added =
                *backlog.emplace_back(retrying([] { return make<QueuedFrames>(); }));
            added.bytes = std::move(frame);
            added.askId = askId;
        }
        return std::prev(backlog.end());
    }

    void confirm(const Credit& credit) {
        if (credit.load.messages > inFlight.load.messages ||
            credit.load.bytes > inFlight.load.bytes || credit.sends > inFlight.sends) {
            violate("it confirmed more than was sent");
        }
        inFlight -= credit;
        confirmed += credit.load.messages;
    }

    // The amount is the peer's word, so it is capped where load() cannot overflow.
    void setDebt(const Load& amount) noexcept {
        constexpr std::uint64_t most = std::uint64_t{1} << 62U;
        debt = {std::min(amount.messages, most), std::min(amount.bytes, most)};
    }

    void noteSendType(const MessageType& type) {
        if ((sendTypes.empty() || sendTypes.back() != &type) &&
            std::ranges::find(sendTypes, &type) == sendTypes.end()) {
            sendTypes.push_back(&type);
        }
    }
    std::string_view nameOfSend(std::uint64_t wireId) const noexcept {
        const auto found = std::ranges::find(sendTypes, wireId, &MessageType::wireId);
        return found != sendTypes.end() ? (*found)->name : "";
    }
    std::string_view nameOfAllSends() const noexcept {
        return sendTypes.size() == 1 ? sendTypes.front()->name : "";
    }
};

} // namespace missive::detail

// ---- missive/detail/wire/batch.hpp
// Batch: the bytes of one write. Frames that were ready, then frames from backlogs, then at most
// one chunk of a large frame.
//
// Filling it only notes where the queued frames lie, so that it is brief enough to do under a lock.
// assemble() copies them afterwards. A chunk is written from where it lies.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace missive::detail {

class Batch {
public:
    void takeReady(FrameBuffer& ready) noexcept { frames_.takeFrom(ready); }

    // Both take the next `size` bytes of `from`. Nothing may follow a chunk.
    void addFrames(QueuedFrames& from, std::size_t size) { slices_.push_back(take(from, size)); }
    void addChunk(QueuedFrames& from, std::size_t size, ChannelId channel) noexcept {
        chunk_ = take(from, size);
        chunkChannel_ = channel;
    }
    bool hasChunk() const noexcept { return static_cast<bool>(chunk_.owner); }

    // Returns false if bytes were lost for lack of memory. Nothing may be written then.
    bool assemble() noexcept {
        for (const Slice& slice : slices_) {
            frames_.append(slice.bytes);
        }
        slices_.clear();
        if (hasChunk()) {
            std::array<std::byte, chunkHeaderSize> header{};
            storeAll(header.data(), static_cast<std::uint32_t>(header.size() + chunk_.bytes.size()),
                     FrameKind::Chunk, chunkChannel_,
                     static_cast<std::uint32_t>(chunk_.owner->bytes.size()));
            frames_.append(header);
        }
        pieces_ = {frames_.bytes(), chunk_.bytes};
        return !frames_.hasLostBytes();
    }

    std::span<const Bytes> unwritten() const noexcept {
        const std::size_t first = pieces_[0].empty() ? 1 : 0;
        return std::span(pieces_).subspan(first, (pieces_[1].empty() ? 1 : 2) - first);
    }

    // Returns whether all of it is written now. The batch may then be filled again.
    bool advance(std::size_t count) noexcept {
        for (Bytes& piece : pieces_) {
            const std::size_t done = std::min(count, piece.size());
            piece = piece.subspan(done);
            count -= done;
        }
        if (!unwritten().empty()) {
            return false;
        }
        frames_.clear();
        chunk_ = {};
        return true;
    }

private:
    struct Slice {
        Ptr<QueuedFrames> owner;
        Bytes bytes;
    };

    static Slice take(QueuedFrames& from, std::size_t size) noexcept {
        from.taken += size;
        return {Ptr(&from), from.bytes.bytes().subspan(from.taken - size, size)};
    }

    FrameBuffer frames_;
    RetryingVector<Slice> slices_;
    Slice chunk_;
    ChannelId chunkChannel_ = noChannel;
    std::array<Bytes, 2> pieces_;
};

} // namespace missive::detail

// ---- missive/detail/wire/channel_table.hpp
// ChannelTable: the out-channels of one connection, by name and by number. A SendQueue owns it.

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>

namespace missive::detail {

class ChannelTable {
public:
    const RetryingMap<std::string, OutChannel>& all() const noexcept { return byName_; }
    RetryingMap<std::string, OutChannel>& all() noexcept { return byName_; }

    OutChannel& findOrAdd(const std::string& name) {
        auto& [key, channel] = *retrying([&] { return byName_.try_emplace(name).first; });
        channel.name = key;
        return channel;
    }

    OutChannel* find(ChannelId id) const noexcept {
        const auto found = byId_.find(id);
        return found != byId_.end() ? found->second : nullptr;
    }

    Credit queuedFor(std::string_view name) const noexcept {
        const auto found = byName_.find(name);
        return found != byName_.end() ? found->second.queued : Credit();
    }

    // Gives the channel its number, and tells the peer.
    [[gnu::noinline]] void open(OutChannel& channel, FrameBuffer& out) {
        do {
            lastId_ = lastId_ % highestId + 1;
        } while (!byId_.emplace(lastId_, &channel).second);
        channel.id = lastId_;
        out.put(FrameKind::Open, channel.name, channel.id);
    }

    // A few idle ones are kept, since a ref that comes in every message would otherwise reopen its
    // own each time. `out` is null once nothing more may be written.
    void reclaimIfIdle(OutChannel& channel, FrameBuffer* out) noexcept {
        constexpr std::size_t kept = 64;
        if (byName_.size() > kept && channel.isIdle()) {
            if (byId_.erase(channel.id) > 0 && out != nullptr) {
                out->put(FrameKind::Close, {}, channel.id);
            }
            byName_.erase(byName_.find(channel.name));
        }
    }

    // What the chunks of a reply give for a channel: 0, or a number that no channel ever gets.
    static ChannelId idOfReply(unsigned transfer) noexcept { return ChannelId{0} - transfer; }

private:
    static constexpr ChannelId highestId = std::numeric_limits<ChannelId>::max() - mostTransfers;

    RetryingMap<std::string, OutChannel> byName_;
    RetryingMap<ChannelId, OutChannel*> byId_;
    ChannelId lastId_ = noChannel;
};

} // namespace missive::detail

// ---- missive/detail/wire/send_queue.hpp
// SendQueue: everything on its way to one peer, from before the handshake until the goodbye.
// Frames come in, and batches go out.
//
// A small frame that may be written goes straight to the ready buffer. Channels with a backlog take
// turns, a batch or a chunk at a time, so that a large message delays the others by little. The
// large replies of each endpoint take turns too, as a channel that needs no credit.
//
// Threads: one at a time.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace missive::detail {

class SendQueue {
public:
    // How much may be committed to the socket ahead of a message for another endpoint.
    static constexpr std::size_t batchSize = std::size_t{256} << 10U;

    // Our own window stands in until open().
    explicit SendQueue(const Load& window) noexcept : window_(window) {}

    bool isClosed() const noexcept { return state_ == State::Closed; }
    bool isSpeaking() const noexcept { return state_ < State::Silent; }
    const Load& window() const noexcept { return window_; }
    const ChannelTable& channels() const noexcept { return channels_; }
    bool hasQueuedSends() const noexcept { return queued_.sends > 0; }
    bool isUnsent(std::uint64_t askId) const noexcept { return unsentAsks_.contains(askId); }

    // 1 is full. Whoever waits for room waits for an eighth of it, to be woken less often.
    double fill(const OutChannel& channel) const noexcept {
        return channel.load().fractionOf(window_);
    }
    bool isFull(const OutChannel& channel) const noexcept {
        return channel.load().reaches(window_);
    }
    bool hasDrained(const OutChannel& channel) const noexcept { return fill(channel) <= 7.0 / 8; }

    // Frames that need no credit are put here, while isSpeaking().
    FrameBuffer& ready() noexcept { return ready_; }
    const FrameBuffer& ready() const noexcept { return ready_; }

    // Large replies: the bytes of those not yet begun, and of all.
    std::size_t queuedReplyBytes() const noexcept { return queuedReplyBytes_; }
    std::size_t heldReplyBytes() const noexcept { return heldReplyBytes_; }
    bool hasLargeReplies(ChannelId askedOn) const noexcept { return replies_.contains(askedOn); }

    // Whether refill() has more to offer than the ready buffer.
    bool hasTurns() const noexcept {
        return state_ != State::Connecting && isSpeaking() &&
               (!line_.empty() || !awaitingTransfer_.empty() || mayLeave());
    }

    // The channel stays valid until it is detached, or the queue is closed.
    OutChannel& attach(const std::string& name) {
        OutChannel& channel = channels_.findOrAdd(name);
        ++channel.refs;
        return channel;
    }
    void detach(OutChannel& channel) noexcept {
        --channel.refs;
        reclaimIfIdle(channel);
    }
    void reclaimIfIdle(OutChannel& channel) noexcept {
        channels_.reclaimIfIdle(channel, isSpeaking() ? &ready_ : nullptr);
    }

    // Returns whether the frame went to the ready buffer, rather than to the channel's backlog.
    // Sending all by way of the backlog costs a one-way stream 26%.
    [[gnu::always_inline]] bool push(OutChannel& channel, ByteBuffer& frame, std::uint64_t askId) {
        if (state_ == State::Open && channel.backlog.empty() && channel.hasCredit(window_) &&
            frame.size() <= largestFrame && ready_.size() < batchSize) [[likely]] {
            spendCredit(channel, frame.data(), frame.size());
            ready_.append(frame.bytes());
            return true;
        }
        enqueue(channel, frame, askId);
        return false;
    }

    // Any frame that needs no credit. `askedOn` is the peer's channel that it answers.
    void pushAnswer(ByteBuffer& frame, ChannelId askedOn) {
        if (frame.size() <= largestFrame) [[likely]] {
            ready_.append(frame.bytes());
            return;
        }
        queuedReplyBytes_ += frame.size();
        heldReplyBytes_ += frame.size();
        OutChannel& replies = replies_[askedOn];
        replies.id = askedOn;
        enqueue(replies, frame, 0);
    }

    // Discards an ask that is still unsent, and returns its channel. Otherwise null.
    OutChannel* recall(std::uint64_t askId) noexcept {
        const auto unsent = unsentAsks_.extract(askId);
        if (!unsent) {
            return nullptr;
        }
        const auto [channel, place] = unsent.mapped();
        dequeue(*channel, {{1, (*place)->bytes.size()}});
        channel->backlog.erase(place);
        return channel;
    }

    OutChannel& onCredit(ChannelId id, const Credit& credit) {
        OutChannel* const channel = channels_.find(id);
        if (channel == nullptr) {
            violate("it gave credit for no channel");
        }
        channel->confirm(credit);
        lineUp(*channel);
        return *channel;
    }

    // A peer that offers more than we would does not thereby decide how much we hold for it.
    void open(const Load& theirs) noexcept {
        window_ = {std::min(window_.messages, theirs.messages),
                   std::min(window_.bytes, theirs.bytes)};
        state_ = State::Open;
    }

    // Says goodbye once the backlogs are written.
    void drain() noexcept { state_ = state_ == State::Open ? State::Draining : state_; }

    // Keeps only the ready buffer. What it returns has the channels and the unsent asks.
    SendQueue close() noexcept {
        SendQueue rest = std::exchange(*this, SendQueue(window_));
        ready_ = std::move(rest.ready_);
        state_ = State::Closed;
        return rest;
    }

    // Before open(): moves every backlog to `other`, where an ask has the id `renumber(id)`.
    template <std::invocable<std::uint64_t> Renumber>
    void moveInto(SendQueue& other, const Renumber& renumber) {
        for (auto& [name, channel] : channels_.all()) {
            OutChannel& target = other.channels_.findOrAdd(name);
            while (!channel.backlog.empty()) {
                const auto place = channel.backlog.begin();
                target.backlog.splice(target.backlog.end(), channel.backlog, place);
                if (QueuedFrames& frames = **place; frames.askId != 0) {
                    frames.askId = renumber(frames.askId);
                    store(frames.bytes.data() + askIdOffset, frames.askId);
                    other.unsentAsks_[frames.askId] = {&target, place};
                }
            }
            target.queued += std::exchange(channel.queued, {});
            for (const MessageType* type : channel.sendTypes) {
                target.noteSendType(*type);
            }
            other.lineUp(target);
        }
        other.queued_ += queued_;
        close();
    }

    // The batch must have been written.
    void refill(Batch& batch) {
        if (mayLeave()) [[unlikely]] {
            ready_.put(FrameKind::Goodbye, {});
            state_ = State::Silent;
        }
        for (std::size_t size = 0;
             hasTurns() && !mayLeave() && size < batchSize && !batch.hasChunk();) {
            const bool mayResume = hasFreeTransfer() && !awaitingTransfer_.empty();
            OutChannel& channel = *(mayResume ? awaitingTransfer_ : line_).pop();
            channel.isInLine = false;
            while (channel.mayWrite(window_) && !channel.backlog.front()->isLarge() &&
                   size < batchSize) {
                size += takeFrames(channel, batch);
            }
            if (channel.mayWrite(window_) && size < batchSize) {
                takeChunk(channel, batch);
            }
            endTurn(channel);
        }
        batch.takeReady(ready_);
    }

private:
    enum class State : std::uint8_t {
        Connecting,
        Open,
        Draining,
        Silent, // said goodbye; the peer's last credit is still to come
        Closed,
    };
    using Line = IntrusiveList<OutChannel, &OutChannel::nextInLine>;

    bool mayLeave() const noexcept {
        return state_ == State::Draining && queued_.load.messages == 0 && transfers_ == 0;
    }
    bool hasFreeTransfer() const noexcept {
        return std::cmp_less(std::popcount(transfers_), mostTransfers);
    }

    void spendCredit(OutChannel& channel, std::byte* frame, std::size_t size) {
        if (channel.id == noChannel) [[unlikely]] {
            channels_.open(channel, ready_);
        }
        store(frame + channelOffset, channel.id);
        channel.inFlight += Credit::of(kindOf({frame, size}), size);
    }

    void enqueue(OutChannel& channel, ByteBuffer& frame, std::uint64_t askId) {
        queued_ += Credit::of(kindOf(frame.bytes()), frame.size());
        const auto place = channel.enqueue(frame, askId);
        if (askId != 0) {
            unsentAsks_[askId] = {&channel, place};
        }
        lineUp(channel);
    }
    void dequeue(OutChannel& channel, const Credit& amount) noexcept {
        channel.queued -= amount;
        queued_ -= amount;
    }

    void lineUp(OutChannel& channel) noexcept {
        if (channel.mayWrite(window_) && !std::exchange(channel.isInLine, true)) {
            line_.push(channel);
        }
    }
    void endTurn(OutChannel& channel) noexcept {
        if (!channel.backlog.empty()) {
            lineUp(channel);
        } else if (channel.name.empty()) {
            replies_.erase(replies_.find(channel.id));
        } else {
            reclaimIfIdle(channel);
        }
    }

    // The frame at `offset` of the backlog's front can no longer be recalled. Returns its size.
    std::size_t commit(OutChannel& channel, std::size_t offset) {
        QueuedFrames& frames = *channel.backlog.front();
        std::byte* const frame = frames.bytes.data() + offset;
        const std::size_t size = load<std::uint32_t>(frame);
        dequeue(channel, Credit::of(kindOf({frame, size}), size));
        if (channel.name.empty()) {
            queuedReplyBytes_ -= size;
        } else {
            spendCredit(channel, frame, size);
        }
        if (frames.askId != 0) {
            unsentAsks_.erase(frames.askId);
        }
        return size;
    }

    std::size_t takeFrames(OutChannel& channel, Batch& batch) {
        QueuedFrames& frames = *channel.backlog.front();
        std::size_t size = 0;
        while (frames.taken + size < frames.bytes.size() && channel.hasCredit(window_)) {
            size += commit(channel, frames.taken + size);
        }
        batch.addFrames(frames, size);
        if (frames.taken == frames.bytes.size()) {
            channel.backlog.pop_front();
        }
        return size;
    }

    void takeChunk(OutChannel& channel, Batch& batch) {
        if (!channel.isInChunks()) {
            if (!hasFreeTransfer()) {
                channel.isInLine = true;
                awaitingTransfer_.push(channel);
                return;
            }
            channel.transfer = static_cast<std::uint8_t>(std::countr_one(transfers_));
            transfers_ ^= 1U << channel.transfer;
            commit(channel, 0);
        }
        QueuedFrames& frame = *channel.backlog.front();
        const bool isReply = channel.name.empty();
        batch.addChunk(frame, std::min(frame.bytes.size() - frame.taken, largestChunk),
                       isReply ? ChannelTable::idOfReply(channel.transfer) : channel.id);
        if (frame.taken == frame.bytes.size()) {
            transfers_ ^= 1U << channel.transfer;
            heldReplyBytes_ -= isReply ? frame.taken : 0;
            channel.backlog.pop_front();
        }
    }

    State state_ = State::Connecting;
    unsigned transfers_ = 0; // a bit for each large frame that is part way through its chunks
    Load window_;
    FrameBuffer ready_;
    Line line_;
    Line awaitingTransfer_;
    Credit queued_; // in all the backlogs
    std::size_t queuedReplyBytes_ = 0;
    std::size_t heldReplyBytes_ = 0;
    ChannelTable channels_;
    RetryingMap<ChannelId, OutChannel> replies_; // by the peer's channel, which is their id too
    RetryingMap<std::uint64_t, std::pair<OutChannel*, OutChannel::Backlog::iterator>> unsentAsks_;
};

} // namespace missive::detail

// ---- missive/detail/net/ask_table.hpp
// AskTable: the asks and watches that await an answer on one connection. Its outbox guards it.
//
// An id is a slot and that slot's generation, so a late answer cannot reach a later ask.

#include <cstdint>
#include <utility>

namespace missive::detail {

struct PendingAsk {
    Ptr<Promise> promise;
    ReplyDecoder decodeReply = nullptr; // null for a watch
};

class AskTable {
public:
    // No ask ever gets this id.
    static constexpr std::uint64_t unusedId = 1;

    // Also makes the id the promise's ticket. It is never 0.
    std::uint64_t add(PendingAsk ask) {
        if (free_.empty()) {
            free_.push_back(static_cast<std::uint32_t>(slots_.size()));
            slots_.push_back({slots_.size(), {}});
        }
        Slot& slot = slots_[free_.back()];
        free_.pop_back();
        do {
            slot.id += generation;
        } while (slot.id < generation);
        slot.ask = std::move(ask);
        return slot.ask.promise->ticket = slot.id;
    }

    const Promise* find(std::uint64_t id) const noexcept {
        const std::uint64_t index = id % generation;
        return index < slots_.size() && slots_[index].id == id ? slots_[index].ask.promise.get()
                                                               : nullptr;
    }

    // Empty if there is none.
    PendingAsk take(std::uint64_t id) {
        if (find(id) == nullptr) {
            return {};
        }
        free_.push_back(static_cast<std::uint32_t>(id % generation));
        return std::move(slots_[id % generation].ask);
    }

    void failAll(Cause cause, const SendQueue& queue) const {
        for (const Slot& slot : slots_) {
            if (slot.ask.promise) {
                cause.mayHaveRun = !queue.isUnsent(slot.id);
                slot.ask.promise->fail(cause);
            }
        }
    }

private:
    static constexpr std::uint64_t generation = std::uint64_t{1} << 32U;

    struct Slot {
        std::uint64_t id;
        PendingAsk ask;
    };

    RetryingVector<Slot> slots_;
    RetryingVector<std::uint32_t> free_;
};

} // namespace missive::detail

// ---- missive/detail/net/outgoing.hpp
// Outgoing: a frame on its way to an outbox, how a payload is encoded into it, and how its loss is
// reported.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

struct Outgoing {
    // Not an aggregate: g++ would clear all of it with `rep stos`, which costs a send 5%.
    Outgoing() noexcept {} // NOLINT(modernize-use-equals-default)
    explicit Outgoing(ByteBuffer whole) noexcept : frame(std::move(whole)) {}

    ByteBuffer frame;
    std::size_t payloadSize = 0;
    const MessageType* type = nullptr; // null for a watch or a notice
    PendingAsk ask{};
    bool mayLinger = false; // a send from a plain thread
};

inline Cause tooLarge(std::string_view what, std::size_t size, std::string_view whose,
                      std::size_t limit, bool isWholeSize = true) {
    return {Errc::TooLarge, join({what, isWholeSize ? " is " : " is at least ", size,
                                  " bytes, over the ", whose, " maxMessageBytes (", limit, ")"})};
}

// The maxMessageBytes that counts, and which side has set it.
struct PayloadLimit {
    std::size_t bytes;
    const char* whose;
};

// Encodes a message or a reply into a frame that has been begun. Returns why not, if it cannot.
[[gnu::always_inline]] inline std::optional<Cause> encodePayload(Outgoing& mail, Encoder encode,
                                                                 const void* value,
                                                                 const char* what,
                                                                 PayloadLimit limit) noexcept {
    const std::size_t headerSize = mail.frame.size();
    const LimitedGrowth growth(mail.frame, limit.bytes);
    try {
        encode(value, mail.frame);
    } catch (...) {
        if (growth.refusedSize() == 0) {
            return Cause{Errc::BadMessage,
                         join({what, " cannot be encoded: ", textOf(std::current_exception())})};
        }
    }
    mail.payloadSize = std::max(mail.frame.size(), growth.refusedSize()) - headerSize;
    if (mail.payloadSize > limit.bytes) [[unlikely]] {
        return tooLarge(what, mail.payloadSize, limit.whose, limit.bytes,
                        growth.refusedSize() == 0);
    }
    sealFrame(mail.frame);
    return std::nullopt;
}

inline std::string uriOf(const std::optional<RpcAddress>& address, std::string_view name) {
    return retrying([&] { return RpcEndpointAddress{address, std::string(name)}.toUrl(); });
}

// The channel's connection has ended.
inline void reportLostSends(Runtime& runtime, const std::optional<RpcAddress>& address,
                            const OutChannel& channel, const Cause& cause) {
    if (channel.inFlight.sends > 0) {
        reportDeadLetters(
            runtime, uriOf(address, channel.name), channel.nameOfAllSends(),
            {cause.code, join({cause.text, ", and delivery was not confirmed"}), true},
            channel.inFlight.sends);
    }
    if (channel.queued.sends > 0) {
        reportDeadLetters(runtime, uriOf(address, channel.name), channel.nameOfAllSends(), cause,
                          channel.queued.sends);
    }
}

} // namespace missive::detail

// ---- missive/detail/net/waiters.hpp
// Waiters: promises that wait for something on a channel, by that channel. Its outbox guards it.
//
// Those whose wait is over are taken out under the lock, and completed after it.

#include <concepts>
#include <cstdint>
#include <utility>

namespace missive::detail {

class Waiters {
public:
    using Key = std::uintptr_t;

    void add(Key key, Promise& promise) { sets_[key].add(promise); }

    Waiters take(Key key) noexcept {
        Waiters taken;
        taken.sets_.insert(sets_.extract(key));
        return taken;
    }

    template <std::predicate<Key> IsOver>
    Waiters takeIf(const IsOver& isOver) noexcept {
        Waiters taken;
        for (auto next = sets_.begin(); next != sets_.end();) {
            if (const auto each = next++; isOver(each->first)) {
                taken.sets_.insert(sets_.extract(each));
            }
        }
        return taken;
    }

    void succeedAll() const noexcept {
        for (const auto& [key, set] : sets_) {
            set.succeedAll();
        }
    }

private:
    RetryingMap<Key, PromiseSet> sets_;
};

} // namespace missive::detail

// ---- missive/detail/net/write_queue.hpp
// WriteQueue: a SendQueue that many threads add to, and the role of writing it out.
//
// Whoever adds to a queue that has no writer takes that role, and must call startWriter(). The role
// lasts until a batch is followed by nothing, so all that gathers meanwhile shares a write.
//
// Threads: any, holding `lock` except where noted. The connection outlives the writer's role.

#include <cstddef>
#include <cstdint>
#include <utility>

namespace missive::detail {

enum class WriteBy : std::uint8_t {
    Worker,
    Anyone, // the calling thread, if it is no worker
    Sender, // the same, for a plain thread's send, which may be one of a stream
};

class WriteQueue {
public:
    class Drain {
    public:
        virtual void start(WriteBy by) noexcept = 0;

    protected:
        ~Drain() = default;
    };

    WriteQueue(Drain& drain, const Load& window) noexcept : queue_(window), drain_(drain) {}

    SendQueue* operator->() noexcept { return &queue_; }
    const SendQueue* operator->() const noexcept { return &queue_; }
    SendQueue& operator*() noexcept { return queue_; }

    bool hasWriter() const noexcept { return hasWriter_; }

    // Both return whether the caller has got the role.
    bool claimWriter() noexcept {
        isCorked_ = false;
        return !std::exchange(hasWriter_, true);
    }
    bool claimWriterUnlessCorked(bool isChannelFull) noexcept {
        return (isChannelFull || !holdsBack()) && !std::exchange(hasWriter_, true);
    }

    // After a batch: returns whether the writer goes on. If not, its role has ended.
    bool keepWriter(bool hasNews) noexcept {
        return hasWriter_ = hasNews || (queue_.ready().needsWriting() && !holdsBack());
    }

    void unlockAndWrite(Locked& guard, WriteBy by = WriteBy::Worker) noexcept {
        const bool isWriter = claimWriter();
        guard.unlock();
        if (isWriter) {
            startWriter(by);
        }
    }

    // These are called without the lock.

    void startWriter(WriteBy by) noexcept { drain_.start(by); }

    // While corked, sends from plain threads gather until they fill a write. Anything else uncorks.
    void cork() noexcept {
        const Locked guard(lock);
        isCorked_ = true;
    }
    void flushCorked(bool staysCorked) noexcept {
        Locked guard(lock);
        const bool isWriter = queue_.ready().needsWriting() && claimWriter();
        isCorked_ = staysCorked;
        guard.unlock();
        if (isWriter) {
            startWriter(WriteBy::Anyone);
        }
    }

    mutable SpinLock lock;

private:
    static constexpr std::size_t corkSize = std::size_t{60} << 10U;

    bool holdsBack() const noexcept { return isCorked_ && queue_.ready().size() < corkSize; }

    bool hasWriter_ = false;
    bool isCorked_ = false;
    SendQueue queue_;
    Drain& drain_;
};

} // namespace missive::detail

// ---- missive/detail/wire/hello.hpp
// Hello: what each side says first. Who it is, what it speaks, and how much it will take.

#include <cstdint>
#include <string>
#include <string_view>

namespace missive::detail {

// The bits of Hello::features. A frame that 0.1.0 does not know goes only to a peer with its bit.
inline constexpr std::uint64_t debtFeature = 1;
inline constexpr std::uint64_t allFeatures = debtFeature;

struct Hello {
    Retrying<Peer> peer;
    Load window; // per channel
    std::uint64_t maxMessageBytes = 0;
    Retrying<std::string> serializer;
    std::uint64_t features = 0;

    // With the magic in front.
    ByteBuffer encode() const {
        const RpcAddress none;
        const RpcAddress& address = peer.address ? *peer.address : none;
        ByteBuffer out;
        out.append(wireMagic);
        beginFrame(out, FrameKind::Hello, wireVersion, peer.id, window.messages, window.bytes,
                   maxMessageBytes, address.port, static_cast<std::uint16_t>(serializer.size()),
                   static_cast<std::uint16_t>(address.host.size()));
        out.append(serializer);
        out.append(address.host);
        store(out.extend(sizeof features), features);
        sealFrame(out, wireMagic.size());
        return out;
    }

    // Throws RpcError unless the sender can talk to an env with `ownSerializer`.
    static Hello decode(Fields fields, std::string_view ownSerializer) {
        if (fields.kind() != FrameKind::Hello) {
            violate("it did not begin with Hello");
        }
        if (const auto version = fields.get<std::uint16_t>(); version != wireVersion) {
            throw RpcError(Errc::InvalidConfig, join({"the peer speaks version ", version,
                                                      " of the wire format, not ", wireVersion}));
        }
        Hello hello;
        hello.peer.id = fields.get<std::uint64_t>();
        hello.window.messages = fields.get<std::uint64_t>();
        hello.window.bytes = fields.get<std::uint64_t>();
        hello.maxMessageBytes = fields.get<std::uint64_t>();
        const auto port = fields.get<std::uint16_t>();
        const auto serializerSize = fields.get<std::uint16_t>();
        const auto hostSize = fields.get<std::uint16_t>();
        hello.serializer = asText(fields.take(serializerSize));
        if (hostSize > 0) {
            hello.peer.address = {normalizeHost(asText(fields.take(hostSize))), port};
        }
        if (fields.tailSize() >= sizeof hello.features) {
            hello.features = fields.get<std::uint64_t>();
        }
        if (hello.peer.id == 0 || hello.window.messages == 0 || hello.window.bytes == 0) {
            violate("its id or its window is zero");
        }
        if (hello.serializer != ownSerializer) {
            throw RpcError(Errc::InvalidConfig,
                           join({"the peer uses the serializer \"", printable(hello.serializer),
                                 "\", but this env uses \"", ownSerializer, "\""}));
        }
        return hello;
    }
};

} // namespace missive::detail

// ---- missive/detail/wire/receive_window.hpp
// ReceiveWindow: the credit and the debt that one connection has yet to tell its peer.
//
// Both are state, written with the next batch, so they cannot pile up behind a peer that does not
// read. Each change says how soon that batch is needed.
//
// Threads: one at a time, except for what CreditAccount leaves to the connection's reader.

#include <cstdint>
#include <utility>

namespace missive::detail {

// The counts of one of the peer's channels.
class CreditAccount final : public Counted {
public:
    explicit CreditAccount(ChannelId id) noexcept : channel(id) {}

    const ChannelId channel;
    Credit received; // the reader's alone

    // These are guarded like the window.
    const Load& granted() const noexcept { return granted_.load; }
    bool isClosed() const noexcept { return isClosed_; }

private:
    friend class ReceiveWindow;

    Credit owed_; // done with, but not yet credited
    Credit granted_;
    Load debt_;
    bool hasNewDebt_ = false;
    bool isListed_ = false;
    bool isExpedited_ = false;
    bool isClosed_ = false;
};

class ReceiveWindow {
public:
    enum class Due : std::uint8_t { Never, Soon, Now };

    // `window` is the one that the peer keeps to.
    void open(const Load& window, std::uint64_t peersFeatures) noexcept {
        plenty_ = {window.messages / 4, window.bytes / 4};
        peerKnowsDebt_ = (peersFeatures & debtFeature) != 0;
    }

    bool hasNews() const noexcept { return !listed_.empty(); }

    // Credit waits to share a write, unless the peer may be running out. Returning it at once
    // costs a one-way stream 26%.
    Due returnCredit(CreditAccount& account, const Credit& done) {
        if (account.isClosed_ || done.load.messages == 0) {
            return Due::Never;
        }
        account.owed_ += done;
        owedInAll_ += done.load;
        list(account);
        return std::exchange(account.isExpedited_, false) || owedInAll_.reaches(plenty_)
                   ? Due::Now
                   : Due::Soon;
    }

    // The peer is waiting: what is owed goes now, and so will the account's next credit.
    Due expedite(CreditAccount& account) const noexcept {
        account.isExpedited_ = true;
        return hasNews() ? Due::Now : Due::Never;
    }

    // More debt matters only beside the credit that it offsets. Less may end a sender's wait.
    Due setDebt(CreditAccount& account, const Load& debt) {
        const Load before = std::exchange(account.debt_, debt);
        if (!peerKnowsDebt_ || account.isClosed_ ||
            (debt.messages == before.messages && debt.bytes == before.bytes)) {
            return Due::Never;
        }
        account.hasNewDebt_ = true;
        list(account);
        return debt.messages < before.messages || debt.bytes < before.bytes ? Due::Now : Due::Soon;
    }

    // The peer is leaving: confirms what is still in a mailbox too.
    void close(CreditAccount& account) {
        Credit rest = account.received;
        rest -= account.granted_;
        rest -= account.owed_;
        returnCredit(account, rest);
        account.isClosed_ = true;
    }

    // Debt goes first, or the peer would see room that is not there.
    void writeTo(FrameBuffer& out) noexcept {
        for (const Ptr<CreditAccount>& account : listed_) {
            account->isListed_ = false;
            if (std::exchange(account->hasNewDebt_, false)) {
                out.put(FrameKind::Debt, {}, account->channel, account->debt_.messages,
                        account->debt_.bytes);
            }
            if (const Credit credit = std::exchange(account->owed_, {}); credit.load.messages > 0) {
                account->granted_ += credit;
                out.put(FrameKind::Credit, {}, account->channel, credit.load.messages,
                        credit.load.bytes, credit.sends);
            }
        }
        listed_.clear();
        owedInAll_ = {};
    }

private:
    void list(CreditAccount& account) {
        if (!std::exchange(account.isListed_, true)) {
            listed_.emplace_back(&account);
        }
    }

    RetryingVector<Ptr<CreditAccount>> listed_; // those with news
    Load owedInAll_;
    Load plenty_;
    bool peerKnowsDebt_ = false;
};

} // namespace missive::detail

// ---- missive/detail/wire/stall_detector.hpp
// StallDetector: decides which of a peer's requests must wait because its answers pile up here.
//
// Answers need no credit, so this is all that bounds them. Large replies stall only the endpoints
// that have one unwritten, until they come to so much that everything stalls. A stall ends at half
// the amount that began it.
//
// Threads: one at a time.

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace missive::detail {

class StallDetector {
public:
    explicit StallDetector(const RpcEnvConfig& config) noexcept
        : limit_(std::max(config.mailboxBytes, 4 * SendQueue::batchSize)),
          largestReply_(config.maxMessageBytes), hardLimit_(config.maxBacklogBytes) {}

    bool stallsAny() const noexcept { return level_ != Level::Flowing; }
    bool stalls(const SendQueue& queue, ChannelId channel) const noexcept {
        return level_ == Level::All || (stallsAny() && queue.hasLargeReplies(channel));
    }

    // Only a peer that ignores its credit and does not read can bring this about.
    bool isSwamped(const SendQueue& queue) const noexcept {
        return queue.ready().size() > hardLimit_ && queue.ready().size() / 4 > limit_;
    }

    // Returns stallsAny().
    bool onGrown(const SendQueue& queue) noexcept {
        level_ = std::max(level_, levelOf(queue));
        return stallsAny();
    }

    // Returns whether some channel may have stopped being stalled.
    bool onShrunk(const SendQueue& queue) noexcept {
        level_ = levelOf(queue);
        return level_ != Level::All;
    }

private:
    enum class Level : std::uint8_t { Flowing, LargeReplies, All };

    Level levelOf(const SendQueue& queue) const noexcept {
        const auto limitFor = [&](Level level) { return level_ >= level ? limit_ / 2 : limit_; };
        const std::size_t ready = queue.ready().size();
        if (ready >= limitFor(Level::All) ||
            queue.heldReplyBytes() >= limitFor(Level::All) + 2 * largestReply_) {
            return Level::All;
        }
        return ready + queue.queuedReplyBytes() >= limitFor(Level::LargeReplies)
                   ? Level::LargeReplies
                   : Level::Flowing;
    }

    std::size_t limit_;
    std::size_t largestReply_;
    std::size_t hardLimit_;
    Level level_ = Level::Flowing;
};

} // namespace missive::detail

// ---- missive/detail/net/responder.hpp
// Responder: what goes back to a peer for its messages. Answers, credit and debt, none of which
// needs credit itself; and the wait of those whose answers the peer is not reading.
//
// Threads: any. It shares the lock of its outbox's queue, so that an answer and its credit share a
// write. Promises are completed outside that lock.
// Ownership: its outbox.

#include <chrono>
#include <concepts>
#include <utility>

namespace missive::detail {

class Responder {
public:
    Responder(Counted& owner, WriteQueue& queue, Target& clock, const RpcEnvConfig& config)
        : queue_(queue), stall_(config), owner_(owner), clock_(clock) {}

    // Returns false if it is too late.
    bool answer(ByteBuffer frame, WriteBy by = WriteBy::Worker,
                const CreditAccount* about = nullptr) noexcept {
        Locked guard(queue_.lock);
        if (!queue_->isSpeaking() || (about != nullptr && about->isClosed())) {
            return false;
        }
        queue_->pushAnswer(frame, about != nullptr ? about->channel : noChannel);
        if (stall_.onGrown(*queue_)) [[unlikely]] {
            isStalled_ = true;
        }
        queue_.unlockAndWrite(guard, by);
        return true;
    }

    // A flag, not a frame: pings from a peer that does not read must not pile up.
    void answerPing() noexcept {
        Locked guard(queue_.lock);
        owesPong_ = true;
        queue_.unlockAndWrite(guard);
    }

    // Whether answers pile up, so that the requests of some channels must wait.
    const Relaxed<bool>& isStalled() const noexcept { return isStalled_; }
    bool stalls(const CreditAccount& account) const noexcept {
        const Locked guard(queue_.lock);
        return isStalled_ && stall_.stalls(*queue_, account.channel);
    }
    bool isSwamped() const noexcept {
        if (!isStalled_) {
            return false;
        }
        const Locked guard(queue_.lock);
        return stall_.isSwamped(*queue_);
    }

    // Returns false if this channel's requests need not wait. Otherwise the promise succeeds when
    // they no longer do, or the connection closes.
    bool addFlowWaiter(const CreditAccount& account, Promise& promise) {
        const Locked guard(queue_.lock);
        const bool waits = isStalled_ && stall_.stalls(*queue_, account.channel);
        if (waits) {
            waiters_.add(account.channel, promise);
        }
        return waits;
    }

    // See ReceiveWindow for these.

    void returnCredit(CreditAccount& account, const Credit& done) noexcept {
        changeWindow([&] { return window_.returnCredit(account, done); });
    }
    void announceDebt(CreditAccount& account, const Load& debt) noexcept {
        changeWindow([&] { return window_.setDebt(account, debt); });
    }
    void expediteCredit(CreditAccount& account) noexcept {
        changeWindow([&] { return window_.expedite(account); });
    }
    void closeAccount(CreditAccount& account) {
        const Locked guard(queue_.lock);
        window_.close(account);
    }
    Load granted(const CreditAccount& account) const noexcept {
        const Locked guard(queue_.lock);
        return account.granted();
    }
    bool isClosed(const CreditAccount& account) const noexcept {
        const Locked guard(queue_.lock);
        return account.isClosed();
    }

    // The rest is called with the lock held. The caller completes the waiters that it is given.

    void open(const Hello& theirs) noexcept { window_.open(queue_->window(), theirs.features); }

    bool hasNews() const noexcept {
        return queue_->isSpeaking() && (window_.hasNews() || owesPong_);
    }
    void putNews() noexcept {
        if (hasNews()) {
            window_.writeTo(queue_->ready());
            if (std::exchange(owesPong_, false)) {
                queue_->ready().put(FrameKind::Pong, {});
            }
        }
    }

    Waiters onWritten() noexcept {
        if (!isStalled_ || !stall_.onShrunk(*queue_)) [[likely]] {
            return {};
        }
        isStalled_ = stall_.stallsAny();
        return waiters_.takeIf([this](Waiters::Key channel) {
            return !stall_.stalls(*queue_, static_cast<ChannelId>(channel));
        });
    }

    Waiters close() noexcept {
        window_ = {};
        isStalled_ = false;
        return std::exchange(waiters_, {});
    }

private:
    static constexpr Duration creditDelay = std::chrono::milliseconds(20);

    template <std::invocable Change>
    void changeWindow(const Change& change) noexcept {
        using Due = ReceiveWindow::Due;
        Locked guard(queue_.lock);
        const Due due = queue_->isClosed() ? Due::Never : change();
        if (due == Due::Now) {
            queue_.unlockAndWrite(guard);
        } else if (due == Due::Soon && !queue_.hasWriter() && !std::exchange(hasTimer_, true)) {
            guard.unlock();
            writeNewsLater();
        }
    }

    [[gnu::noinline]] void writeNewsLater() noexcept {
        delayFor(clock_, creditDelay)->whenSettled([this, alive = Ptr(&owner_)](Promise& /*due*/) {
            Locked guard(queue_.lock);
            hasTimer_ = false;
            if (hasNews()) {
                queue_.unlockAndWrite(guard);
            }
        });
    }

    WriteQueue& queue_;
    ReceiveWindow window_;
    StallDetector stall_;
    bool owesPong_ = false;
    bool hasTimer_ = false;
    Waiters waiters_; // by the peer's channel
    Counted& owner_;
    Target& clock_;
    Relaxed<bool> isStalled_; // written under the lock; every message glances at it
};

} // namespace missive::detail

// ---- missive/detail/net/outbox.hpp
// Outbox: the messages on their way to one peer, and the promises that wait for them or for room.
// It lives from before the handshake until the connection has ended.
//
// Threads: any; the queue's lock guards it. Promises are completed outside that lock.
// Ownership: its connection, and the refs and channels that use it.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace missive::detail {

class Outbox final : public Counted {
public:
    // While `isPeerDown`, until open(), no sender waits: a send beyond the window is refused.
    Outbox(Target& clock, WriteQueue::Drain& drain, std::optional<RpcAddress> dialled,
           bool isPeerDown)
        : runtime_(runtimeOf(clock)), queue_(drain, capacityOf(runtime_.config)),
          isPeerDown_(isPeerDown), peersLimit_(runtime_.config.maxMessageBytes),
          responder_(*this, queue_, clock, runtime_.config), clock_(&clock),
          dialled_(std::move(dialled)) {}

    Runtime& runtime() const noexcept { return runtime_; }
    Target& clock() const noexcept { return *clock_; }
    const std::optional<RpcAddress>& dialled() const noexcept { return dialled_; }
    WriteQueue& queue() noexcept { return queue_; }
    Responder& responder() noexcept { return responder_; }

    // Empty until the handshake is over.
    Peer peer() const {
        const Locked guard(queue_.lock, !isInherited());
        return Retrying<Peer>(peer_);
    }

    // Where its contents went, if the peer turned out to have an outbox already.
    Ptr<Outbox> successor() const {
        const Locked guard(queue_.lock);
        return successor_;
    }

    // To any endpoint, if there is no name.
    bool hasUnwrittenSends(std::string_view name = {}) const {
        const Locked guard(queue_.lock);
        return name.empty() ? queue_->hasQueuedSends()
                            : queue_->channels().queuedFor(name).sends > 0;
    }

    // What a peer's watches can pile up here: a channel for each watcher, and its notices.
    std::size_t countHeldFor(std::string_view watcher) const noexcept {
        const Locked guard(queue_.lock);
        const Credit queued = queue_->channels().queuedFor(watcher);
        return queue_->channels().all().size() + queued.load.messages - queued.sends;
    }

    // Sending. A channel stays valid until it is detached or the outbox is closed, and each of
    // these looks at it only if it is not.

    OutChannel* attach(const std::string& name) {
        const Locked guard(queue_.lock);
        return queue_->isClosed() ? nullptr : &queue_->attach(name);
    }
    void detach(OutChannel* channel) noexcept {
        if (const Locked guard(queue_.lock); !queue_->isClosed()) {
            queue_->detach(*channel);
        }
    }

    struct Accepted {
        // Bit-fields, so that it is returned in a register rather than pieced together in memory.
        enum Outcome : std::uint8_t {
            Yes,
            Closed,
            TooLarge,
            BacklogFull,
            PeerDown
        } outcome : 3 = Yes;
        bool isFull : 1 = false;
        bool needsWriter : 1 = false;
    };

    // Takes from `mail` only what it accepts.
    Accepted submit(OutChannel* channel, Outgoing& mail) {
        const Locked guard(queue_.lock);
        if (queue_->isClosed()) [[unlikely]] {
            return {Accepted::Closed};
        }
        if (mail.payloadSize > peersLimit_) [[unlikely]] {
            return {Accepted::TooLarge};
        }
        const bool isSend = !mail.ask.promise && mail.type != nullptr;
        if (isPeerDown_ && isSend && queue_->isFull(*channel)) [[unlikely]] {
            return {Accepted::PeerDown};
        }
        if (channel->queued.load.reaches(hardLimitOf(runtime_.config))) [[unlikely]] {
            return {Accepted::BacklogFull, true};
        }
        std::uint64_t askId = 0;
        if (isSend) {
            channel->noteSendType(*mail.type);
        } else if (mail.ask.promise) {
            askId = asks_.add(std::move(mail.ask));
            store(mail.frame.data() + askIdOffset, askId);
        }
        const bool isReady = queue_->push(*channel, mail.frame, askId);
        const bool isFull = queue_->isFull(*channel) && !isPeerDown_;
        if (isReady && mail.mayLinger) {
            return {Accepted::Yes, isFull, queue_.claimWriterUnlessCorked(isFull)};
        }
        return {Accepted::Yes, isFull, (isReady || queue_->hasTurns()) && queue_.claimWriter()};
    }

    [[gnu::cold]] Cause refusal(const Accepted& accepted, const Outgoing& mail) const {
        const Locked guard(queue_.lock);
        if (accepted.outcome == Accepted::TooLarge) {
            return tooLarge("the message", mail.payloadSize, "receiver's", peersLimit_);
        }
        return accepted.outcome == Accepted::BacklogFull
                   ? backlogIsFull(runtime_.config)
                   : Cause{Errc::Unreachable,
                           "its env is down, and mailboxCapacity or mailboxBytes "
                           "is queued for it already"};
    }

    struct ChannelStatus {
        double fill = 0; // 1 is full
        std::uint64_t confirmed = 0;
        bool isWaiting = false;
    };

    // Nothing if the outbox is closed. While the fill is above 7/8, `roomWaiter` is kept, and
    // succeeds when that has ended.
    std::optional<ChannelStatus> status(const OutChannel* channel, Promise* roomWaiter = nullptr) {
        const Locked guard(queue_.lock);
        if (queue_->isClosed()) {
            return std::nullopt;
        }
        const bool waits = roomWaiter != nullptr && !isPeerDown_ && !queue_->hasDrained(*channel);
        if (waits) {
            roomWaiters_.add(keyOf(channel), *roomWaiter);
        }
        return ChannelStatus{isPeerDown_ ? 0 : queue_->fill(*channel), channel->confirmed, waits};
    }
    void releaseSenders() {
        Locked guard(queue_.lock);
        const Waiters woken = std::exchange(roomWaiters_, {});
        guard.unlock();
        woken.succeedAll();
    }

    struct Withdrawn {
        bool mayHaveRun;
        bool needsWriter = false;
        Waiters woken{};
    };

    // Nothing if the outbox does not hold the ask or the watch.
    std::optional<Withdrawn> withdraw(const Promise& promise, bool recall) noexcept {
        const Locked guard(queue_.lock);
        if (asks_.find(promise.ticket) != &promise) {
            return std::nullopt;
        }
        asks_.take(promise.ticket);
        const bool isWatch = promise.purpose() == Purpose::Stop;
        if (OutChannel* const channel =
                recall || isWatch ? queue_->recall(promise.ticket) : nullptr) {
            return Withdrawn{false, queue_->hasTurns() && queue_.claimWriter(),
                             takeRoomWaiters(*channel)};
        }
        if (!isWatch || !queue_->isSpeaking()) {
            return Withdrawn{true};
        }
        queue_->ready().put(FrameKind::Unwatch, {}, promise.ticket);
        return Withdrawn{true, queue_.claimWriter()};
    }

    // What the peer has answered.

    PendingAsk takeAsk(std::uint64_t id) {
        const Locked guard(queue_.lock);
        if (queue_->isUnsent(id) && asks_.find(id) != nullptr) {
            violate("it answered an ask that was not sent yet");
        }
        return asks_.take(id);
    }

    void onCredit(ChannelId id, const Credit& credit) {
        Locked guard(queue_.lock);
        afterRelief(guard, queue_->onCredit(id, credit));
    }

    // The channel may have been closed while the frame was on its way.
    void onDebt(ChannelId id, const Load& debt) {
        Locked guard(queue_.lock);
        if (OutChannel* const channel = queue_->channels().find(id)) {
            channel->setDebt(debt);
            afterRelief(guard, *channel);
        }
    }

    void onReject(ChannelId id, std::uint64_t wireId, const Cause& cause) {
        Locked guard(queue_.lock);
        const OutChannel* const channel = queue_->channels().find(id);
        if (channel == nullptr || channel->inFlight.sends == 0) {
            violate("it rejected what was not sent");
        }
        const std::string_view message = channel->nameOfSend(wireId);
        const Retrying<std::string> name = channel->name;
        guard.unlock();
        reportDeadLetters(runtime_, uriOf(address(), name), message, cause);
    }

    // For the connection.

    void open(const Hello& theirs) {
        Locked guard(queue_.lock);
        peer_ = theirs.peer;
        peersLimit_ = theirs.maxMessageBytes;
        isPeerDown_ = false;
        queue_->open(theirs.window);
        responder_.open(theirs);
        queue_.unlockAndWrite(guard);
    }

    void drain() {
        Locked guard(queue_.lock);
        queue_->drain();
        queue_.unlockAndWrite(guard);
    }

    // Nothing of ours has been sent yet. Senders find the outbox closed only once all of it has
    // moved, so their order holds. Call close() next.
    void mergeInto(Outbox& other) {
        Locked guard(queue_.lock);
        Locked otherGuard(other.queue_.lock);
        // An ask that nobody waits for is still delivered.
        queue_->moveInto(*other.queue_, [&](std::uint64_t id) {
            PendingAsk ask = asks_.take(id);
            return ask.promise ? other.asks_.add(std::move(ask)) : AskTable::unusedId;
        });
        successor_ = Ptr(&other);
        guard.unlock();
        if (other.queue_->hasTurns()) {
            other.queue_.unlockAndWrite(otherGuard);
        }
    }

    // Fails whatever is left. With `saysGoodbye`, what is ready is still written, and a Goodbye
    // that gives the cause. Returns whether there is a writer, which will be told Closed.
    bool close(const Cause& cause, bool saysGoodbye) {
        Locked guard(queue_.lock);
        if (!saysGoodbye) {
            queue_->ready() = {};
        } else if (queue_->isSpeaking()) {
            responder_.putNews();
            queue_->ready().put(FrameKind::Goodbye, cause.text);
        }
        const SendQueue unsent = queue_->close();
        const AskTable asks = std::exchange(asks_, {});
        const Waiters senders = std::exchange(roomWaiters_, {});
        const Waiters receivers = responder_.close();
        const bool hasWriter = queue_.hasWriter() || queue_->ready().needsWriting();
        // With no writer the role is taken for good, since the connection may now go.
        const bool startsWriter = queue_.claimWriter() && hasWriter;
        guard.unlock();
        if (startsWriter) {
            queue_.startWriter(WriteBy::Worker);
        }

        // Messages that were set aside go first, so that the news of the loss follows them.
        receivers.succeedAll();
        for (const auto& [name, channel] : unsent.channels().all()) {
            reportLostSends(runtime_, address(), channel, cause);
        }
        senders.succeedAll();
        asks.failAll(cause, unsent);
        return hasWriter;
    }

private:
    static Waiters::Key keyOf(const OutChannel* channel) noexcept {
        return reinterpret_cast<Waiters::Key>(channel);
    }

    Waiters takeRoomWaiters(const OutChannel& channel) noexcept {
        return queue_->hasDrained(channel) ? roomWaiters_.take(keyOf(&channel)) : Waiters();
    }

    // The channel's load may have fallen.
    void afterRelief(Locked& guard, OutChannel& channel) {
        const Waiters woken = takeRoomWaiters(channel);
        queue_->reclaimIfIdle(channel);
        queue_->hasTurns() ? queue_.unlockAndWrite(guard) : guard.unlock();
        woken.succeedAll();
    }

    // For the reader, which alone writes peer_.
    const std::optional<RpcAddress>& address() const noexcept {
        return dialled_ ? dialled_ : peer_.address;
    }

    Runtime& runtime_; // clock_ keeps it alive
    WriteQueue queue_;
    bool isPeerDown_;
    std::size_t peersLimit_; // its maxMessageBytes; our own until open()
    AskTable asks_;
    Waiters roomWaiters_; // by channel
    Responder responder_;
    Retrying<Peer> peer_;
    Ptr<Outbox> successor_;
    const Ptr<Target> clock_;
    const std::optional<RpcAddress> dialled_;
};

} // namespace missive::detail

// ---- missive/detail/net/router.hpp
// Router: what refs, lookups and watches ask of the network.
//
// Threads: any.

#include <string_view>

namespace missive::detail {

class Router : public Counted {
public:
    virtual Runtime& runtime() const noexcept = 0;

    virtual bool isConnectedTo(const Peer& peer) const = 0;

    // The outbox for an endpoint's owner, dialling if need be. The error has the bare cause.
    virtual Result<Ptr<Outbox>> route(const Identity& endpoint) = 0;

    // A dial may turn out to lead to a peer that is connected already, and its sends then join that
    // connection. This calls `next` after the dials that may yet bring `peer` sends for `name`.
    virtual void afterDials(const Peer& peer, std::string_view name, Action next) = 0;
};

} // namespace missive::detail

// ---- missive/detail/net/arrival.hpp
// Arrival: where a payload has come in, which is all that decoding it needs to know.
//
// The reader of a connection decodes only small replies. Everything else is decoded by whoever it
// is for, so that a large payload delays nobody else.
//
// Threads: any. Ownership: a value. Whatever decodes keeps the router alive.

#include <concepts>
#include <utility>

namespace missive::detail {

struct Arrival;

// For the refs in the payload that is being decoded.
[[gnu::visibility("default")]] inline constinit thread_local const Arrival* currentArrival =
    nullptr;

struct Arrival {
    Arrival(Router& through, bool sameHost) noexcept
        : router(&through),
          limits{through.runtime().config.maxNesting, through.runtime().config.maxDecodeExpansion},
          isFromSameHost(sameHost) {}

    // Calls the decoder, which is no handler even when it runs in an endpoint's turn.
    template <class... Args, std::invocable<Bytes, const DecodeLimits&, Args...> Decoder>
    auto decode(Decoder decoder, Bytes payload, Args&&... args) const {
        const Scoped<Actor*> outside(currentContext.actor, nullptr);
        const Scoped arrival(currentArrival, this);
        return decoder(payload, limits, std::forward<Args>(args)...);
    }

    Router* router;
    DecodeLimits limits;
    bool isFromSameHost;
};

} // namespace missive::detail

// ---- missive/detail/wire/frame_reader.hpp
// FrameReader: cuts a stream of bytes into frames, and joins chunks into the frames they carry.
//
// It allocates in proportion to what has arrived, never to what a header claims. Malformed input
// throws RpcError.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <utility>

namespace missive::detail {

// A frame that has arrived. Its bytes may be written to, and last until the reader's next space().
// Those of one that came in chunks have a buffer of their own, and last only for the call.
class Frame : public Fields {
public:
    explicit Frame(std::span<std::byte> bytes) noexcept
        : Fields(bytes, bytes.size()), data_(bytes.data()) {}
    Frame(ByteBuffer& own, std::size_t size) noexcept
        : Fields(own.bytes(), size), data_(own.data()), own_(&own) {}

    std::byte* data() const noexcept { return data_; }
    bool hasOwnBuffer() const noexcept { return own_ != nullptr; }

    // Takes that buffer over, or else makes a copy.
    ByteBuffer keep() {
        if (hasOwnBuffer()) {
            return std::move(*own_);
        }
        ByteBuffer copy;
        copy.append({data_, frameSize()});
        return copy;
    }

private:
    std::byte* data_;
    ByteBuffer* own_ = nullptr;
};

class FrameReader {
public:
    explicit FrameReader(std::size_t maxMessageBytes)
        : largestKept_(maxMessageBytes + longestHeader) {}

    // Until this is called, only the small frames of the handshake are accepted.
    void trustPeer() noexcept { isTrusted_ = true; }

    // Lets go of the memory that a burst needed, at the next read.
    void relax() noexcept { readSize_ = smallestRead; }

    // Where the next bytes go. Follow it with consume().
    std::span<std::byte> space() {
        if (consumed_ > 0) {
            const Bytes rest = buffer_.bytes().subspan(std::exchange(consumed_, 0));
            std::memmove(buffer_.data(), rest.data(), rest.size());
            buffer_.truncate(rest.size());
        }
        if (buffer_.empty() && buffer_.capacity() > 4 * readSize_) {
            buffer_ = {};
        }
        offered_ = readSize_;
        buffer_.reserve(std::max(buffer_.capacity(), buffer_.size() + offered_));
        return {buffer_.extend(offered_), offered_};
    }

    // Calls `onFrame(Frame)` for each frame that is now whole, until that returns false.
    template <class OnFrame>
    void consume(std::size_t count, const OnFrame& onFrame) {
        buffer_.truncate(buffer_.size() - (offered_ - count));
        if (count == readSize_) {
            readSize_ = std::min(4 * readSize_, largestRead);
        }
        Unread rest(buffer_.data(), buffer_.size());
        while (step(rest, onFrame)) {
        }
        consumed_ = buffer_.size() - rest.size();
    }

private:
    static constexpr std::size_t smallestRead = 128; // an idle connection holds this much
    static constexpr std::size_t largestRead = std::size_t{128} << 10U;
    static constexpr std::size_t largestGreeting = 4096;

    using Unread = std::span<std::byte>;

    struct Assembly {
        ByteBuffer frame;
        ChannelId channel = 0;
        std::size_t size = 0;
        std::size_t received = 0;
        bool isKept = true; // otherwise only its header is, to say who must be told
    };

    // Returns whether to go on.
    template <class OnFrame>
    bool step(Unread& rest, const OnFrame& onFrame) {
        if (magicSeen_ < wireMagic.size()) [[unlikely]] {
            checkMagic(rest);
        }
        if (chunkLeft_ > 0) {
            const std::size_t count = std::min(chunkLeft_, rest.size());
            const std::size_t room =
                assembly_->isKept ? count : longestHeader - assembly_->frame.size();
            assembly_->frame.append(
                std::exchange(rest, rest.subspan(count)).first(std::min(count, room)));
            return count > 0 && advanceChunk(count, onFrame);
        }
        if (rest.size() < frameHeaderSize) {
            return false;
        }
        const std::size_t size = load<std::uint32_t>(rest.data());
        if (kindOf(rest) == FrameKind::Chunk && isTrusted_) {
            return beginChunk(rest, size);
        }
        if (size < frameHeaderSize || size > (isTrusted_ ? largestFrame : largestGreeting)) {
            violate("a frame has an impossible size");
        }
        return rest.size() >= size &&
               onFrame(Frame(std::exchange(rest, rest.subspan(size)).first(size)));
    }

    void checkMagic(Unread& rest) {
        for (; !rest.empty() && magicSeen_ < wireMagic.size(); rest = rest.subspan(1)) {
            const auto byte = static_cast<char>(rest[0]);
            constexpr char tlsAlert = 0x15;
            constexpr char tlsHandshake = 0x16;
            if (magicSeen_ == 0 && (byte == tlsAlert || byte == tlsHandshake)) {
                throw RpcError(Errc::AuthFailed,
                               "the peer speaks TLS, but this env does not; give "
                               "both a TlsTransport with a secret or certificates");
            }
            if (byte != wireMagic[magicSeen_++]) {
                throw RpcError(Errc::Unreachable,
                               "the peer is no missive env: it sent something else");
            }
        }
    }

    bool beginChunk(Unread& rest, std::size_t size) {
        if (size <= chunkHeaderSize || size > chunkHeaderSize + largestChunk) {
            violate("a chunk has an impossible size");
        }
        if (rest.size() < chunkHeaderSize) {
            return false;
        }
        Fields fields(std::exchange(rest, rest.subspan(chunkHeaderSize)), size);
        const auto channel = fields.get<ChannelId>();
        const std::size_t whole = fields.get<std::uint32_t>();
        chunkLeft_ = size - chunkHeaderSize;
        assembly_ = &assemblies_[channel];
        if (assembly_->size == 0) {
            *assembly_ = {{}, channel, whole, 0, whole <= largestKept_};
        }
        const std::size_t received = assembly_->received + chunkLeft_;
        if (whole != assembly_->size || whole <= largestFrame || received > whole) {
            violate("a chunk does not fit its frame");
        }
        if (assemblies_.size() > mostTransfers) {
            violate("it has too many frames in chunks at a time");
        }
        // Growing eightfold keeps both the copying and the trust small.
        if (assembly_->isKept && received > assembly_->frame.capacity()) {
            assembly_->frame.reserve(std::clamp(8 * assembly_->received, received, whole));
        }
        return true;
    }

    template <class OnFrame>
    bool advanceChunk(std::size_t count, const OnFrame& onFrame) {
        chunkLeft_ -= count;
        assembly_->received += count;
        if (assembly_->received < assembly_->size) {
            return true;
        }
        Assembly done = std::move(*assembly_);
        assemblies_.erase(done.channel);
        return onFrame(Frame(done.frame, done.size));
    }

    std::size_t largestKept_;
    std::size_t magicSeen_ = 0;
    bool isTrusted_ = false;
    std::size_t offered_ = 0;
    std::size_t readSize_ = smallestRead;
    ByteBuffer buffer_;
    std::size_t consumed_ = 0; // at its start

    std::size_t chunkLeft_ = 0;
    Assembly* assembly_ = nullptr;
    std::map<ChannelId, Assembly> assemblies_;
};

} // namespace missive::detail

// ---- missive/detail/net/encoded_reply.hpp
// EncodedReply: a large reply, as it waits in its promise. Whoever takes the outcome decodes it.
//
// The promise is settled as soon as the bytes are there. So the reply keeps its place among the
// messages, notices and disconnects that the reader finds around it.
//
// Threads: whoever takes the outcome. Ownership: the promise, whose target keeps the router.

#include <exception>
#include <memory>
#include <optional>
#include <utility>

namespace missive::detail {

class EncodedReply final : public LateValue, public Pooled {
public:
    // Settles the ask with a Reply, read up to its payload. A small one is decoded here, since
    // keeping it would take a copy.
    static void deliver(Frame& frame, const PendingAsk& ask, const Arrival& arrival) noexcept {
        Promise& promise = *ask.promise;
        if (frame.hasOwnBuffer()) [[unlikely]] {
            if (auto* const valued = dynamic_cast<PromiseWithValue*>(&promise)) {
                valued->lateValue = std::make_unique<EncodedReply>(frame, ask.decodeReply, arrival);
                promise.succeed();
                return;
            }
        }
        try {
            arrival.decode(ask.decodeReply, frame.tail(), promise);
        } catch (...) {
            promise.fail(causeOfFailure());
        }
    }

    EncodedReply(Frame& frame, ReplyDecoder decoder, const Arrival& arrival)
        : payload_(frame.tail()), frame_(frame.keep()), decoder_(decoder), arrival_(arrival) {}

    std::optional<RpcError> storeIn(Promise& promise) noexcept override {
        try {
            arrival_.decode(decoder_, payload_, promise);
            return std::nullopt;
        } catch (...) {
            // A promise is settled only once, so another gets this worded and counted.
            Promise failed(promise.target(), Purpose::Reply);
            failed.message = promise.message;
            failed.fail(causeOfFailure());
            return failed.error();
        }
    }

private:
    // Call this in a catch block.
    [[gnu::cold]] static Cause causeOfFailure() {
        return {Errc::BadMessage,
                join({"the reply cannot be decoded: ", textOf(std::current_exception())}), true};
    }

    const Bytes payload_; // in frame_
    const ByteBuffer frame_;
    const ReplyDecoder decoder_;
    const Arrival arrival_;
};

} // namespace missive::detail

// ---- missive/detail/net/remote_caller.hpp
// RemoteCaller: a peer's channel, as the endpoint that it leads to sees it. It carries answers and
// credit back.
//
// Threads: any.
// Ownership: its InChannel, each of its messages until that is credited, and each unanswered ask.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

namespace missive::detail {

class RemoteCaller final : public Caller {
public:
    RemoteCaller(Outbox& outbox, ChannelId channel, std::string name, std::size_t peersLimit,
                 const Arrival& arrival)
        : Caller(outbox.peer().id | peerBit, outbox.responder().isStalled()), outbox_(&outbox),
          name_(std::move(name)),
          replyLimit_(lowerLimit(runtime().config.maxMessageBytes, peersLimit)), arrival_(arrival),
          account_(make<CreditAccount>(channel)) {}

    Runtime& runtime() const noexcept { return outbox_->runtime(); }
    Responder& responder() const noexcept { return outbox_->responder(); }
    const std::string& name() const noexcept { return name_; } // of the endpoint
    const Arrival& arrival() const noexcept { return arrival_; }
    CreditAccount& account() const noexcept { return *account_; }
    Peer peer() const override { return outbox_->peer(); }

    void returnCredit(Load load, std::uint64_t sends) noexcept override {
        responder().returnCredit(*account_, {load, sends});
    }
    void setDebt(Load debt) noexcept override { responder().announceDebt(*account_, debt); }

    // As the destination of replies, it takes none at all while the peer does not read them.
    double fill() override {
        return responder().stalls(*account_) ? std::numeric_limits<double>::infinity() : 0;
    }
    std::uint64_t progress() override { return 0; }
    HoldQueue& holds() override { return holds_; }
    void awaitRoom(Promise& promise) override {
        if (!responder().addFlowWaiter(*account_, promise)) {
            promise.succeed();
        }
    }

    void reply(std::uint64_t askId, Encoder encode, const void* value) noexcept override {
        Outgoing mail;
        beginFrame(mail.frame, FrameKind::Reply, askId);
        if (auto cause = encodePayload(mail, encode, value, "the reply", replyLimit_))
            [[unlikely]] {
            cause->mayHaveRun = true;
            fail(askId, *cause);
        } else {
            responder().answer(std::move(mail.frame), WriteBy::Anyone, account_.get());
        }
    }

    void fail(std::uint64_t askId, const Cause& cause) noexcept override {
        responder().answer(makeFrame(FrameKind::Failure, withoutNameSecrets(cause.text), askId,
                                     cause.code, cause.mayHaveRun));
    }

    void reject(const MessageType& type, const Cause& cause) noexcept override {
        // A sender that has left took this message for delivered, so only this side can tell.
        if (!rejectSend(type.wireId, cause) && responder().isClosed(*account_)) {
            reportDeadLetters(runtime(),
                              retrying([&] { return Identity{runtime().self, name_}.uri(); }),
                              type.name, cause);
        }
    }

    // Returns false if it is too late to tell the peer.
    bool rejectSend(std::uint64_t wireId, const Cause& cause) const noexcept {
        return responder().answer(makeFrame(FrameKind::Reject, withoutNameSecrets(cause.text),
                                            account_->channel, wireId, cause.code),
                                  WriteBy::Worker, account_.get());
    }

private:
    static PayloadLimit lowerLimit(std::size_t own, std::size_t peers) noexcept {
        return peers < own ? PayloadLimit{peers, "asker's"} : PayloadLimit{own, "sender's"};
    }

    const Ptr<Outbox> outbox_;
    const std::string name_;
    const PayloadLimit replyLimit_;
    const Arrival arrival_;
    const Ptr<CreditAccount> account_;
    HoldQueue holds_{*this};
};

} // namespace missive::detail

// ---- missive/detail/net/encoded_messages.hpp
// EncodedMessages: Send and Ask frames of one channel, as they wait in a mailbox. Each is decoded
// in the receiver's turn, just before it is handled.
//
// Threads: whoever has the envelope.

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

namespace missive::detail {

class EncodedMessages final : public Bundle {
public:
    // Replaces a frame's wire id by its decoder. The size is written too, since that of a frame
    // which came in chunks is only the peer's word.
    static void prepare(std::byte* frame, std::size_t size, const DecoderRow& row) noexcept {
        store(frame, static_cast<std::uint32_t>(size));
        store(frame + decoderOffset, reinterpret_cast<std::uintptr_t>(&row));
    }

    // Takes `count` frames that have been prepared.
    EncodedMessages(RemoteCaller& caller, ByteBuffer frames, std::uint16_t count) noexcept
        : frames_(std::move(frames)) {
        caller.retain(count);
        setCreditLine(caller);
        indexOrCount = count;
    }

    Envelope& unpack() noexcept override {
        const Bytes rest = frames_.bytes().subspan(taken_);
        const auto size = load<std::uint32_t>(rest.data());
        taken_ += size;
        Envelope& envelope = decode(rest.first(size));
        envelope.setCreditLine(*creditLine());
        envelope.bytes = size;
        envelope.next = --indexOrCount > 0 ? this : next;
        if (indexOrCount == 0) {
            delete this;
        }
        return envelope;
    }

private:
    static constexpr std::size_t decoderOffset = channelOffset + sizeof(ChannelId);

    // Has failed already, and keeps the message's place so that its credit is returned.
    struct Undecodable final : Envelope {
        using Envelope::Envelope;
        void open(Behaviour* /*object*/) override { delete this; }
    };

    void open(Behaviour* /*object*/) override { std::terminate(); } // it is only unpacked

    RemoteCaller& caller() const noexcept { return static_cast<RemoteCaller&>(*creditLine()); }

    Envelope& decode(Bytes frame) const noexcept {
        const DecoderRow& row = *load<const DecoderRow*>(frame.data() + decoderOffset);
        const auto askId = row.isRequest ? load<std::uint64_t>(frame.data() + askIdOffset) : 0;
        const Bytes payload = frame.subspan(row.isRequest ? longestHeader : askIdOffset);
        try {
            return *caller().arrival().decode(row.decode, payload, caller(), askId);
        } catch (...) {
            return refuseUndecodable(row, askId, textOf(std::current_exception()));
        }
    }

    [[gnu::cold]] Envelope& refuseUndecodable(const DecoderRow& row, std::uint64_t askId,
                                              const std::string& why) const noexcept {
        caller().runtime().reporter.warn(
            Topic::Peers, {"peer ", caller().peer().toString(), " sent \"", caller().name(),
                           "\" a ", row.type->name, " that cannot be decoded: ", why});
        const Cause cause{Errc::BadMessage, join({"the message cannot be decoded: ", why})};
        row.isRequest ? caller().fail(askId, cause) : caller().reject(*row.type, cause);
        return *new Undecodable(row.isRequest ? Kind::Ask : Kind::Send);
    }

    const ByteBuffer frames_;
    std::size_t taken_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/net/in_channel.hpp
// InChannel: the receiving end of a peer's channel. It checks the peer's credit, finds the endpoint
// and the decoder, and posts the frames to the mailbox. It decodes nothing.
//
// Threads: the connection's reader. Ownership: its FrameHandler.

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace missive::detail {

class InChannel {
public:
    explicit InChannel(Ptr<RemoteCaller> caller) noexcept
        : caller_(std::move(caller)), runtime_(caller_->runtime()), account_(caller_->account()) {}

    const std::string& name() const noexcept { return caller_->name(); }
    CreditAccount& account() const noexcept { return account_; }

    // Counts a frame against the window, which must have had room for it.
    void admit(const Fields& frame) {
        const Load window = capacityOf(runtime_.config);
        if ((account_.received.load - knownGranted_).reaches(window)) [[unlikely]] {
            knownGranted_ = responder().granted(account_);
            if ((account_.received.load - knownGranted_).reaches(window)) {
                violate("it sent without credit");
            }
        }
        account_.received += Credit::of(frame.kind(), frame.frameSize());
    }

    // The frame needs no mailbox.
    void returnCreditAtOnce(const Fields& frame) {
        responder().returnCredit(account_, Credit::of(frame.kind(), frame.frameSize()));
    }

    bool isFullyCredited() const noexcept {
        return responder().granted(account_).messages == account_.received.load.messages;
    }
    void confirmAll() { responder().closeAccount(account_); }

    // The endpoint that bears the name now, or null.
    LocalEndpoint* endpoint() {
        if (!cell_ || !cell_->isOpen()) [[unlikely]] {
            flush();
            Ptr<LocalEndpoint> found = runtime_.registry.findOpen(name());
            if (!found) {
                return nullptr;
            }
            cell_ = std::move(found);
            decoders_.clear();
        }
        return cell_.get();
    }

    Cause whyNoEndpoint() const {
        if (runtime_.isStopping()) {
            return {Errc::EnvStopped, "its env is shutting down"};
        }
        return (cell_ ? cell_ : LocalEndpoint::named(runtime_, name()))->whyGone();
    }

    // A Send or an Ask, read up to its payload. Follow it with flush().
    void deliver(Frame& frame, std::uint64_t wireId, std::uint64_t askId) {
        const bool hasEndpoint = !runtime_.isStopping() && endpoint() != nullptr;
        const DecoderRow* const row = hasEndpoint ? decoderFor(wireId) : nullptr;
        const bool isAsk = frame.kind() == FrameKind::Ask;
        if (row != nullptr && row->isRequest == isAsk &&
            frame.tailSize() <= runtime_.config.maxMessageBytes) [[likely]] {
            EncodedMessages::prepare(frame.data(), frame.frameSize(), *row);
            gather(frame);
            return;
        }
        const Cause cause = hasEndpoint ? whyRefused(frame, row) : whyNoEndpoint();
        isAsk ? caller_->fail(askId, cause) : static_cast<void>(caller_->rejectSend(wireId, cause));
        returnCreditAtOnce(frame);
    }

    // Posts what has gathered. Call it before acting on any other frame, and before the next read.
    void flush() noexcept {
        if (gatheredCount_ > 0) {
            ByteBuffer frames;
            frames.reserve(gathered_.size());
            frames.append(std::exchange(gathered_, {}));
            post(std::move(frames), std::exchange(gatheredCount_, 0));
        }
    }

private:
    // A ByteBuffer of this size waits for memory rather than throw, which flush() needs.
    static constexpr std::size_t largestGathered = LargeBlocks::smallest - 1;

    Responder& responder() const noexcept { return caller_->responder(); }

    // Frames that lie side by side share a copy and a post. Posting each alone costs a one-way
    // stream 26%, and one from eight threads 77%.
    void gather(Frame& frame) {
        const std::size_t size = frame.frameSize();
        if (frame.data() != gathered_.data() + gathered_.size() ||
            gathered_.size() + size > largestGathered) {
            flush();
        }
        if (size > largestGathered) {
            post(frame.keep(), 1);
        } else {
            gathered_ = {frame.data() - gathered_.size(), gathered_.size() + size};
            ++gatheredCount_;
        }
    }

    void post(ByteBuffer frames, std::uint16_t count) noexcept {
        cell_->post(*new EncodedMessages(*caller_, std::move(frames), count));
    }

    [[gnu::cold]] Cause whyRefused(const Fields& frame, const DecoderRow* row) const {
        if (row == nullptr) {
            return unknownMessage();
        }
        if (row->isRequest != (frame.kind() == FrameKind::Ask)) {
            return {Errc::BadMessage, "the two builds disagree on whether it has a Reply"};
        }
        return tooLarge("the message", frame.tailSize(), "receiver's",
                        runtime_.config.maxMessageBytes);
    }

    const DecoderRow* decoderFor(std::uint64_t wireId) {
        for (const auto& [id, row] : decoders_) {
            if (id == wireId) {
                return row;
            }
        }
        for (const DecoderTable* table : cell_->decoders()) {
            for (const DecoderRow& row : table->rows) {
                if (row.decode != nullptr && row.type->wireId == wireId) {
                    return decoders_.emplace_back(wireId, &row).second;
                }
            }
        }
        return nullptr;
    }

    const Ptr<RemoteCaller> caller_;
    // These two are the caller's. Its count changes with every ask, in the endpoint's turn, so the
    // reader keeps off that cache line.
    Runtime& runtime_;
    CreditAccount& account_;
    Load knownGranted_;
    Bytes gathered_; // in the reader's buffer
    std::uint16_t gatheredCount_ = 0;
    Ptr<LocalEndpoint> cell_;
    std::vector<std::pair<std::uint64_t, const DecoderRow*>> decoders_; // those met so far
};

} // namespace missive::detail

// ---- missive/detail/net/remote_endpoint.hpp
// RemoteEndpoint: what a ref to another env's endpoint points to.
//
// It keeps to one outbox until that closes, and asks the router for another at its next message.
// That is how refs heal.

#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace missive::detail {

class RemoteEndpoint final : public RemoteTarget {
public:
    RemoteEndpoint(Router& router, Identity identity, std::span<const EncoderRow> encoders)
        : RemoteTarget(router.runtime()), router_(&router), identity_(std::move(identity)),
          encoders_(encoders) {}
    ~RemoteEndpoint() override {
        if (outbox_) {
            outbox_->detach(channel_);
        }
    }

    Identity identity() const override {
        Identity current = Retrying<Identity>(identity_);
        current.owner.id = peer().id;
        return current;
    }

    Peer peer() const override {
        if (dispatcher().isInherited()) {
            return identity_.owner;
        }
        const Locked guard(lock_);
        return latestPeer();
    }

    void transmit(const MessageType& type, std::size_t hint, const void* message,
                  Ptr<Promise> ask) override {
        const EncoderRow& row = *findRow(encoders_, type, hint);
        Outgoing mail;
        mail.type = &type;
        mail.ask.promise = std::move(ask);
        mail.ask.decodeReply = row.decodeReply;
        if (mail.ask.promise) {
            beginFrame(mail.frame, FrameKind::Ask, noChannel, type.wireId, std::uint64_t{0});
        } else {
            mail.mayLinger = currentContext.actor == nullptr;
            beginFrame(mail.frame, FrameKind::Send, noChannel, type.wireId);
        }
        if (const auto cause = encodePayload(mail, row.encode, message, "the message",
                                             {runtimeOf(*this).config.maxMessageBytes, "sender's"}))
            [[unlikely]] {
            refuse(mail, *cause);
        } else {
            submit(mail);
        }
    }

    void awaitStop(Promise& promise, const std::string& watcher) override {
        Outgoing mail{
            makeFrame(FrameKind::Watch, watcher, noChannel, std::uint64_t{0}, std::uint64_t{0})};
        mail.ask.promise = Ptr(&promise);
        submit(mail);
    }

    SourceId asSource() const override { return peer().id | peerBit; }

    double fill() override { return status().fill; }
    std::uint64_t progress() override { return status().confirmed; }

    HoldQueue& holds() override { return holds_; }
    void awaitRoom(Promise& promise) override {
        if (!status(&promise).isWaiting) {
            promise.succeed();
        }
    }

    bool withdraw(Promise& promise, bool recall) noexcept override {
        Locked guard(lock_);
        for (Ptr<Outbox> outbox = outbox_; outbox; outbox = outbox->successor()) {
            if (const auto withdrawn = outbox->withdraw(promise, recall)) {
                guard.unlock();
                if (withdrawn->needsWriter) {
                    outbox->queue().startWriter(WriteBy::Worker);
                }
                withdrawn->woken.succeedAll();
                return withdrawn->mayHaveRun;
            }
        }
        // Either its end is on the way, or it has yet to be submitted and now never will be.
        promise.ticket = promise.ticket == 0 ? neverSubmit : promise.ticket;
        return promise.ticket != neverSubmit;
    }

    void probe(const Probe& probe) override {
        Locked guard(lock_);
        Ptr<Outbox> outbox = outbox_;
        guard.unlock();
        while (Ptr<Outbox> next = outbox ? outbox->successor() : nullptr) {
            outbox = std::move(next);
        }
        if (outbox && outbox->peer().id != 0 && !outbox->responder().isStalled()) {
            outbox->responder().answer(makeFrame(FrameKind::Probe, identity_.name, probe.origin,
                                                 std::bit_cast<std::uint64_t>(probe.fill),
                                                 probe.budget));
        }
    }

private:
    static constexpr std::uint64_t neverSubmit = std::numeric_limits<std::uint64_t>::max();

    void submit(Outgoing& mail) {
        const Promise* const ask = mail.ask.promise.get();
        for (Locked guard(lock_);; guard.lock()) {
            if (ask != nullptr && ask->ticket == neverSubmit) [[unlikely]] {
                return;
            }
            Outbox* const outbox = outbox_.get();
            const auto accepted = outbox != nullptr ? outbox->submit(channel_, mail)
                                                    : Outbox::Accepted{Outbox::Accepted::Closed};
            noteFull(accepted.isFull);
            if (accepted.outcome == Outbox::Accepted::Yes) [[likely]] {
                guard.unlock();
                if (accepted.needsWriter) {
                    outbox->queue().startWriter(mail.mayLinger ? WriteBy::Sender : WriteBy::Anyone);
                }
                return;
            }
            const std::optional<Cause> cause = accepted.outcome == Outbox::Accepted::Closed
                                                   ? reroute(guard, true)
                                                   : outbox->refusal(accepted, mail);
            guard.unlock();
            if (cause) {
                refuse(mail, *cause);
                return;
            }
        }
    }

    [[gnu::cold]] void refuse(const Outgoing& mail, const Cause& cause) {
        if (mail.ask.promise) {
            mail.ask.promise->fail(cause);
        } else if (cause.code == Errc::Overloaded || cause.code == Errc::BadMessage) {
            throw sendError(identity_.uri(), mail.type->name, cause);
        } else {
            reportDeadLetters(runtimeOf(*this), identity_.uri(), mail.type->name, cause);
        }
    }

    // Empty if the owner cannot be reached. Only a ref that was never used dials here.
    Outbox::ChannelStatus status(Promise* roomWaiter = nullptr) {
        Locked guard(lock_);
        do {
            if (const auto found = outbox_ ? outbox_->status(channel_, roomWaiter) : std::nullopt) {
                return *found;
            }
        } while (!reroute(guard, !outbox_));
        return {};
    }

    // The outbox has closed: moves on to another, or says why there is none. Unlocks meanwhile.
    [[gnu::cold]] std::optional<Cause> reroute(Locked& guard, bool mayDial) {
        lastPeer_ = latestPeer();
        const Ptr<Outbox> closed = outbox_;
        Identity wanted = Retrying<Identity>(identity_);
        wanted.owner.id = lastPeer_.id;
        wanted.isDialable &= mayDial;
        guard.unlock();
        const Ptr<Outbox> successor = closed ? closed->successor() : nullptr;
        const Result<Ptr<Outbox>> next = successor ? successor : router_->route(wanted);
        guard.lock();
        if (!next) {
            return Cause{next.error().code(), next.error().what()};
        }
        if (outbox_ == closed) {
            outbox_ = *next;
            channel_ = outbox_->attach(identity_.name);
        }
        return std::nullopt;
    }

    Peer latestPeer() const {
        for (Ptr<Outbox> outbox = outbox_; outbox; outbox = outbox->successor()) {
            if (Peer peer = outbox->peer(); peer.id != 0) {
                return peer;
            }
        }
        return Retrying<Peer>(lastPeer_);
    }

    Ptr<Router> router_;
    const Identity identity_;
    std::span<const EncoderRow> encoders_;
    HoldQueue holds_{*this};

    mutable SpinLock lock_; // guards the rest; taken before an outbox's
    Ptr<Outbox> outbox_;
    OutChannel* channel_ = nullptr;
    Peer lastPeer_ = identity_.owner;
};

} // namespace missive::detail

// ---- missive/detail/net/ref_text.hpp
// Refs inside messages. A ref travels as text: its owner's id, a mark, and its URI.
// The wire format has a bare '%' before an IPv6 zone, where a URL has "%25".

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

inline void checkEndpointName(std::string_view name) {
    if (name.empty() || name.size() > longestName) {
        throw RpcError(Errc::InvalidAddress, join({"an endpoint's name must have 1 to ",
                                                   longestName, " bytes, not ", name.size()}));
    }
}

// A ref to the env's own endpoint skips the network, however it came to be. One with our address
// is from an earlier life of ours, unless its owner is here to prove otherwise.
inline Ptr<Target> targetFor(Router& router, Identity identity,
                             std::span<const EncoderRow> encoders) {
    checkEndpointName(identity.name);
    Runtime& runtime = router.runtime();
    if (!runtime.isInherited() &&
        (identity.owner == runtime.self ||
         (identity.hasUsableAddress() && identity.owner.address == runtime.self.address &&
          !router.isConnectedTo(identity.owner)))) {
        return LocalEndpoint::named(runtime, identity.name);
    }
    return make<RemoteEndpoint>(router, std::move(identity), encoders);
}

inline constexpr std::size_t refIdDigits = 16;
inline constexpr char dialableMark = ' ';
inline constexpr char undialableMark = '!';

template <class>
std::string writeRef(Target* target, const DecoderTable& decoders) {
    if (target == nullptr) {
        return {};
    }
    // A named endpoint got its decoders when it was set up.
    const Identity identity = target->identity();
    if (target->isLocal() && identity.name.starts_with(unnamedPrefix)) {
        static_cast<LocalEndpoint*>(target)->expose(decoders);
    }
    std::string text;
    appendHex(text, identity.owner.id, refIdDigits);
    return text + (identity.isDialable ? dialableMark : undialableMark) +
           withZoneUnescaped(identity.uri());
}

template <class>
Ptr<Target> readRef(std::string_view text, std::span<const EncoderRow> encoders) {
    if (text.empty()) {
        return nullptr;
    }
    if (currentArrival == nullptr) {
        throw std::logic_error("a ref can be decoded only as part of a message that arrives");
    }
    const Arrival& arrival = *currentArrival;
    const auto id = parseNumber<std::uint64_t>(text.substr(0, refIdDigits), 16);
    if (text.size() <= refIdDigits || !id) {
        throw std::invalid_argument("a ref is malformed");
    }
    Identity identity;
    identity.owner.id = *id;
    auto [address, name] =
        RpcEndpointAddress::fromUrl(withZoneEscaped(std::string(text.substr(refIdDigits + 1))));
    identity.isDialable = text[refIdDigits] == dialableMark &&
                          (arrival.isFromSameHost || !address || !isLoopbackHost(address->host));
    identity.owner.address = std::move(address);
    identity.name = std::move(name);
    return targetFor(*arrival.router, std::move(identity), encoders);
}

} // namespace missive::detail

// ---- missive/detail/net/watches.hpp
// Watches: what one peer watches in this env.
//
// The notice goes through the channel of the watcher, so it follows every message to that endpoint.
//
// Threads: any.

#include <cstdint>
#include <map>
#include <string>
#include <utility>

namespace missive::detail {

class Watches final : public Counted {
public:
    Watches(Router& router, Outbox& outbox) : router_(&router), outbox_(&outbox) {}

    std::size_t size() {
        const Locked guard(lock_);
        return active_.size();
    }

    void add(std::uint64_t id, LocalEndpoint& watched, const std::string& watcher) {
        const auto end = make<Promise>(watched, Purpose::Stop);
        if (const Locked guard(lock_); !active_.emplace(id, end).second) {
            violate("it used the id of a watch twice");
        }
        watched.awaitStop(*end, watcher);
        end->whenSettled(
            [self = Ptr(this), id, watcher = Retrying<std::string>(watcher)](const Promise& ended) {
                if (self->take(id)) {
                    Cause cause = static_cast<LocalEndpoint&>(ended.target()).whyGone();
                    cause.code = ended.error().value().code();
                    self->notify(id, watcher, cause);
                }
            });
    }

    void notify(std::uint64_t id, const std::string& watcher, const Cause& cause) {
        router_->afterDials(
            outbox_->peer(), watcher,
            [outbox = outbox_, id, watcher = Retrying<std::string>(watcher), cause] {
                Outgoing mail{makeFrame(FrameKind::Notice, cause.text, noChannel,
                                        static_cast<std::uint64_t>(cause.code), id)};
                OutChannel* const channel = outbox->attach(watcher);
                if (outbox->submit(channel, mail).needsWriter) {
                    outbox->queue().startWriter(WriteBy::Worker);
                }
                outbox->detach(channel);
            });
    }

    void cancel(std::uint64_t id) {
        if (const Ptr<Promise> end = take(id)) {
            end->giveUp({Errc::Aborted, {}});
        }
    }

    void cancelAll() {
        Locked guard(lock_);
        const auto all = std::exchange(active_, {});
        guard.unlock();
        for (const auto& [id, end] : all) {
            end->giveUp({Errc::Aborted, {}});
        }
    }

private:
    Ptr<Promise> take(std::uint64_t id) {
        const Locked guard(lock_);
        auto node = active_.extract(id);
        return node ? std::move(node.mapped()) : nullptr;
    }

    Ptr<Router> router_;
    Ptr<Outbox> outbox_;
    SpinLock lock_; // guards active_
    std::map<std::uint64_t, Ptr<Promise>> active_;
};

} // namespace missive::detail

// ---- missive/detail/net/frame_handler.hpp
// FrameHandler: acts on the frames of an established connection.
//
// A bad message fails alone. A frame that breaks the protocol throws RpcError.
//
// Threads: the connection's reader.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

class FrameHandler {
public:
    FrameHandler(const Arrival& arrival, Outbox& outbox, std::size_t peersLimit)
        : arrival_(arrival), outbox_(outbox), peersLimit_(peersLimit) {}
    FrameHandler(const FrameHandler&) = delete;
    FrameHandler& operator=(const FrameHandler&) = delete;
    ~FrameHandler() {
        flush();
        if (watches_) {
            watches_->cancelAll();
        }
    }

    void receive(Frame& frame) {
        if (frame.kind() != FrameKind::Send && frame.kind() != FrameKind::Ask) {
            flush();
        }
        switch (frame.kind()) {
        case FrameKind::Send:
        case FrameKind::Ask:
        case FrameKind::Watch:
        case FrameKind::Notice:
            onChannelFrame(frame);
            break;
        case FrameKind::Reply:
            onReply(frame);
            break;
        case FrameKind::Credit:
            onCredit(frame);
            break;
        case FrameKind::Debt:
            onDebt(frame);
            break;
        case FrameKind::Failure:
            onFailure(frame);
            break;
        case FrameKind::Reject:
            onReject(frame);
            break;
        case FrameKind::Open:
            onOpen(frame);
            break;
        case FrameKind::Close:
            onClose(frame);
            break;
        case FrameKind::Unwatch:
            watches().cancel(frame.get<std::uint64_t>());
            break;
        case FrameKind::Probe:
            onProbe(frame);
            break;
        default:
            violate("it sent a frame of an unexpected kind");
        }
    }

    // Call this at the end of each read.
    void flush() noexcept {
        if (latest_ != nullptr) {
            latest_->flush();
        }
    }

    // The peer is leaving, and may take all that has arrived for delivered.
    void confirmAll() {
        flush();
        for (auto& [id, channel] : channels_) {
            channel.confirmAll();
        }
    }

private:
    InChannel& switchTo(ChannelId id) {
        if (latest_ == nullptr || latest_->account().channel != id) {
            const auto found = channels_.find(id);
            if (found == channels_.end()) [[unlikely]] {
                violate("it used a channel that is not open");
            }
            flush();
            latest_ = &found->second;
        }
        return *latest_;
    }

    Watches& watches() {
        if (!watches_) {
            watches_ = make<Watches>(*arrival_.router, outbox_);
        }
        return *watches_;
    }

    // These need no credit, so something else must bound them.
    void checkChannels(std::size_t count) const {
        const std::size_t limit = outbox_.runtime().config.maxChannels;
        if (count >= limit) {
            throw RpcError(Errc::ConnectionLost,
                           join({"the peer has more endpoints or watches in use than maxChannels (",
                                 limit, ")"}));
        }
    }

    // One channel per endpoint, or a peer could multiply its window.
    void onOpen(Fields& frame) {
        checkChannels(channels_.size());
        const auto id = frame.get<ChannelId>();
        const auto [opened, isNew] = channels_.try_emplace(
            id, make<RemoteCaller>(outbox_, id, frame.name(), peersLimit_, arrival_));
        if (!isNew || !byName_.emplace(opened->second.name(), &opened->second).second) {
            violate("it opened a channel twice");
        }
    }

    void onClose(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        if (!switchTo(id).isFullyCredited()) {
            violate("it closed a channel that is in use");
        }
        byName_.erase(std::exchange(latest_, nullptr)->name());
        channels_.erase(id);
    }

    void onChannelFrame(Frame& frame) {
        InChannel& channel = switchTo(frame.get<ChannelId>());
        const auto type = frame.get<std::uint64_t>();
        const auto askId = frame.kind() == FrameKind::Send ? 0 : frame.get<std::uint64_t>();
        channel.admit(frame);
        if (frame.kind() == FrameKind::Watch) [[unlikely]] {
            onWatch(channel, frame, askId);
        } else if (frame.kind() == FrameKind::Notice) [[unlikely]] {
            onNotice(channel, frame, askId, {Fields::toErrc(type), frame.text()});
        } else {
            channel.deliver(frame, type, askId);
        }
    }

    void onWatch(InChannel& channel, const Fields& frame, std::uint64_t id) {
        checkChannels(std::max(watches().size(), outbox_.countHeldFor(frame.name())));
        // So that the channel can tell, later, one that has stopped from one that never was.
        channel.endpoint();
        if (const Ptr<LocalEndpoint> watched = outbox_.runtime().registry.find(channel.name())) {
            watches().add(id, *watched, frame.name());
        } else {
            watches().notify(id, frame.name(), channel.whyNoEndpoint());
        }
        channel.returnCreditAtOnce(frame);
    }

    void onNotice(InChannel& channel, const Fields& frame, std::uint64_t id, const Cause& cause) {
        if (const Ptr<Promise> watch = outbox_.takeAsk(id).promise) {
            watch->fail(cause);
        }
        channel.returnCreditAtOnce(frame);
    }

    void onReply(Frame& frame) {
        const PendingAsk ask = outbox_.takeAsk(frame.get<std::uint64_t>());
        if (!ask.promise) {
            return; // it timed out, or was aborted
        }
        const RpcEnvConfig& config = outbox_.runtime().config;
        if (ask.decodeReply == nullptr || frame.tailSize() > config.maxMessageBytes) [[unlikely]] {
            ask.promise->fail({Errc::ConnectionLost, "the peer broke the protocol", true});
            violate("it sent a reply that is too large, or to a watch");
        }
        EncodedReply::deliver(frame, ask, arrival_);
    }

    void onFailure(Fields& frame) {
        const auto id = frame.get<std::uint64_t>();
        const Errc code = Fields::toErrc(frame.get<std::uint8_t>());
        const bool mayHaveRun = frame.get<std::uint8_t>() != 0;
        if (const PendingAsk ask = outbox_.takeAsk(id); ask.promise) {
            ask.promise->fail({code, frame.text(), mayHaveRun});
        }
    }

    void onCredit(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        outbox_.onCredit(id, {{frame.get<std::uint64_t>(), frame.get<std::uint64_t>()},
                              frame.get<std::uint64_t>()});
    }

    void onDebt(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        outbox_.onDebt(id, {frame.get<std::uint64_t>(), frame.get<std::uint64_t>()});
    }

    void onReject(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        const auto wireId = frame.get<std::uint64_t>();
        const Errc code = Fields::toErrc(frame.get<std::uint8_t>());
        outbox_.onReject(id, wireId, {code, frame.text()});
    }

    void onProbe(Fields& frame) {
        const auto origin = frame.get<std::uint64_t>();
        const auto claimed = frame.get<std::uint64_t>();
        const auto budget = std::min(frame.get<std::uint32_t>(), Probe::fullBudget);
        const std::string name = frame.name();
        // A sender that is held back needs its credit now, to know how full the channel really is.
        if (const auto found = byName_.find(name); found != byName_.end()) {
            outbox_.responder().expediteCredit(found->second->account());
        }
        const MailboxLimits& limits = outbox_.runtime().limits;
        // Limited as an integer, which also covers NaN and leaves the numbers of 0.1.0 as they are.
        const auto most = std::bit_cast<std::uint64_t>(limits.maximum.fractionOf(limits.capacity));
        const auto fill = std::bit_cast<double>(std::min(claimed, most));
        if (const Ptr<LocalEndpoint> endpoint = outbox_.runtime().registry.find(name)) {
            endpoint->probe({outbox_.peer().id | peerBit, fill, budget, origin});
        }
    }

    Arrival arrival_;
    Outbox& outbox_;
    std::size_t peersLimit_;
    std::map<ChannelId, InChannel> channels_;
    std::map<std::string_view, InChannel*> byName_;
    InChannel* latest_ = nullptr; // the only one that may have frames to flush
    Ptr<Watches> watches_;
};

} // namespace missive::detail

// ---- missive/detail/net/io_queue.hpp
// IoQueue: runs the network's steps on the I/O executor, now or after a delay, until it is closed.
//
// Threads: any, except where noted.
// Ownership: the network and its connections; timers hold it too.

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace missive::detail {

class IoQueue final : public Counted {
public:
    // What must not outlive the env, though refs may keep the network.
    struct Io {
        IoExecutor executor;
        std::function<std::unique_ptr<Stream>(const IoExecutor&, const RpcAddress&)> dial;
        std::function<void()> activate; // called once, before the executor is first used
    };

    IoQueue(Runtime& runtime, Io io)
        : clock_(LocalEndpoint::named(runtime, {})), io_(std::move(io)) {}

    Runtime& runtime() const noexcept { return runtimeOf(*clock_); }

    // The target of the network's timers.
    Target& clock() const noexcept { return *clock_; }

    void post(const Action& step) {
        const std::lock_guard guard(mutex_);
        if (io_) {
            if (io_->activate) {
                std::exchange(io_->activate, {})();
            }
            postTo(io_->executor, step);
        }
    }

    // Giving the promise up cancels the step.
    Ptr<Promise> after(Duration delay, Action step) {
        Ptr<Promise> timer = delayFor(*clock_, delay);
        timer->whenSettled([self = Ptr(this), step = std::move(step)](const Promise& due) {
            if (!due.error()) {
                self->post(step);
            }
        });
        return timer;
    }

    // On the executor, while a connection keeps the network from closing this.
    std::unique_ptr<Stream> dial(const RpcAddress& address) {
        return io_->dial(io_->executor, address);
    }

    void close() {
        const std::lock_guard guard(mutex_);
        io_.reset();
    }

private:
    const Ptr<Target> clock_;
    std::mutex mutex_; // guards io_
    std::optional<Io> io_;
};

} // namespace missive::detail

// ---- missive/detail/net/writer.hpp
// Writer: writes an outbox's batches to a stream, and decides on which thread and when.
//
// Threads: whoever holds the writer's role; see WriteQueue. What the stream does not take at once
// is finished on the I/O executor.
// Ownership: its connection, which stays alive until it has been told onWriterStopped().

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace missive::detail {

class Writer final : public WriteQueue::Drain, private Job {
public:
    class Owner : public Counted {
    public:
        // On the I/O executor: the outbox has closed and all is written, or a write has failed.
        virtual void onWriterStopped(bool isOutOfMemory) = 0;
    };

    Writer(Owner& owner, IoQueue& io, const Relaxed<std::uint64_t>& bytesRead) noexcept
        : owner_(owner), io_(io), driver_(*io.runtime().driver), bytesRead_(bytesRead) {}

    // Call this before anything is to be written.
    void attach(Outbox& outbox, Stream& stream) noexcept {
        outbox_ = &outbox;
        stream_ = &stream;
    }

    std::uint64_t bytesWritten() const noexcept { return bytesWritten_; }

    // A worker writes when its queue gets to it, so that a turn's messages share the system call.
    // Another thread writes a lone message itself, which halves the time of a blocking ask. It
    // leaves a burst to a worker, or a one-way stream would lose 94% of its rate.
    void start(WriteBy by) noexcept override {
        isForOutsider_ = by != WriteBy::Worker && !driver_.isRunningHere();
        const bool isLone = isForOutsider_ && (bytesRead_ != readAtLastWrite_ ||
                                               driver_.now() - lastWrite_ >= burstGap);
        isForBurst_ = isForOutsider_ && !isLone && by == WriteBy::Sender;
        isLone ? write() : driver_.schedule(*this, When::LaterHere);
    }

    // Any thread. Lets go of the memory that a burst needed.
    void trimBuffers() noexcept {
        WriteQueue& queue = outbox_->queue();
        if (const Locked guard(queue.lock); !queue.hasWriter() && !queue->ready().needsWriting()) {
            queue->ready() = {};
            batch_ = {};
        }
    }

private:
    static constexpr Duration burstGap = std::chrono::microseconds(10);
    static constexpr Duration corkTime = std::chrono::microseconds(400);
    static constexpr std::size_t streamSize = 2048; // gathered while a worker came to write

    bool isIo() const noexcept override { return true; }
    void run(const YieldFlag& /*shouldYield*/) noexcept override { write(); }

    void write() noexcept {
        WriteQueue& queue = outbox_->queue();
        Locked guard(queue.lock);
        outbox_->responder().putNews();
        queue->refill(batch_);
        guard.unlock();
        if (!batch_.assemble()) [[unlikely]] {
            io_.post([this] { owner_.onWriterStopped(true); });
            return;
        }
        readAtLastWrite_ = bytesRead_;
        const std::span<const Bytes> pieces = batch_.unwritten();
        if (isForBurst_ && !pieces.empty() && pieces[0].size() >= streamSize) {
            queue.cork();
            if (!hasCorkTimer_.exchange(true)) {
                flushLater();
            }
        }
        if (!advance(pieces.empty() ? 0 : stream_->tryWrite(pieces))) {
            io_.post([this] { writeAndWait(); });
        }
    }

    // A worker that keeps up with a stream makes many small writes, and takes a core to do it. So
    // the sender writes full batches itself, and this timer the rest. That earns a stream 15%.
    void flushLater() noexcept {
        delayFor(io_.clock(), corkTime)
            ->whenSettled(
                [this, alive = Ptr(&owner_), before = bytesWritten()](const Promise& due) {
                    const bool goesOn = !due.error() && bytesWritten() - before >= 2 * streamSize;
                    hasCorkTimer_ = goesOn;
                    outbox_->queue().flushCorked(goesOn);
                    if (goesOn) {
                        flushLater();
                    }
                });
    }

    void writeAndWait() {
        const auto onWritten = [this](const Result<std::size_t>& count) {
            if (!count) {
                owner_.onWriterStopped(false);
            } else if (!advance(*count)) {
                writeAndWait();
            }
        };
        if (ranOutOfMemory([&] { stream_->write(batch_.unwritten(), onWritten); })) {
            owner_.onWriterStopped(true);
        }
    }

    // Returns whether the batch is written. If so the role may have ended, and this may be gone.
    bool advance(std::size_t count) noexcept {
        bytesWritten_ += count;
        if (!batch_.advance(count)) {
            return false;
        }
        if (isForOutsider_) {
            lastWrite_ = driver_.now();
        }
        WriteQueue& queue = outbox_->queue();
        Responder& responder = outbox_->responder();
        Locked guard(queue.lock);
        const Waiters flowing = responder.onWritten();
        const bool isClosed = queue->isClosed();
        const bool goesOn = isClosed ? queue->ready().needsWriting()
                                     : queue.keepWriter(queue->hasTurns() || responder.hasNews());
        guard.unlock();
        flowing.succeedAll();
        if (goesOn) {
            driver_.schedule(*this, When::LaterHere);
        } else if (isClosed) {
            io_.post([this] { owner_.onWriterStopped(false); });
        }
        return true;
    }

    Owner& owner_;
    IoQueue& io_;
    Driver& driver_;
    const Relaxed<std::uint64_t>& bytesRead_;
    Outbox* outbox_ = nullptr;
    Stream* stream_ = nullptr;

    Batch batch_;
    bool isForOutsider_ = false;
    bool isForBurst_ = false;
    // Sequentially consistent, so that a writer that corks either sees the timer end, or corks
    // before that timer's last flush.
    std::atomic<bool> hasCorkTimer_{false};
    TimePoint lastWrite_;
    std::uint64_t readAtLastWrite_ = 0;
    Relaxed<std::uint64_t> bytesWritten_;
};

} // namespace missive::detail

// ---- missive/detail/wire/connection_machine.hpp
// ConnectionMachine: the life of one connection, as its reader sees it. Handshake, heartbeat and
// goodbye. It is told what has happened, and returns what to do. A violation throws RpcError.
//
// Threads: one at a time.

#include <cstdint>
#include <string_view>
#include <utility>

namespace missive::detail {

class ConnectionMachine {
public:
    enum class Step : std::uint8_t {
        Nothing,
        SayHello,
        SayPing,
        SayPong,
        Deliver,  // the frame is about channels or messages
        Greeted,  // the dialler knows its peer now: claim it, or use the connection that has it
        Claimed,  // the acceptor must judge the claim
        Welcomed, // the dialler's claim stands
        Refused,  // the frame's tail says why
        PeerLeft, // confirm all that has arrived, and answer the goodbye
        PeerSilent,
    };

    explicit ConnectionMachine(bool isDialler) noexcept : isDialler_(isDialler) {}

    bool isUp() const noexcept { return stage_ == Stage::Up; }
    bool isDown() const noexcept { return stage_ == Stage::Down; }
    const Hello& theirs() const noexcept { return theirs_; }
    std::uint64_t peersOrdinal() const noexcept { return peersOrdinal_; }

    Step onOpened() noexcept {
        stage_ = Stage::Greeting;
        return isDialler_ ? Step::SayHello : Step::Nothing;
    }

    // An acceptor answers the first byte. Whatever the peer is, that tells it what it has reached.
    Step onBytes() noexcept {
        hasHeardLately_ = true;
        return !std::exchange(hasHeardEver_, true) && !isDialler_ ? Step::SayHello : Step::Nothing;
    }

    Step onFrame(Fields& frame, std::string_view ownSerializer) {
        const FrameKind kind = frame.kind();
        if (isUp() && kind > FrameKind::Pong) [[likely]] {
            return Step::Deliver;
        }
        if (stage_ == Stage::Greeting) {
            theirs_ = Hello::decode(frame, ownSerializer);
            stage_ = Stage::Claiming;
            return isDialler_ ? Step::Greeted : Step::Nothing;
        }
        if (kind == FrameKind::Goodbye) {
            return isUp() ? Step::PeerLeft : Step::Refused;
        }
        if (isUp() && kind >= FrameKind::Ping) {
            return kind == FrameKind::Ping ? Step::SayPong : Step::Nothing;
        }
        if (isUp() || kind != (isDialler_ ? FrameKind::Welcome : FrameKind::Claim)) {
            violate("it sent a frame out of turn");
        }
        peersOrdinal_ = frame.get<std::uint64_t>();
        return isDialler_ ? Step::Welcomed : Step::Claimed;
    }

    // Silence is counted in beats, not by the clock: a process that was itself paused for a long
    // time has missed only one. It also ends a goodbye that the peer does not read.
    Step onBeat(Duration interval, Duration timeout) noexcept {
        silence_ = std::exchange(hasHeardLately_, false) ? Duration() : silence_ + interval;
        if (silence_ >= timeout && (isUp() || isDown())) {
            return Step::PeerSilent;
        }
        return isUp() ? Step::SayPing : Step::Nothing;
    }

    void establish() noexcept { stage_ = Stage::Up; }
    void end() noexcept { stage_ = Stage::Down; }

private:
    enum class Stage : std::uint8_t { Opening, Greeting, Claiming, Up, Down };

    bool isDialler_;
    Stage stage_ = Stage::Opening;
    bool hasHeardEver_ = false;
    bool hasHeardLately_ = false;
    Duration silence_{};
    std::uint64_t peersOrdinal_ = 0;
    Hello theirs_;
};

} // namespace missive::detail

// ---- missive/detail/wire/peer_table.hpp
// PeerTable: which connection leads to which peer and to which address, and how two envs agree on
// having only one.
//
// After the hellos the dialler knows whom it has reached. If it has that peer already, it moves
// its messages over and hangs up. Otherwise it claims the peer, and the acceptor welcomes the
// connection in place of any older one, which the dialler has evidently lost. When two claims
// cross, both sides keep the one from the lower id. No message is written before the welcome.
//
// An address gets here only by being dialled. One that a peer merely claims attracts nothing.
//
// Threads: one at a time.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace missive::detail {

using ConnectionId = std::uint64_t;
inline constexpr ConnectionId noConnection = 0;

class PeerTable {
public:
    PeerTable(std::uint64_t ownId, Duration maxReconnectDelay) noexcept
        : ownId_(ownId), jitter_(ownId), longestPause_(maxReconnectDelay) {}

    // The one connection that is up, or that this env has claimed.
    ConnectionId toPeer(std::uint64_t peer) const noexcept {
        const auto found = peers_.find(peer);
        return found != peers_.end() ? found->second.connection : noConnection;
    }
    ConnectionId toAddress(const RpcAddress& address) const noexcept {
        const auto found = routes_.find(address);
        return found != routes_.end() ? found->second.connection : noConnection;
    }

    struct Dial {
        Duration pause;
        bool isPeerDown; // the last dial failed, or the last connection fell silent
    };

    // `peer` is the one that is expected there, or 0.
    Dial addDial(ConnectionId connection, const RpcAddress& address, std::uint64_t peer,
                 TimePoint now) {
        forgetOldFailures(now);
        const Route fresh{noConnection, {std::chrono::milliseconds(10), longestPause_}, now};
        const auto [route, isNew] = retrying([&] { return routes_.try_emplace(address, fresh); });
        route->second.connection = connection;
        routesOf_.emplace(connection, route);
        const auto silent = silentPeers_.find(peer);
        return {std::max(route->second.notBefore - now, Duration()),
                (!isNew && now - route->second.notBefore < memory) ||
                    (silent != silentPeers_.end() && now - silent->second < memory)};
    }

    // A peer that says it listens there has connected. That leads no traffic to it.
    void forgetFailure(const RpcAddress& address) noexcept {
        if (const auto found = routes_.find(address);
            found != routes_.end() && found->second.connection == noConnection) {
            routes_.erase(found);
        }
    }

    // A dial has reached `peer`. Returns the connection that it must join; if none, it claims.
    ConnectionId onHello(ConnectionId connection, std::uint64_t peer) {
        const ConnectionId existing = toPeer(peer);
        existing != noConnection ? moveRoutes(connection, existing)
                                 : assign(peer, {connection, 0, false});
        return existing;
    }

    void onWelcome(ConnectionId connection, std::uint64_t peer, std::uint64_t ordinal) {
        assign(peer, {connection, ordinal, true});
    }

    enum class Verdict : std::uint8_t {
        Ignore,  // the peer is giving this one up, and will close it
        Refuse,  // there is no room for another peer
        Welcome, // a new peer
        Replace, // welcome it, and drop the rival, which the peer has lost
        Absorb,  // welcome it, and move the messages of the rival, our own claim, to it
    };
    struct Judgement {
        Verdict verdict;
        ConnectionId rival = noConnection;
    };

    Judgement onClaim(ConnectionId connection, std::uint64_t peer, std::uint64_t ordinal,
                      bool isFull) {
        const auto found = peers_.find(peer);
        const Current rival = found != peers_.end() ? found->second : Current{};
        Verdict verdict = isFull ? Verdict::Refuse : Verdict::Welcome;
        if (rival.isUp) {
            verdict = ordinal < rival.ordinal ? Verdict::Ignore : Verdict::Replace;
        } else if (rival.connection != noConnection) {
            verdict = ownId_ < peer ? Verdict::Ignore : Verdict::Absorb;
        }
        if (verdict == Verdict::Ignore) {
            ignoredClaims_[connection] = peer;
        } else if (verdict != Verdict::Refuse) {
            ignoredClaims_.erase(connection);
            onWelcome(connection, peer, ordinal);
        }
        return {verdict, rival.connection};
    }

    enum class Loss : std::uint8_t { NeverUp, Closed, Silent };
    struct Removed {
        bool disconnects = false;
        RetryingVector<ConnectionId> claimsToJudge{}; // they lost to our claim, which has failed
    };

    Removed remove(ConnectionId connection, std::uint64_t peer, Loss loss, TimePoint now) {
        while (const auto entry = routesOf_.extract(connection)) {
            Route& route = entry.mapped()->second;
            route.connection = noConnection;
            if (loss == Loss::Closed) {
                routes_.erase(entry.mapped());
            } else if (loss == Loss::NeverUp) {
                backOff(route, now);
            } else {
                route.notBefore = now;
            }
        }
        ignoredClaims_.erase(connection);
        if (toPeer(peer) != connection) {
            return {};
        }
        peers_.erase(peer);
        if (loss == Loss::Silent) {
            forgetOldFailures(now);
            silentPeers_[peer] = now;
        }
        Removed removed{loss != Loss::NeverUp};
        for (const auto& [claim, claimant] : ignoredClaims_) {
            if (claimant == peer && !removed.disconnects) {
                removed.claimsToJudge.push_back(claim);
            }
        }
        return removed;
    }

private:
    // For so long after a failure, the peer is taken to be still down.
    static constexpr Duration memory = std::chrono::minutes(1);

    struct Current {
        ConnectionId connection = noConnection;
        std::uint64_t ordinal = 0; // the peer's, once it is up
        bool isUp = false;
    };
    // One without a connection records a failure.
    struct Route {
        ConnectionId connection;
        Backoff backoff;
        TimePoint notBefore;
    };
    using Routes = RetryingMap<RpcAddress, Route>;

    // An env that dials itself by another name holds both ends, and is no peer of its own.
    void assign(std::uint64_t peer, const Current& next) {
        if (peer != ownId_) {
            moveRoutes(std::exchange(peers_[peer], next).connection, next.connection);
            silentPeers_.erase(peer);
        }
    }

    void moveRoutes(ConnectionId from, ConnectionId to) {
        while (from != to && routesOf_.contains(from)) {
            const Routes::iterator route = routesOf_.extract(from).mapped();
            route->second.connection = to;
            routesOf_.emplace(to, route);
        }
    }

    // Jitter, of up to half, keeps the workers of a restarted master from all coming back at once.
    void backOff(Route& route, TimePoint now) noexcept {
        if ((now - route.notBefore) / 2 >= longestPause_) {
            route.backoff.reset();
        }
        const Duration pause = route.backoff.next();
        jitter_ = jitter_ * 6364136223846793005U + 1442695040888963407U;
        route.notBefore =
            saturatingAdd(now, pause - pause / 512 * static_cast<int>(jitter_ >> 56U));
    }

    // A sweep reads every entry, so it waits until their number has doubled.
    void forgetOldFailures(TimePoint now) noexcept {
        if (routes_.size() + silentPeers_.size() < nextSweep_) {
            return;
        }
        std::erase_if(routes_, [now](const auto& entry) {
            return entry.second.connection == noConnection && entry.second.notBefore < now;
        });
        std::erase_if(silentPeers_,
                      [now](const auto& entry) { return now - entry.second > memory; });
        nextSweep_ = std::max(nextSweep_, 2 * (routes_.size() + silentPeers_.size()));
    }

    std::uint64_t ownId_;
    std::uint64_t jitter_;
    Duration longestPause_;
    std::size_t nextSweep_ = 1024;
    RetryingMap<std::uint64_t, Current> peers_;
    Routes routes_;
    RetryingMultimap<ConnectionId, Routes::iterator> routesOf_;
    RetryingMap<ConnectionId, std::uint64_t> ignoredClaims_; // to the claimant's id
    RetryingMap<std::uint64_t, TimePoint> silentPeers_;
};

} // namespace missive::detail

// ---- missive/detail/net/connection.hpp
// Connection: drives one stream. It feeds what it reads to its machine and its frame handler, and
// has a writer for its outbox. Which connection a peer gets to keep is for its owner to decide.
//
// Threads: the I/O executor.
// Ownership: its owner, until onReleased(), which waits for the stream's callbacks and the writer.

#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>

namespace missive::detail {

class Connection;

class ConnectionOwner : public Router {
public:
    virtual const Hello& ownHello() const noexcept = 0;
    virtual IoQueue& io() const noexcept = 0;

    virtual void onHello(Connection& connection) = 0;
    virtual void onClaim(Connection& connection) = 0;
    virtual void onWelcome(Connection& connection) = 0;

    // Called before its outbox closes. Returns whether the peer is thereby disconnected.
    virtual bool onDropping(Connection& connection, PeerTable::Loss loss) = 0;
    virtual void onDropped(Connection& connection, bool disconnects, const Cause* fault) = 0;
    virtual void onReleased(Connection& connection) = 0;
};

class Connection final : public Writer::Owner {
public:
    enum class Ending : std::uint8_t {
        Quiet,    // the peer closed it, or we no longer need it
        Fault,    // something went wrong, and endpoints are told what
        Silence,  // the same, and the peer counts as down
        Farewell, // we still write what is ready, and a Goodbye
    };

    Connection(ConnectionOwner& owner, ConnectionId id, std::optional<RpcAddress> address,
               bool isPeerDown)
        : id_(id), owner_(&owner), machine_(address.has_value()), reader_(config().maxMessageBytes),
          writer_(*this, owner.io(), bytesRead_),
          outbox_(make<Outbox>(owner.io().clock(), writer_, std::move(address), isPeerDown)) {}

    // Any thread may call these four.
    ConnectionId id() const noexcept { return id_; }
    Outbox& outbox() const noexcept { return *outbox_; }
    std::uint64_t bytesRead() const noexcept { return bytesRead_; }
    std::uint64_t bytesWritten() const noexcept { return writer_.bytesWritten(); }

    bool isUp() const noexcept { return machine_.isUp(); }
    bool isDown() const noexcept { return machine_.isDown(); }
    const Peer& claimedPeer() const noexcept { return machine_.theirs().peer; }
    std::uint64_t peersOrdinal() const noexcept { return machine_.peersOrdinal(); }

    void start(std::unique_ptr<Stream> stream) {
        stream_ = std::move(stream);
        writer_.attach(*outbox_, *stream_);
        const Duration timeout = config().connectTimeout;
        deadline_ = owner_->io().after(timeout, [self = Ptr(this), timeout] {
            if (!self->isUp()) {
                self->drop({Errc::Unreachable,
                            join({"no connection within ", timeout, " (connectTimeout)"})},
                           Ending::Fault);
            }
        });
        startReading([this] {
            stream_->open([this](const Result<void>& opened) {
                const Ptr<Connection> alive(this);
                if (!isDown()) {
                    opened ? perform(machine_.onOpened()) : fail(opened.error());
                }
                readOn();
            });
        });
    }

    void say(ByteBuffer frame) { outbox_->responder().answer(std::move(frame)); }

    void establish() {
        machine_.establish();
        cancelDeadline();
        reader_.trustPeer();
        handler_.emplace(Arrival(*owner_, retrying([this] { return stream_->isSameHost(); })),
                         *outbox_, machine_.theirs().maxMessageBytes);
        outbox_->open(machine_.theirs());
    }

    void handOverTo(const Connection& other) {
        outbox_->mergeInto(*other.outbox_);
        drop({Errc::ConnectionLost, "the peer is connected already"}, Ending::Quiet);
    }

    [[gnu::cold]] void drop(Cause cause, Ending ending) {
        using Loss = PeerTable::Loss;
        const Ptr<Connection> alive(this);
        if (isDown()) {
            closeStream();
            return;
        }
        const bool wasUp = isUp();
        const bool isFault = ending == Ending::Fault || ending == Ending::Silence;
        const Loss loss = ending == Ending::Silence ? Loss::Silent : Loss::Closed;
        const bool disconnects = owner_->onDropping(*this, wasUp ? loss : Loss::NeverUp);
        machine_.end();
        cancelDeadline();
        if (!wasUp && cause.code == Errc::ConnectionLost) {
            cause.code = Errc::Unreachable;
        }
        if (isFault && (wasUp || !outbox_->dialled())) {
            complain(cause.text);
        }
        handler_.reset();
        hasWriterStopped_ |= !outbox_->close(cause, ending == Ending::Farewell);
        owner_->onDropped(*this, disconnects, isFault ? &cause : nullptr);
        if (ending != Ending::Farewell || hasWriterStopped_) {
            closeStream();
        }
    }

    // Tells the dialler why, so that its error can.
    void refuse(const Cause& cause) {
        complain(cause.text);
        drop(cause, Ending::Farewell);
    }

    void beat(Duration interval) { perform(machine_.onBeat(interval, config().heartbeatTimeout)); }

private:
    using Step = ConnectionMachine::Step;

    const RpcEnvConfig& config() const noexcept { return owner_->runtime().config; }

    // A call of the stream that throws has started nothing, and will not call back.
    template <std::invocable Start>
    void startReading(const Start& start) {
        isReading_ = !ranOutOfMemory(start);
        if (!isReading_) [[unlikely]] {
            dropForLackOfMemory();
        }
    }

    void readOn() {
        if (isDown()) {
            isReading_ = false;
            releaseIfDone();
            return;
        }
        startReading([this] {
            stream_->read(reader_.space(), [this](const Result<std::size_t>& count) {
                const Ptr<Connection> alive(this);
                if (!isDown()) {
                    count ? onRead(*count) : fail(count.error());
                }
                readOn();
            });
        });
    }

    void onRead(std::size_t count) {
        if (count == 0) {
            drop({Errc::ConnectionLost, "the peer closed the connection"}, Ending::Quiet);
            return;
        }
        bytesRead_ += count;
        const Scoped context(currentContext, Context{.mayBlock = false});
        try {
            if (const Step step = machine_.onBytes(); step != Step::Nothing) {
                perform(step);
            }
            const std::string_view serializer = owner_->ownHello().serializer;
            reader_.consume(count, [&](Frame&& frame) {
                const Step step = machine_.onFrame(frame, serializer);
                step == Step::Deliver ? handler_->receive(frame) : perform(step, &frame);
                return !isDown();
            });
            if (handler_) {
                handler_->flush();
            }
            if (outbox_->responder().isSwamped()) {
                violate("it keeps sending, but does not read");
            }
        } catch (const RpcError& error) {
            isUp() || outbox_->dialled() ? fail(error) : refuse({error.code(), error.what()});
        } catch (const std::bad_alloc&) {
            dropForLackOfMemory();
        }
    }

    [[gnu::noinline]] void perform(Step step, const Fields* frame = nullptr) {
        switch (step) {
        case Step::Nothing:
        case Step::Deliver:
            return;
        case Step::SayHello:
            return say(owner_->ownHello().encode());
        case Step::SayPing:
            reader_.relax();
            writer_.trimBuffers();
            return say(makeFrame(FrameKind::Ping, {}));
        case Step::SayPong:
            return outbox_->responder().answerPing();
        case Step::Greeted:
            return owner_->onHello(*this);
        case Step::Claimed:
            return owner_->onClaim(*this);
        case Step::Welcomed:
            return owner_->onWelcome(*this);
        case Step::Refused:
            return drop(
                {Errc::Unreachable, join({"the peer refused the connection: ", frame->text()})},
                Ending::Quiet);
        case Step::PeerLeft:
            handler_->confirmAll();
            return drop(owner_->runtime().isStopping()
                            ? Cause::envStopped()
                            : Cause{Errc::ConnectionLost, "the peer has shut down"},
                        Ending::Farewell);
        case Step::PeerSilent:
            return drop(
                {Errc::ConnectionLost, join({"the peer was silent for ", config().heartbeatTimeout,
                                             " (heartbeatTimeout)"})},
                Ending::Silence);
        }
    }

    // After a failed write the peer's last words may still be unread: the reader will find the end.
    void onWriterStopped(bool isOutOfMemory) override {
        const Ptr<Connection> alive(this);
        hasWriterStopped_ = true;
        if (isOutOfMemory) {
            dropForLackOfMemory();
        } else if (isDown()) {
            closeStream();
        }
    }

    [[gnu::cold]] void fail(const RpcError& error) {
        drop({error.code(), error.what()}, Ending::Fault);
    }
    [[gnu::cold]] void dropForLackOfMemory() { fail(outOfMemory(Errc::ConnectionLost)); }

    void complain(const std::string& text) {
        const auto& dialled = outbox_->dialled();
        const std::string who =
            dialled ? dialled->hostPort() : retrying([this] { return stream_->remoteName(); });
        owner_->runtime().reporter.warn(Topic::Peers,
                                        {"dropped the connection with ", who, ": ", text});
    }

    void closeStream() {
        if (stream_) {
            stream_->close();
        }
        releaseIfDone();
    }

    // Timers may keep a connection for long; its stream must not outlive the executor.
    void releaseIfDone() {
        if (!isReading_ && hasWriterStopped_ && !std::exchange(isReleased_, true)) {
            stream_ = nullptr;
            owner_->onReleased(*this);
        }
    }

    void cancelDeadline() {
        if (const Ptr<Promise> deadline = std::move(deadline_)) {
            deadline->giveUp({Errc::Aborted, {}});
        }
    }

    const ConnectionId id_;
    const Ptr<ConnectionOwner> owner_;
    std::unique_ptr<Stream> stream_;
    Ptr<Promise> deadline_; // of the handshake
    ConnectionMachine machine_;
    FrameReader reader_;
    std::optional<FrameHandler> handler_; // may point into the reader's buffer
    bool isReading_ = false;              // or opening
    bool hasWriterStopped_ = false;
    bool isReleased_ = false;
    Relaxed<std::uint64_t> bytesRead_;
    Writer writer_;
    const Ptr<Outbox> outbox_;
};

} // namespace missive::detail

// ---- missive/detail/net/acceptor.hpp
// Acceptor: accepts streams, and limits the connections that have yet to say who they are.
//
// Threads: the I/O executor.
// Ownership: the network, which each pending step keeps alive.

#include <chrono>
#include <cstddef>
#include <memory>
#include <utility>

namespace missive::detail {

class Acceptor {
public:
    class Owner : public ConnectionOwner {
    public:
        virtual Ptr<Connection> addAccepted() = 0;
        virtual void onAcceptorStopped() = 0;
    };

    // There is no listener in client mode.
    Acceptor(Owner& owner, std::unique_ptr<Listener> listener) noexcept
        : owner_(owner), listener_(std::move(listener)) {}

    bool isAcceptPending() const noexcept { return isAcceptPending_; }
    std::size_t countHandshakes() const noexcept { return handshakes_.size(); }
    bool isInHandshake(ConnectionId id) const noexcept { return handshakes_.contains(id); }
    void endHandshake(ConnectionId id) noexcept { handshakes_.erase(id); }

    void start() {
        if (!std::exchange(hasStarted_, true)) {
            accept();
        }
    }

    // If an accept is pending, onAcceptorStopped() follows.
    void stop() {
        if (!std::exchange(hasStopped_, true) && listener_) {
            listener_->close();
        }
    }

    // The listener must not outlive the executor. No accept may be pending.
    void dropListener() noexcept { listener_ = nullptr; }

private:
    struct Handshake {
        Connection* connection;
        TimePoint since;
    };

    void accept() {
        if (!listener_ || hasStopped_) {
            return;
        }
        if (!makeRoomForHandshake()) {
            acceptAfter(std::chrono::milliseconds(5));
            return;
        }
        isAcceptPending_ = true;
        retrying([this] {
            listener_->accept([this, alive = Ptr(&owner_)](Result<std::unique_ptr<Stream>> stream) {
                onAccept(stream);
            });
        });
    }

    void acceptAfter(Duration pause) {
        owner_.io().after(pause, [this, alive = Ptr(&owner_)] { accept(); });
    }

    void onAccept(Result<std::unique_ptr<Stream>>& stream) {
        isAcceptPending_ = false;
        if (hasStopped_) {
            stream = std::unique_ptr<Stream>();
            owner_.onAcceptorStopped();
        } else if (stream) {
            const Ptr<Connection> connection = owner_.addAccepted();
            handshakes_[connection->id()] = {connection.get(), owner_.runtime().now()};
            connection->start(std::move(*stream));
            accept();
        } else {
            // Most likely out of descriptors, and trying again at once would only spin.
            owner_.runtime().reporter.warn(Topic::Peers,
                                           {"cannot accept a connection: ", stream.error().what()});
            acceptAfter(std::chrono::milliseconds(50));
        }
    }

    // At the cap a crowd of honest peers waits its turn, but idle sockets cannot keep them out.
    bool makeRoomForHandshake() {
        const std::size_t limit = owner_.runtime().config.maxHandshakes;
        if (handshakes_.size() < limit) {
            return true;
        }
        const auto [oldest, since] = handshakes_.begin()->second;
        if (owner_.runtime().now() - since < std::chrono::seconds(1)) {
            return false;
        }
        oldest->drop(
            {Errc::Overloaded, join({"it was the slowest of maxHandshakes (", limit, ")"})},
            Connection::Ending::Fault);
        return true;
    }

    Owner& owner_;
    std::unique_ptr<Listener> listener_;
    RetryingMap<ConnectionId, Handshake> handshakes_;
    bool hasStarted_ = false;
    bool hasStopped_ = false;
    bool isAcceptPending_ = false;
};

} // namespace missive::detail

// ---- missive/detail/net/traffic_meter.hpp
// TrafficMeter: the bytes exchanged with each peer, over all the connections that it has had.
//
// Threads: one at a time. The network guards it.

#include <cstdint>
#include <set>

namespace missive::detail {

struct Traffic {
    std::uint64_t connections = 0; // open now
    std::uint64_t bytesSent = 0;
    std::uint64_t bytesReceived = 0;

    bool operator==(const Traffic&) const = default;
};

class TrafficMeter {
public:
    // Call once the connection is up. It must stay alive until remove().
    void add(const Connection& connection) {
        retrying([&] { closed_.acquire(connection.claimedPeer().id); });
        retrying([&] { open_.insert(&connection); });
    }

    // Call once it has stopped reading and writing, whether it was added or not.
    void remove(const Connection& connection) noexcept {
        if (open_.erase(&connection) > 0) {
            closed_.release(connection.claimedPeer().id,
                            [&](Traffic& total) { addBytes(total, connection); });
        }
    }

    // The peers that have a connection now.
    std::map<Peer, Traffic> read() const {
        std::map<Peer, Traffic> peers;
        for (const Connection* const connection : open_) {
            const Peer& peer = connection->claimedPeer();
            const Traffic* const earlier = closed_.find(peer.id);
            Traffic& total = peers.try_emplace(peer, *earlier).first->second;
            ++total.connections;
            addBytes(total, *connection);
        }
        return peers;
    }

private:
    static void addBytes(Traffic& total, const Connection& connection) noexcept {
        total.bytesSent += connection.bytesWritten();
        total.bytesReceived += connection.bytesRead();
    }

    std::set<const Connection*> open_;
    LingeringMap<std::uint64_t, Traffic> closed_; // by the peer's id
};

} // namespace missive::detail

// ---- missive/detail/net/connection_set.hpp
// ConnectionSet: the connections of an env, and the way to each peer. It makes a connection when
// there is none, for its owner to start.
//
// Threads: any; one mutex guards it. Only the I/O executor removes a connection.
// Ownership: the network. It owns each connection until that is released.

#include <concepts>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

namespace missive::detail {

inline Cause tooManyConnections(const RpcEnvConfig& config) {
    return {Errc::Overloaded, join({"\"", config.name, "\" has reached maxConnections (",
                                    config.maxConnections, ")"})};
}

class ConnectionSet {
public:
    ConnectionSet(ConnectionOwner& owner, const Runtime& runtime)
        : owner_(owner), runtime_(runtime),
          table_(runtime.self.id, runtime.config.maxReconnectDelay) {}

    struct Route {
        Ptr<Connection> connection;
        std::optional<Duration> dialAfter{}; // if it is new
    };

    // The error has the bare cause.
    Result<Route> route(const Identity& endpoint) {
        const std::lock_guard guard(mutex_);
        if (isEnding_) {
            return RpcError(Errc::EnvStopped, Cause::envStopped().text);
        }
        if (const ConnectionId known = table_.toPeer(endpoint.owner.id)) {
            return Route{connections_.at(known)};
        }
        if (!endpoint.hasUsableAddress()) {
            return RpcError(
                Errc::Unreachable,
                join({"its env is not connected to this one, and cannot be dialled: ",
                      endpoint.owner.address ? "it listens on the loopback address of another host"
                                             : "it is in client mode"}));
        }
        const RpcAddress& address = *endpoint.owner.address;
        if (const ConnectionId known = table_.toAddress(address)) {
            return Route{connections_.at(known)};
        }
        if (connections_.size() >= runtime_.config.maxConnections) {
            return RpcError(Errc::Overloaded, tooManyConnections(runtime_.config).text);
        }
        const auto dial = table_.addDial(++lastId_, address, endpoint.owner.id, runtime_.now());
        undecided_[lastId_];
        return Route{add(&address, dial.isPeerDown), dial.pause};
    }

    Ptr<Connection> addAccepted() {
        const std::lock_guard guard(mutex_);
        ++lastId_;
        return add(nullptr, false);
    }

    // Returns whether there has ever been one.
    bool refuseNewDials() {
        const std::lock_guard guard(mutex_);
        isEnding_ = true;
        return lastId_ != noConnection;
    }

    // Calls `use` under the mutex.
    template <std::invocable<PeerTable&> Use>
    std::invoke_result_t<Use, PeerTable&> withTable(const Use& use) {
        const std::lock_guard guard(mutex_);
        return use(table_);
    }

    // Both are null if there is none.
    Ptr<Connection> find(ConnectionId id) const {
        const std::lock_guard guard(mutex_);
        const auto found = connections_.find(id);
        return found != connections_.end() ? found->second : nullptr;
    }
    Ptr<Connection> toPeer(const Peer& peer) const {
        const std::lock_guard guard(mutex_);
        const ConnectionId id = table_.toPeer(peer.id);
        return id != noConnection ? connections_.at(id) : nullptr;
    }

    std::size_t size() const {
        const std::lock_guard guard(mutex_);
        return connections_.size();
    }
    RetryingVector<Ptr<Connection>> all() const {
        const std::lock_guard guard(mutex_);
        RetryingVector<Ptr<Connection>> copy;
        copy.reserve(connections_.size());
        for (const auto& [id, connection] : connections_) {
            copy.push_back(connection);
        }
        return copy;
    }
    std::map<Peer, Traffic> traffic() const {
        const std::lock_guard guard(mutex_);
        return traffic_.read();
    }

    // The undecided dials that have sends waiting keep a copy of the barrier: only those with sends
    // for `name`, and to `address`, if these are given. Returns whether there is one.
    bool holdDuringDials(const OnLastRelease& barrier, std::string_view name = {},
                         const RpcAddress* address = nullptr) {
        const std::lock_guard guard(mutex_);
        bool isHeld = false;
        for (auto& [id, waiting] : undecided_) {
            const Outbox& outbox = connections_.at(id)->outbox();
            if ((address == nullptr || outbox.dialled() == *address) &&
                outbox.hasUnwrittenSends(name)) {
                waiting.push_back(barrier);
                isHeld = true;
            }
        }
        return isHeld;
    }

    // The dial knows its peer, or has ended: what waited for it goes on, oldest first.
    void onDecided(const Connection& connection) {
        std::unique_lock guard(mutex_);
        auto dial = undecided_.extract(connection.id());
        guard.unlock();
        while (dial && !dial.mapped().empty()) {
            dial.mapped().pop_front();
        }
    }

    void onUp(const Connection& connection) {
        const std::lock_guard guard(mutex_);
        traffic_.add(connection);
    }

    // The caller holds a reference, so the connection is not destroyed under the mutex.
    void remove(const Connection& connection) {
        const std::lock_guard guard(mutex_);
        traffic_.remove(connection);
        connections_.erase(connection.id());
    }

private:
    Ptr<Connection> add(const RpcAddress* dialled, bool isPeerDown) {
        return connections_[lastId_] = retrying([&] {
                   return make<Connection>(
                       owner_, lastId_, dialled != nullptr ? std::optional(*dialled) : std::nullopt,
                       isPeerDown);
               });
    }

    ConnectionOwner& owner_;
    const Runtime& runtime_;

    mutable std::mutex mutex_;
    bool isEnding_ = false;
    ConnectionId lastId_ = noConnection;
    RetryingMap<ConnectionId, Ptr<Connection>> connections_;
    PeerTable table_;
    TrafficMeter traffic_;
    // The dials that do not know their peer yet, and what waits for each.
    RetryingMap<ConnectionId, RetryingList<OnLastRelease>> undecided_;
};

} // namespace missive::detail

// ---- missive/detail/net/network.hpp
// Network: an env's side of all its peers. It dials, carries out what the PeerTable decides about
// claims, keeps the heartbeat, tells endpoints of peers that come and go, and ends with the env.
//
// Threads: the public members are for any; the rest for the I/O executor.
// Ownership: the env, its connections, and refs, which may outlive the env.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

namespace missive::detail {

class Network final : public Acceptor::Owner {
public:
    Network(Runtime& runtime, std::string_view serializer, IoQueue::Io io,
            std::unique_ptr<Listener> listener)
        : runtime_(&runtime), hello_{runtime.self, capacityOf(runtime.config),
                                     runtime.config.maxMessageBytes, serializer, allFeatures},
          io_(make<IoQueue>(runtime, std::move(io))), connections_(*this, runtime),
          acceptor_(*this, std::move(listener)) {}

    Runtime& runtime() const noexcept override { return *runtime_; }
    const ConnectionSet& connections() const noexcept { return connections_; }

    Result<Ptr<Outbox>> route(const Identity& endpoint) override {
        const Result<ConnectionSet::Route> found = connections_.route(endpoint);
        if (!found) {
            return found.error();
        }
        if (const auto pause = found->dialAfter) {
            const Action start = [self = Ptr(this), added = found->connection] {
                self->dial(*added);
            };
            *pause > Duration() ? static_cast<void>(io_->after(*pause, start)) : io_->post(start);
        }
        return Ptr(&found->connection->outbox());
    }

    bool isConnectedTo(const Peer& peer) const override {
        return static_cast<bool>(connections_.toPeer(peer));
    }

    // A dial to the peer's own address is waited for. Any other leads to the peer only if that has
    // a second name. Nothing tells that from a dial that hangs, so it gets only a moment.
    void afterDials(const Peer& peer, std::string_view name, Action next) override {
        const OnLastRelease all;
        all.then(std::move(next));
        if (peer.address) {
            connections_.holdDuringDials(all, name, &*peer.address);
        }
        const OnLastRelease others;
        others.then([] {});
        if (connections_.holdDuringDials(others, name)) {
            const Ptr<Promise> moment = delayFor(io_->clock(), patienceWithOtherDials);
            moment->whenSettled([all](Promise& /*over*/) {});
            others.then([moment] { moment->succeed(); });
        }
    }

    void startAccepting() {
        io_->post([self = Ptr(this)] { self->acceptor_.start(); });
    }

    void releaseSenders() const {
        for (const Ptr<Connection>& connection : connections_.all()) {
            connection->outbox().releaseSenders();
        }
    }

    // Writes what was sent, says goodbye to every peer, and calls `done`.
    void flush(Action done) {
        if (!refuseNewDials()) {
            end(done);
            return;
        }
        io_->post([self = Ptr(this), done = std::move(done)] {
            self->onEnded_ = done;
            self->acceptor_.stop();
            const OnLastRelease dials;
            dials.then([self] { self->windDown(); });
            self->connections_.holdDuringDials(dials);
        });
    }

    // The shutdown is overdue.
    void cut() {
        if (!refuseNewDials()) {
            return;
        }
        io_->post([self = Ptr(this)] {
            self->acceptor_.stop();
            const Cause cause{Errc::EnvStopped,
                              join({"the env has shut down, after waiting ",
                                    self->runtime_->config.shutdownTimeout, " (shutdownTimeout)"})};
            for (const Ptr<Connection>& connection : self->connections_.all()) {
                connection->drop(cause, Ending::Quiet);
            }
        });
    }

private:
    using Ending = Connection::Ending;
    using Verdict = PeerTable::Verdict;

    static constexpr Duration patienceWithOtherDials = std::chrono::milliseconds(150);

    const Hello& ownHello() const noexcept override { return hello_; }
    IoQueue& io() const noexcept override { return *io_; }

    void dial(Connection& connection) {
        if (connection.isDown()) {
            return;
        }
        try {
            connection.start(io_->dial(*connection.outbox().dialled()));
            startTimers();
        } catch (...) {
            connection.drop({Errc::Unreachable, textOf(std::current_exception())}, Ending::Quiet);
        }
    }

    Ptr<Connection> addAccepted() override {
        startTimers();
        return connections_.addAccepted();
    }

    void onHello(Connection& connection) override {
        const ConnectionId existing = connections_.withTable([&](PeerTable& table) {
            return table.onHello(connection.id(), connection.claimedPeer().id);
        });
        if (existing != noConnection) {
            connection.handOverTo(*connections_.find(existing));
        } else {
            connection.say(makeFrame(FrameKind::Claim, {}, ++ordinals_));
            connections_.onDecided(connection);
        }
    }

    void onClaim(Connection& connection) override {
        const bool isFull =
            connections_.size() - acceptor_.countHandshakes() >= runtime_->config.maxConnections;
        const auto [verdict, rival] = connections_.withTable([&](PeerTable& table) {
            return table.onClaim(connection.id(), connection.claimedPeer().id,
                                 connection.peersOrdinal(), isFull);
        });
        if (verdict == Verdict::Refuse) {
            connection.refuse(tooManyConnections(runtime_->config));
        } else if (verdict != Verdict::Ignore) {
            connection.say(makeFrame(FrameKind::Welcome, {}, ++ordinals_));
            if (verdict == Verdict::Replace) {
                connections_.find(rival)->drop(
                    {Errc::ConnectionLost, "the peer has connected anew"}, Ending::Quiet);
                // Its watches have fired and its messages may be lost, as at any disconnect.
                announce({NetworkEvent::Kind::Disconnected, connection.claimedPeer()});
            } else if (verdict == Verdict::Absorb) {
                connections_.find(rival)->handOverTo(connection);
            }
            bringUp(connection);
        }
    }

    void onWelcome(Connection& connection) override {
        connections_.withTable([&](PeerTable& table) {
            table.onWelcome(connection.id(), connection.claimedPeer().id,
                            connection.peersOrdinal());
        });
        bringUp(connection);
    }

    void bringUp(Connection& connection) {
        acceptor_.endHandshake(connection.id());
        connections_.onUp(connection);
        if (const auto& address = connection.claimedPeer().address) {
            connections_.withTable([&](PeerTable& table) { table.forgetFailure(*address); });
        }
        connection.establish();
        if (connection.claimedPeer() != hello_.peer) {
            announce({NetworkEvent::Kind::Connected, connection.claimedPeer()});
        }
        if (isWindingDown_) {
            connection.outbox().drain();
        }
    }

    bool onDropping(Connection& connection, PeerTable::Loss loss) override {
        acceptor_.endHandshake(connection.id());
        const PeerTable::Removed removed = connections_.withTable([&](PeerTable& table) {
            return table.remove(connection.id(), connection.claimedPeer().id, loss,
                                runtime_->now());
        });
        for (const ConnectionId claim : removed.claimsToJudge) {
            io_->post([self = Ptr(this), claim] {
                if (self->acceptor_.isInHandshake(claim)) {
                    self->onClaim(*self->connections_.find(claim));
                }
            });
        }
        return removed.disconnects;
    }

    void onDropped(Connection& connection, bool disconnects, const Cause* fault) override {
        if (disconnects && fault != nullptr) {
            announce({NetworkEvent::Kind::Failed, connection.claimedPeer(),
                      RpcError(fault->code, printable(fault->text))});
        }
        if (disconnects) {
            announce({NetworkEvent::Kind::Disconnected, connection.claimedPeer()});
        }
        connections_.onDecided(connection);
    }

    void onReleased(Connection& connection) override {
        connections_.remove(connection);
        endIfDone();
    }
    void onAcceptorStopped() override { endIfDone(); }

    void announce(const NetworkEvent& event) {
        if (runtime_->isStopping()) {
            return;
        }
        if (event.kind != NetworkEvent::Kind::Failed) {
            const bool isUp = event.kind == NetworkEvent::Kind::Connected;
            runtime_->reporter.log(LogLevel::Info, {"peer ", event.peer.toString(),
                                                    isUp ? " connected" : " disconnected"});
        }
        runtime_->tellListeners(event);
    }

    void startTimers() {
        repeat(isBeating_, beatInterval(), &Network::beat);
        repeat(isTrimming_, std::chrono::seconds(5), &Network::trimSpareBlocks);
    }

    // Takes the step after each interval, for as long as it returns true.
    void repeat(bool& isPending, Duration interval, bool (Network::*step)()) {
        if (!std::exchange(isPending, true)) {
            io_->after(interval, [self = Ptr(this), &isPending, interval, step] {
                isPending = false;
                if ((*self.*step)()) {
                    self->repeat(isPending, interval, step);
                }
            });
        }
    }

    // Three beats fit into the timeout, whatever the setting.
    Duration beatInterval() const noexcept {
        const RpcEnvConfig& config = runtime_->config;
        return std::min<Duration>(config.heartbeatInterval, config.heartbeatTimeout / 3);
    }

    bool beat() {
        for (const Ptr<Connection>& connection : connections_.all()) {
            connection->beat(beatInterval());
        }
        return connections_.size() > 0;
    }

    // Handlers may go on freeing buffers for a while after the last connection has gone.
    bool trimSpareBlocks() { return LargeBlocks::trim() || connections_.size() > 0; }

    // Returns whether the executor has ever been needed; if not, it never will be.
    bool refuseNewDials() { return connections_.refuseNewDials() || runtime_->self.address; }

    // A claim that has sends waiting is seen through. It may yet lose to the peer's own.
    void windDown() {
        isWindingDown_ = true;
        for (const Ptr<Connection>& connection : connections_.all()) {
            if (connection->isUp()) {
                connection->outbox().drain();
            } else if (!connection->isDown() && !hasSendsFor(connection->claimedPeer())) {
                connection->drop(Cause::envStopped(), Ending::Quiet);
            }
        }
        endIfDone();
    }

    bool hasSendsFor(const Peer& peer) const {
        const Ptr<Connection> claim = connections_.toPeer(peer);
        return peer == hello_.peer || (claim && claim->outbox().hasUnwrittenSends());
    }

    void endIfDone() {
        if (onEnded_ && !acceptor_.isAcceptPending() && connections_.size() == 0) {
            end(std::exchange(onEnded_, {}));
        }
    }

    void end(const Action& done) {
        acceptor_.dropListener();
        io_->close();
        trimSpareBlocks();
        done();
    }

    const Ptr<Runtime> runtime_;
    const Hello hello_;
    const Ptr<IoQueue> io_;
    ConnectionSet connections_;
    Acceptor acceptor_;
    // Orders our claims and welcomes, so that a peer can tell a stale claim from a new one.
    std::uint64_t ordinals_ = 0;
    bool isBeating_ = false;
    bool isTrimming_ = false;
    bool isWindingDown_ = false;
    Action onEnded_;
};

} // namespace missive::detail

// ---- missive/detail/env/survey.hpp
// Gathers Metrics from the counters that mailboxes and connections keep anyway.

#include <map>
#include <string>
#include <utility>

namespace missive::detail {

inline Metrics survey(Runtime& runtime, const Network& network) {
    Metrics metrics;
    metrics.env = runtime.config.name;
    if (runtime.isInherited()) {
        return metrics;
    }
    metrics.asksPending = runtime.alarms.countAsks();
    metrics.asksTimedOut = runtime.timedOutAsks; // read first, since the next includes it
    metrics.asksFailed = runtime.failedAsks;
    metrics.deadLetters = runtime.reporter.deadLetters();

    RetryingVector<Ptr<LocalEndpoint>> living;
    const auto ended = runtime.handled.read([&] { living = runtime.registry.all(); });
    metrics.liveEndpoints = living.size();
    metrics.messagesHandled = ended.total;
    std::map<std::string, EndpointMetrics> endpoints;
    for (const auto& [name, handled] : ended.byName) {
        endpoints[name].messagesHandled = handled;
    }
    for (const Ptr<LocalEndpoint>& cell : living) {
        const Mailbox::Status status = cell->status();
        const std::string name = cell->identity().name;
        EndpointMetrics& row = endpoints[name.starts_with(unnamedPrefix) ? "" : name];
        row.mailboxDepth += status.accepted - status.handled;
        row.messagesHandled += status.handled;
        metrics.messagesHandled += status.handled;
    }
    for (auto& [name, row] : endpoints) {
        row.name = name;
        metrics.endpoints.push_back(std::move(row));
    }

    metrics.connections = network.connections().size();
    for (const auto& [peer, traffic] : network.connections().traffic()) {
        metrics.peers.push_back(
            {peer, traffic.connections, traffic.bytesSent, traffic.bytesReceived});
    }
    return metrics;
}

} // namespace missive::detail

// ---- missive/detail/runtime/resumption.hpp
// Resumption: the callback that resumes a coroutine. That of a handler which holds the mailbox
// pauses the cell meanwhile, and is the signal that resumes it.

#include <utility>

namespace missive::detail {

class Resumption final : public Callback {
public:
    Resumption(Cell& owner, Promise& promise, const Suspension& suspension) noexcept
        : Callback(Kind::Resumption, currentContext.source, owner, Ptr(&promise)),
          suspension_(suspension), paused_(suspension.holdsMailbox() ? &owner : nullptr) {
        if (paused_ != nullptr) {
            isSignal = true;
            paused_->pause();
        }
    }

private:
    void call() override {
        const Suspension due = take();
        if (!promise().hasLostAwaiter) {
            due.coroutine.resume();
        }
    }
    void dropFunction() noexcept override { take().destroyHandler(); }

    Suspension take() noexcept {
        if (Cell* const cell = std::exchange(paused_, nullptr)) {
            cell->resume();
        }
        return std::exchange(suspension_, {});
    }

    Suspension suspension_;
    Cell* paused_;
};

} // namespace missive::detail

// ---- missive/detail/runtime/env_dispatcher.hpp
// EnvDispatcher: the dispatcher of an env. It admits sends and asks, and lets their callers wait.

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

namespace missive::detail {

// Unwinds a handler that was blocked when its env was killed. It is no std::exception, so that the
// handler does not take it for a failed wait and carry on.
struct Killed {};

class EnvDispatcher final : public Runtime {
public:
    using Runtime::Runtime;

    Ptr<Actor> makeActor() override { return make<LocalEndpoint>(*this); }

    void launch(Actor& actor, std::unique_ptr<Behaviour> object, Setup setup) override {
        static_cast<LocalEndpoint&>(actor).setUp(std::move(object), std::move(setup));
    }

    void stop(Actor& actor) noexcept override {
        static_cast<Actor&>(*LocalEndpoint::resolve(actor)).stop();
    }

    // A stopped endpoint takes no room: what it is sent becomes a dead letter.
    bool isFull(Target& target) override {
        if (isInherited()) {
            return false;
        }
        const Ptr<Target> reached = LocalEndpoint::resolve(target);
        return (!reached->isLocal() || static_cast<Actor&>(*reached).isOpen()) &&
               reached->fill() >= 1;
    }

    Ptr<Promise> watch(Target& target, const std::string& watcher) override {
        const bool hasStopped =
            target.isLocal() && !static_cast<Actor&>(target).isOpen() && !isInherited();
        const Ptr<Target> latest = hasStopped ? registry.find(target.identity().name) : nullptr;
        auto end = make<Promise>(latest ? *latest : target, Purpose::Stop);
        if (!end->failIfInherited()) {
            end->target().awaitStop(*end, watcher);
        }
        return end;
    }

    void deadLetter(Target& target, const MessageType& type, const Cause& cause) override {
        reportDeadLetters(*this, target.identity().uri(), type.name, cause);
    }

    [[gnu::cold]] void waitForRoom(Target& target, const MessageType& type) override {
        while (mayBlock() && !isStopping() && isFull(target)) {
            const Ptr<Target> full = LocalEndpoint::resolve(target);
            const std::uint64_t before = full->progress();
            const auto room = make<HoldQueue::Entry>(*full, std::nullopt);
            expireAfter(*room, {config.sendTimeout, "sendTimeout"});
            full->holds().add(*room, plainThreads);
            if (isStopping()) {
                room->giveUp(Cause::envStopped()); // too late to be released with the others
            }
            block(*room);
            full->holds().remove(*room);
            const auto& error = room->error();
            if (!error) {
                return;
            }
            if (error->code() == Errc::Timeout && full->progress() == before) {
                throw sendError(target.identity().uri(), type.name,
                                {Errc::Overloaded,
                                 join({"it is at its mailboxCapacity or mailboxBytes, and made no "
                                       "progress within ",
                                       config.sendTimeout, " (sendTimeout)"})});
            }
        }
    }

    bool admitAsk(Promise& promise, const Timeout* timeout, bool willBlock) override {
        if (isRefusingCaller()) [[unlikely]] {
            promise.fail(Cause::envStopped());
        } else if (const char* const risk = willBlock ? blockingRisk(promise) : nullptr) {
            promise.fail({Errc::WouldDeadlock, risk});
        } else {
            expireAfter(promise,
                        timeout != nullptr ? *timeout : Timeout{config.askTimeout, "askTimeout"});
        }
        return !promise.isSettled();
    }

    void block(Promise& promise) override {
        if (promise.isSettled() || promise.failIfInherited()) {
            return;
        }
        if (const char* const risk = blockingRisk(promise)) {
            promise.giveUp({Errc::WouldDeadlock, risk});
            return;
        }
        LocalEndpoint* const waiter = LocalEndpoint::current();
        const bool isLiveHandler = waiter != nullptr && !waiter->runtime().isKilled;
        std::optional<ProbeRouter::BlockedAsk> blocked;
        if (waiter != nullptr && promise.isAsk()) {
            blocked.emplace(waiter->probeRouter(), promise);
        }
        currentContext.hasBlocked = true;
        const Scoped outside(currentContext, Context{});
        driver->block(promise);
        if (isLiveHandler && waiter->runtime().isKilled) {
            throw Killed();
        }
    }

    bool suspend(Promise& promise, const Suspension& suspension) override {
        LocalEndpoint* const waiter = LocalEndpoint::current();
        if (waiter == nullptr) {
            callBackOnWorker(Ptr(&promise), [suspension](const Promise& settled) {
                if (!settled.hasLostAwaiter) {
                    suspension.coroutine.resume();
                }
            });
            return true;
        }
        if (const char* const risk = suspension.holdsMailbox() ? deadlockRisk(promise) : nullptr) {
            promise.giveUp({Errc::WouldDeadlock, risk});
            return false;
        }
        if (!admitWait(*waiter, promise)) {
            return false;
        }
        waiter->addCallback(*new Resumption(*waiter, promise, suspension));
        return true;
    }

    bool admitWait(Actor& actor, Promise& promise) noexcept override {
        const bool isEnding = static_cast<Cell&>(actor).isObjectOver();
        if (isEnding) [[unlikely]] {
            promise.giveUp(actor.dispatcher().isStopping() ? Cause::envStopped()
                                                           : Cause::waiterStopped());
        }
        return !isEnding;
    }

    void awaitForeign(Promise& release, const Suspension& suspension) noexcept override {
        static_cast<LocalEndpoint&>(release.target()).foreignWaits().add(release, suspension);
    }

    Ptr<Promise> delayUntil(Target& owner, TimePoint deadline) override {
        auto promise = make<Promise>(owner, Purpose::Delay);
        if (!promise->failIfInherited()) {
            promise->prepareToArm("");
            alarms.armAt(*promise, deadline);
        }
        return promise;
    }

    void runOnWorker(Job& job) noexcept override {
        isInherited() ? job.run(YieldFlag()) : driver->schedule(job, When::LaterHere);
    }

    void reportUncaught(const std::exception_ptr& error) noexcept override {
        reporter.uncaught(error, {"a then() callback threw: ", textOf(error)});
    }

    void recordOutcome(Promise& promise) noexcept override {
        alarms.disarm(promise);
        if (const auto& error = promise.error(); error && promise.isAsk()) {
            ++failedAsks;
            timedOutAsks += error->code() == Errc::Timeout ? 1 : 0;
        }
    }

    void expire(Promise& promise, bool isCancelled) noexcept override {
        if (isCancelled) {
            promise.giveUp(Cause::envStopped());
        } else if (promise.purpose() == Purpose::Delay) {
            promise.succeed();
        } else {
            promise.giveUp({Errc::Timeout, join({"no reply within ", promise.delay(), " (",
                                                 promise.setting(), ")"})});
        }
    }

    [[gnu::cold]] void fail(Promise& promise, const Cause& cause) noexcept override {
        if (promise.isSettled()) {
            return;
        }
        if (isInherited()) {
            // What was under way at the fork goes on in the parent.
            promise.failInChild({Errc::EnvStopped, subjectOf(promise), Cause::inherited().text,
                                 promise.isAsk() && promise.isInherited()});
        } else {
            promise.failWith(
                {cause.code, subjectOf(promise), printable(cause.text), cause.mayHaveRun});
        }
    }

private:
    [[gnu::cold]] void noteOverfull(Target& target) override {
        if (!isInherited() && currentContext.source != noSource) {
            LocalEndpoint::current()->noteOverfull(*LocalEndpoint::resolve(target));
            currentContext.lastOverfull = &target;
        }
    }

    [[gnu::cold]] bool admitLateSend(Target& target, const MessageType& type) override {
        const bool isRefused = isRefusingCaller();
        if (isRefused) {
            deadLetter(target, type, isInherited() ? Cause::inherited() : Cause::envStopped());
        }
        return !isRefused;
    }

    // Shutdown refuses new work, except from the handlers that it is draining.
    bool isRefusingCaller() const noexcept {
        const Actor* const caller = currentContext.actor;
        return isStopping() &&
               (isInherited() || caller == nullptr || &caller->dispatcher() != this);
    }

    bool mayBlock() const noexcept { return currentContext.mayBlock && driver->mayBlock(); }

    // Why the caller must not wait for the promise, or null.
    static const char* deadlockRisk(const Promise& promise) {
        const Actor* const caller = currentContext.actor;
        Target& asked = promise.target();
        const bool mayBeForwarded = asked.isLocal() && !static_cast<Actor&>(asked).isOpen();
        return caller != nullptr && promise.isAsk() &&
                       (&asked == caller ||
                        (mayBeForwarded && LocalEndpoint::resolve(asked).get() == caller))
                   ? "an endpoint cannot wait for its own reply; use then()"
                   : nullptr;
    }
    const char* blockingRisk(const Promise& promise) const {
        return mayBlock()
                   ? deadlockRisk(promise)
                   : "a hook or the env's own event loop cannot block; use then() or asyncAsk()";
    }

    static std::string subjectOf(const Promise& promise) {
        const std::string uri = promise.target().identity().uri();
        if (promise.message != nullptr) {
            return join({"asking ", promise.message->name, " of ", uri, " failed"});
        }
        return join({promise.purpose() == Purpose::Stop ? "lost " : "waiting on ", uri});
    }
};

} // namespace missive::detail

// ---- missive/detail/env/termination.hpp
// Termination: the end of an env, which any number of threads may wait for.

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace missive::detail {

class Termination : public std::enable_shared_from_this<Termination> {
public:
    explicit Termination(Runtime& runtime) : anchor_(LocalEndpoint::named(runtime, {})) {}

    bool isOver() const noexcept { return isOver_ || anchor_->runtime().isInherited(); }

    void announce() {
        std::unique_lock guard(mutex_);
        isOver_ = true;
        const PromiseSet waiters = std::exchange(waiters_, {});
        guard.unlock();
        waiters.succeedAll();
    }

    // Returns once the env's threads are gone too.
    void await() {
        Runtime& runtime = anchor_->runtime();
        if (runtime.isInherited()) {
            return;
        }
        const auto end = make<Promise>(*anchor_, Purpose::Operation);
        if (std::unique_lock guard(mutex_); !isOver_) {
            waiters_.add(*end);
            guard.unlock();
            const Scoped outside(currentContext, Context{});
            runtime.driver->blockForEnd(*end);
        }
        const std::lock_guard guard(joinMutex_);
        runtime.driver->join();
    }

    // For an env that is destroyed on one of its own threads, which cannot join itself.
    void finishElsewhere() {
        if (anchor_->runtime().hasOwnThreads()) {
            retrying(
                [this] { std::thread([self = shared_from_this()] { self->await(); }).detach(); });
        }
    }

private:
    Ptr<LocalEndpoint> anchor_;
    std::atomic<bool> isOver_{false};
    std::mutex mutex_; // guards waiters_
    PromiseSet waiters_;
    std::mutex joinMutex_;
};

} // namespace missive::detail

// ---- missive/detail/net/verifier.hpp
// Verifier: every listening env has an `endpoint-verifier`, which says whether a name exists.

#include <stdexcept>
#include <string>
#include <string_view>

namespace missive::detail {

inline constexpr std::string_view verifierName = "endpoint-verifier";

struct Existence {
    bool exists = false;

    void writeBytes(ByteBuffer& out) const { store(out.extend(1), exists); }
    void readBytes(Bytes in) {
        if (in.size() != 1) {
            throw std::invalid_argument("it is not one byte long");
        }
        exists = in[0] != std::byte{0};
    }
};

struct CheckExistence {
    static constexpr auto wireName = "missive.CheckExistence";
    using Reply = Existence;
    std::string name;

    void writeBytes(ByteBuffer& out) const { out.append(name); }
    void readBytes(Bytes in) { name = asText(in); }
};

using VerifierApi = Protocol<CheckExistence>;

class Verifier : public RpcEndpoint<VerifierApi> {
public:
    explicit Verifier(Runtime& runtime) : runtime_(runtime) {}

    Existence receive(const CheckExistence& check) const {
        return {static_cast<bool>(runtime_.registry.findOpen(check.name))};
    }

    static void setUp(Runtime& runtime) {
        launch<Verifier>(
            runtime,
            {.name = std::string(verifierName), .decoders = &decodersFor<OwnBytes>(VerifierApi())},
            runtime);
    }

private:
    Runtime& runtime_;
};

} // namespace missive::detail

// ---- missive/detail/net/lookup.hpp
// Lookup: one search for an endpoint, from its first ask of the verifier to its last.
//
// Threads: whichever completes its current step. That step's promise owns it.

#include <algorithm>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

class Lookup : public std::enable_shared_from_this<Lookup> {
public:
    Lookup(Router& router, std::span<const EncoderRow> encoders, const LookupOptions& options,
           PendingLookup pending)
        : router_(&router), encoders_(encoders), result_(std::move(pending.result)),
          cancellation_(std::move(pending.cancellation)), found_(pending.found),
          wanted_(result_->target().identity()), keepTrying_(options.keepTrying),
          timeout_(options.timeout.value_or(router.runtime().config.lookupTimeout)),
          deadline_(saturatingAdd(now(), timeout_)) {}

    void attempt() {
        if (result_->target().isLocal()) {
            const Runtime& runtime = router_->runtime();
            runtime.isStopping()
                ? retryOrFail(Errc::EnvStopped, Cause::envStopped().text)
                : conclude(static_cast<bool>(runtime.registry.findOpen(wanted_.name)),
                           runtime.self);
            return;
        }
        const Ptr<Target> verifier = targetFor(*router_, {wanted_.owner, std::string(verifierName)},
                                               encodersFor<OwnBytes>(VerifierApi()));
        const Timeout timeLeft{deadline_ - now(), "lookupTimeout"};
        follow(startAsk(*verifier, 0, CheckExistence{wanted_.name}, &timeLeft), &Lookup::onAnswer);
    }

private:
    void follow(const Ptr<Promise>& step, void (Lookup::*next)(Promise&)) {
        cancellation_->track(step);
        step->whenSettled([self = shared_from_this(), next](Promise& settled) {
            if (!self->cancellation_->isCancelled() &&
                ranOutOfMemory([&] { (*self.*next)(settled); })) {
                self->fail(Errc::Overloaded, outOfMemory(Errc::Overloaded).what());
            }
        });
    }

    TimePoint now() const noexcept { return router_->runtime().driver->now(); }

    void onAnswer(Promise& ask) {
        const Result<Existence> answer = takeResult<Existence>(ask);
        if (answer) {
            conclude(answer->exists, ask.target().peer());
        } else if (answer.error().code() == Errc::Timeout) {
            timeOut();
        } else {
            retryOrFail(answer.error().code(), answer.error().cause());
        }
    }

    void conclude(bool exists, const Peer& owner) {
        if (exists) {
            wanted_.owner.id = owner.id;
            found_(*result_, targetFor(*router_, wanted_, encoders_));
        } else {
            retryOrFail(Errc::EndpointNotFound, "no endpoint has that name");
        }
    }

    void retryOrFail(Errc code, std::string cause) {
        const bool mayPass = code == Errc::EndpointNotFound || code == Errc::Unreachable ||
                             code == Errc::ConnectionLost ||
                             (code == Errc::EnvStopped && !router_->runtime().isStopping());
        if (!keepTrying_ || !mayPass) {
            fail(code, cause);
            return;
        }
        lastCause_ = std::move(cause);
        follow(result_->target().dispatcher().delayUntil(
                   result_->target(), std::min(deadline_, now() + backoff_.next())),
               &Lookup::onPauseEnded);
    }

    void onPauseEnded(Promise& pause) {
        if (pause.error()) {
            fail(Errc::EnvStopped, Cause::envStopped().text);
        } else {
            now() < deadline_ ? attempt() : timeOut();
        }
    }

    void timeOut() {
        fail(Errc::Timeout, join({"no success within ", timeout_, " (lookupTimeout)",
                                  lastCause_.empty() ? "" : "; last time, ", lastCause_}));
    }

    void fail(Errc code, std::string_view cause) {
        result_->failWith({code, join({"looking up ", wanted_.uri(), " failed"}), cause, false});
    }

    Ptr<Router> router_;
    std::span<const EncoderRow> encoders_;
    Ptr<Promise> result_;
    Ptr<Cancellation> cancellation_;
    PendingLookup::Found found_;
    Identity wanted_;
    bool keepTrying_;
    Duration timeout_;
    TimePoint deadline_;
    Backoff backoff_{std::chrono::milliseconds(4), std::chrono::milliseconds(250)};
    std::string lastCause_;
};

} // namespace missive::detail

// ---- missive/detail/env/env_engine.hpp
// EnvEngine: wires the layers of an env together.

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail {

// A template only so that its code is compiled where an env is made, and nowhere else.
template <class Unused = void>
class EnvEngine final : public Engine {
public:
    EnvEngine(RpcEnvConfig config, const Platform& platform, const Policies& policies)
        : runtime_(make<EnvDispatcher>(std::move(config), platform.driver, platform.envId)) {
        runtime_->nameKey = platform.nameKey;
        const auto dial = [transport = policies.transport](const IoExecutor& executor,
                                                           const RpcAddress& address) {
            return transport->dial(executor, address);
        };
        IoQueue::Io io{platform.executor, dial, platform.activate};
        std::unique_ptr<Listener> listener;
        if (const RpcEnvConfig& settings = runtime_->config; settings.port) {
            listener = bindPort(settings, [&](const RpcAddress& address) {
                return policies.transport->listen(platform.executor, address, settings);
            });
            runtime_->self.address = {settings.advertiseAddress, listener->port()};
        }
        network_ =
            make<Network>(*runtime_, policies.serializer, std::move(io), std::move(listener));
        termination_ = std::make_shared<Termination>(*runtime_);
        runtime_->driver->start([runtime = runtime_] { runtime->alarms.tick(); });
        // From here on nothing may throw: the env runs, and only close() would end it.
        runtime_->onShutdown([runtime = runtime_, network = network_, termination = termination_] {
            Shutdown::begin(*runtime, {[network](auto done) { network->flush(std::move(done)); },
                                       [network] { network->cut(); },
                                       [network] { network->releaseSenders(); },
                                       [termination] { termination->announce(); }});
        });
        if (runtime_->self.address) {
            retrying([this] { Verifier::setUp(*runtime_); });
        }
        if (!runtime_->config.deferAccept) {
            EnvEngine::startAccepting();
        }
    }

    static EnvEngine& of(Engine& engine) noexcept { return static_cast<EnvEngine&>(engine); }

    Runtime& runtime() const noexcept { return *runtime_; }
    Network& network() const noexcept { return *network_; }
    EnvServices& dispatcher() const noexcept override { return *runtime_; }

    RpcAddress address() const override {
        if (!runtime_->self.address) {
            throw RpcError(Errc::InvalidAddress,
                           join({"\"", printable(runtime_->config.name),
                                 "\" is in client mode and has no address; give it a port"}));
        }
        return *runtime_->self.address;
    }

    Peer peer() const override { return runtime_->self; }
    const RpcEnvConfig& config() const noexcept override { return runtime_->config; }
    bool hasWorkers() const noexcept override { return runtime_->driver->hasThreads(); }

    void startAccepting() override {
        if (runtime_->self.address && !runtime_->isInherited()) {
            network_->startAccepting();
        }
    }

    void checkName(std::string_view name) const override {
        checkEndpointName(name);
        if (name.starts_with(unnamedPrefix)) {
            throw RpcError(Errc::NameTaken,
                           join({"names that begin with ", unnamedPrefix, " are reserved"}));
        }
    }

    Ptr<Target> targetAt(RpcEndpointAddress where,
                         std::span<const EncoderRow> encoders) const override {
        if (!where.address) {
            throw RpcError(Errc::InvalidAddress,
                           join({where.toUrl(), " cannot be looked up: its env is in client mode, "
                                                "and is reached only through refs that it sends"}));
        }
        where.address->host = normalizeHost(where.address->host);
        return targetFor(*network_, {{0, std::move(where.address)}, std::move(where.name)},
                         encoders);
    }

    void lookUp(PendingLookup pending, std::span<const EncoderRow> encoders,
                const LookupOptions& options) override {
        std::make_shared<Lookup>(*network_, encoders, options, std::move(pending))->attempt();
    }

    bool isTerminated() const noexcept override { return termination_->isOver(); }

    void awaitTermination() const override {
        if (!isTerminated() && isNeededHere()) {
            throw RpcError(Errc::WouldDeadlock,
                           "a handler, callback or hook cannot wait for the end of its own env");
        }
        termination_->await();
    }

    void close() noexcept override {
        runtime_->shutdown();
        if (!runtime_->isInherited() && isNeededHere()) {
            termination_->finishElsewhere();
        } else {
            termination_->await();
        }
        runtime_->reporter.dropHooks();
    }

private:
    bool isNeededHere() const noexcept {
        const Actor* const caller = currentContext.actor;
        return runtime_->driver->needsThisThread() || !currentContext.mayBlock ||
               (caller != nullptr && &caller->dispatcher() == runtime_.get());
    }

    Ptr<Runtime> runtime_;
    Ptr<Network> network_;
    std::shared_ptr<Termination> termination_;
};

template <class Unused>
std::unique_ptr<Engine> startEngine(RpcEnvConfig config, const MakePlatform& makePlatform,
                                    const Policies& policies) {
    config = checked(std::move(config));
    const Platform platform = makePlatform(config);
    return std::make_unique<EnvEngine<Unused>>(std::move(config), platform, policies);
}

template <class Unused>
Metrics metricsOf(Engine& engine) {
    return survey(EnvEngine<Unused>::of(engine).runtime(), EnvEngine<Unused>::of(engine).network());
}

} // namespace missive::detail

// ---- missive/detail/pool/poll_token.hpp
// Poller: the I/O that idle workers wait in. PollToken: the right to use it, which one thread has
// at a time.
//
// Threads: any. Ownership: the token shares the poller with the env's platform.

#include <atomic>
#include <memory>
#include <utility>

namespace missive::detail {

class Poller {
public:
    Poller() = default;
    Poller(const Poller&) = delete;
    Poller& operator=(const Poller&) = delete;
    virtual ~Poller() = default;

    // Deals with one event, if there is one. Returns whether there was.
    virtual bool poll() noexcept = 0;

    // Sleeps until there is an event, and deals with it.
    virtual void wait() noexcept = 0;

    // Any thread: ends the current or the next wait().
    virtual void interrupt() noexcept = 0;
};

class alignas(64) PollToken {
public:
    // What a thread that has other work deals with at one go.
    static constexpr unsigned eventsPerBatch = 64;

    // Once. Until then the token cannot be taken.
    void attach(std::shared_ptr<Poller> poller) noexcept {
        owned_ = std::move(poller);
        poller_.store(owned_.get(), std::memory_order_release); // pairs with poller()
    }
    Poller* poller() const noexcept { return poller_.load(std::memory_order_acquire); }
    bool isAttached() const noexcept { return poller() != nullptr; }

    bool isFree() const noexcept {
        return isAttached() && !isTaken_.load(std::memory_order_relaxed);
    }

    // Acquire and release make each holder see what the last one did.
    bool tryTake() noexcept {
        return isFree() && !isTaken_.exchange(true, std::memory_order_acquire);
    }
    void release() noexcept {
        wasUsed_ = true;
        isTaken_.store(false, std::memory_order_release);
    }

    // Deals with some events if the token is free. Returns whether there were any.
    bool poll(unsigned atMost) noexcept {
        if (!tryTake()) {
            return false;
        }
        unsigned events = 0;
        while (events < atMost && poller()->poll()) {
            ++events;
        }
        release();
        return events > 0;
    }

    // Whether anybody has polled since the last forgetUse().
    bool wasUsed() const noexcept { return wasUsed_; }
    void forgetUse() noexcept { wasUsed_ = false; }

private:
    std::atomic<Poller*> poller_{nullptr};
    std::atomic<bool> isTaken_{false};
    Relaxed<bool> wasUsed_;
    std::shared_ptr<Poller> owned_;
};

} // namespace missive::detail

// ---- missive/detail/pool/spinner.hpp
// Spinner: waits a moment without sleeping, but only while that has been paying.
//
// Waking a sleeping core costs about 18 us, several times a round trip over loopback. Spinning
// saves that when the next event is near and a core is free, and is pure waste otherwise. Without
// it a remote ask takes four times as long; always spinning doubles the CPU time of light traffic.
//
// Threads: one.

#include <algorithm>
#include <chrono>
#include <thread>

namespace missive::detail {

class Spinner {
public:
    bool pays() const noexcept { return pays_; }

    // Calls `found` until it returns true or the moment is over.
    template <class Found>
    bool spin(const Found& found) {
        TimePoint start;
        TimePoint lastYield;
        for (unsigned round = 1;; ++round) {
            if (found()) {
                return true;
            }
            relaxCore();
            if (round % 8 != 0) {
                continue;
            }
            const TimePoint time = now();
            if (round == 8) {
                start = lastYield = time;
            } else if (time - start > limit) {
                return pays_ = false;
            } else if (time - lastYield > yieldInterval) {
                // The thread that we wait for may be queued behind us on this very core. Eight
                // processes on two cores make four times as many asks for this.
                std::this_thread::yield();
                lastYield = now();
                if (isCrowded(lastYield - time)) {
                    backOff(lastYield);
                    return pays_ = false;
                }
            }
        }
    }

    // Runs `sleep`, and learns from how long it took whether spinning would have done.
    template <class Sleep>
    void sleep(const Sleep& sleep) {
        const TimePoint start = now();
        sleep();
        const TimePoint end = now();
        lastSleep_ = end - start;
        pays_ = lastSleep_ < 2 * limit && end >= crowdedUntil_;
    }

    // There is reason to think that the next wait will be short. Without this a worker that the
    // watchdog has woken goes back to sleep, and rounds of two 5 us jobs lose a fifth of their
    // speed.
    void expectMore() noexcept { pays_ = pays_ || now() >= crowdedUntil_; }

    Duration lastSleep() const noexcept { return lastSleep_; }

    static void pause(Duration length) noexcept {
        for (const TimePoint end = now() + length; now() < end;) {
            relaxCore();
        }
    }

private:
    static constexpr Duration limit = std::chrono::microseconds(60);
    static constexpr Duration yieldInterval = std::chrono::microseconds(3);
    static constexpr Duration idleYield = std::chrono::microseconds(3); // longer: someone else ran
    static constexpr Duration timeSlice = std::chrono::microseconds(500);
    static constexpr int mostCrowding = 8;

    static TimePoint now() noexcept { return std::chrono::steady_clock::now(); }

    // Whether others want this core. One may take a whole time slice: beside two busy processes,
    // spinning on halves the rate of asks. Or several may keep taking short turns: among eight
    // processes that ask, it costs a third.
    bool isCrowded(Duration yieldTime) noexcept {
        crowding_ = yieldTime > idleYield ? crowding_ + 2 : std::max(crowding_ - 1, 0);
        return yieldTime > timeSlice || crowding_ > mostCrowding;
    }

    // No spinning for a while, and for longer if the core was crowded only just now.
    void backOff(TimePoint time) noexcept {
        if (time - crowdedUntil_ > 4 * lastPause_ + 10 * timeSlice) {
            pauses_.reset();
        }
        lastPause_ = pauses_.next();
        crowdedUntil_ = time + lastPause_;
        crowding_ = 0;
    }

    bool pays_ = false;
    int crowding_ = 0;
    Duration lastSleep_{};
    Backoff pauses_{4 * timeSlice, std::chrono::milliseconds(250)};
    Duration lastPause_{};
    TimePoint crowdedUntil_;
};

} // namespace missive::detail

// ---- missive/detail/pool/promise_waiter.hpp
// PromiseWaiter: how a thread spends the time until a promise is settled. It spins first, if its
// recent waits were short.
//
// Threads: each has its own.

#include <thread>

namespace missive::detail {

class PromiseWaiter {
public:
    void sleep(Promise& promise, bool maySpin) {
        if (!maySpin || !spinner_.pays() || !spinner_.spin([&] { return promise.isSettled(); })) {
            const BlockingWait wait(promise);
            spinner_.sleep([&] { wait.wait(); });
        }
    }

    // Reads the network meanwhile. The poller is lent to this thread, so its holder soon lets go.
    void poll(Promise& promise, PollToken& token, bool maySpin) {
        for (SpinWait wait; !token.tryTake(); wait.pause()) {
            if (promise.isSettled()) {
                return;
            }
        }
        Poller& poller = *token.poller();
        const auto isAnswered = [&] {
            return promise.isSettled() || (poller.poll() && promise.isSettled());
        };
        if (!maySpin || !spinner_.pays() || !spinner_.spin(isAnswered)) {
            promise.whenSettled([&poller, waiter = std::this_thread::get_id()](Promise& /*done*/) {
                if (std::this_thread::get_id() != waiter) {
                    poller.interrupt();
                }
            });
            spinner_.sleep([&] {
                while (!promise.isSettled() && !promise.failIfInherited()) {
                    poller.wait();
                }
            });
        }
        token.release();
    }

private:
    Spinner spinner_;
};

} // namespace missive::detail

// ---- missive/detail/pool/poller_loan.hpp
// PollerLoan: decides when a thread that waits for a remote reply reads the network itself, which
// saves a hop between threads and so halves the time of a remote askSync().
//
// While the poller is lent no worker reads the network, not even between the borrower's calls, and
// after its last call the watchdog takes up to a round to notice. So it is lent only to a lone
// waiter, after many calls in quick succession.
//
// Threads: any may call isLent(). The rest is for one at a time. The caller supplies the time.

#include <chrono>
#include <cstddef>

namespace missive::detail {

class PollerLoan {
public:
    static constexpr unsigned callsBeforeLending = 16;
    static constexpr Duration longestGap = std::chrono::microseconds(75);

    bool isLent() const noexcept { return isLent_; }
    bool isBorrowerWaiting() const noexcept { return isBorrowerWaiting_; }
    bool isAnyWaiting() const noexcept { return waiters_ > 0; }

    // Returns whether this waiter borrows the poller.
    bool beginWait(TimePoint now) noexcept {
        const bool isAlone = ++waiters_ == 1;
        quickCalls_ = isAlone && now - lastWaitEnded_ < longestGap ? quickCalls_ + 1 : 0;
        const bool borrows = isAlone && (isLent_ || quickCalls_ >= callsBeforeLending);
        if (borrows) {
            isLent_ = isBorrowerWaiting_ = true;
        }
        return borrows;
    }

    // A worker does not keep the loan between calls, since it polls as a worker anyway.
    void endWait(TimePoint now, bool hasBorrowed, bool isWorker) noexcept {
        --waiters_;
        lastWaitEnded_ = now;
        if (hasBorrowed) {
            isBorrowerWaiting_ = false;
            isLent_ = waiters_ == 0 && !isWorker;
        }
    }

    void recallIfUnused(TimePoint now) noexcept {
        if (isLent_ && !isBorrowerWaiting_ && now - lastWaitEnded_ > longestGap) {
            isLent_ = false;
        }
    }

private:
    Relaxed<bool> isLent_;
    bool isBorrowerWaiting_ = false;
    unsigned quickCalls_ = 0;
    std::size_t waiters_ = 0;
    TimePoint lastWaitEnded_;
};

} // namespace missive::detail

// ---- missive/detail/pool/run_queue.hpp
// RunQueue: jobs that wait for a worker, oldest first. JobList is the same without the lock, for
// jobs on their way from one queue to another.
//
// Threads: any. Ownership: none, since a job keeps itself alive until it has run.

#include <concepts>
#include <cstddef>
#include <utility>

namespace missive::detail {

class JobList {
public:
    std::size_t size() const noexcept { return size_; }
    bool hasOnlyIo() const noexcept { return ioJobs_ == size_; }

    void push(Job& job) noexcept {
        jobs_.push(job);
        ++size_;
        ioJobs_ += job.isIo() ? 1 : 0;
    }

    // `others` must not be used again.
    void append(const JobList& others) noexcept {
        jobs_.append(others.jobs_);
        size_ += others.size_;
        ioJobs_ += others.ioJobs_;
    }

    Job* pop() noexcept {
        Job* const job = jobs_.pop();
        if (job != nullptr) {
            --size_;
            ioJobs_ -= ioJobs_ > 0 && job->isIo() ? 1 : 0;
        }
        return job;
    }

    // Removes the jobs that match. Both lists keep their order.
    template <std::predicate<const Job&> Matches>
    JobList extract(const Matches& matches) noexcept {
        JobList all = std::exchange(*this, {});
        JobList found;
        while (Job* const job = all.pop()) {
            (matches(*job) ? found : *this).push(*job);
        }
        return found;
    }

    JobList extractIo() noexcept {
        return ioJobs_ > 0 ? extract([](const Job& job) { return job.isIo(); }) : JobList();
    }

private:
    JobQueue jobs_;
    std::size_t size_ = 0;
    std::size_t ioJobs_ = 0; // spares extractIo() a walk through a long list that has none
};

class RunQueue {
public:
    // Calls `change` on the list under the lock, and returns its result.
    template <std::invocable<JobList&> Change>
    auto edit(const Change& change) noexcept {
        const Locked guard(lock_);
        const auto result = change(jobs_);
        size_ = jobs_.size();
        return result;
    }

    [[gnu::noinline]] void append(const JobList& others) noexcept {
        const Locked guard(lock_);
        jobs_.append(others);
        size_ = jobs_.size();
    }
    [[gnu::noinline]] void push(Job& job) noexcept {
        const Locked guard(lock_);
        jobs_.push(job);
        size_ = jobs_.size();
    }

    Job* pop() noexcept {
        return size_ == 0 ? nullptr : edit([](JobList& jobs) { return jobs.pop(); });
    }
    JobList takeAll() noexcept {
        return size_ == 0 ? JobList() : edit([](JobList& jobs) { return std::exchange(jobs, {}); });
    }
    JobList takeIo() noexcept {
        return edit([](JobList& jobs) { return jobs.extractIo(); });
    }

    // The older half, rounded up. The limit keeps the owner from waiting long for the lock.
    JobList takeHalf() noexcept {
        constexpr std::size_t limit = 1024;
        return size_ == 0 ? JobList() : edit([](JobList& jobs) {
            JobList half;
            while (half.size() < jobs.size() && half.size() < limit) {
                half.push(*jobs.pop());
            }
            return half;
        });
    }

    // A hint: another thread's latest change may not show yet.
    std::size_t size() const noexcept { return size_; }

    // Exact: a push either comes before this, or sees what the caller did before it.
    bool isEmpty() const noexcept {
        const Locked guard(lock_);
        return size_ == 0;
    }

private:
    mutable SpinLock lock_; // guards jobs_, and the writing of size_
    Relaxed<std::size_t> size_;
    JobList jobs_;
};

} // namespace missive::detail

// ---- missive/detail/pool/wait_limits.hpp
// WaitLimits: bounds the workers that wait in get() or askSync(), without freezing the env.
//
// They are counted apart from `maxThreads`, so there is always a thread for what they wait for. But
// any job that starts may be one more waiter, so there are three limits:
//
// - At `maxThreads` waiters, the backlog of the shared queue is held back.
// - If another `maxThreads` begin to wait meanwhile, so is what arrives from the network.
// - At 16 times `maxThreads`, a further wait fails at once.
//
// The pool cannot see every dependency: a waiter's answer may hang on a job that is held back. So
// when jobs have been held for long, they are let through until some wait ends.
//
// Threads: any may ask what is held back. The rest is for one thread at a time.

#include <cstddef>
#include <cstdint>

namespace missive::detail {

class WaitLimits {
public:
    static constexpr std::uint32_t roundsOfPatience = 160; // about a tenth of a second

    explicit WaitLimits(std::size_t maxThreads) noexcept : maxThreads_(maxThreads) {}

    bool holdsBacklog() const noexcept { return holdsBacklog_; }
    bool holdsNetwork() const noexcept { return holdsNetwork_; }

    bool tryBeginWait() noexcept {
        if (waitersReachMaxThreadsTimes(16)) {
            return false;
        }
        ++waiting_;
        publish();
        return true;
    }

    void endWait() noexcept {
        --waiting_;
        // The backlog gets at least one whole round, or one busy waiter could starve it.
        if (!waitersReachMaxThreadsTimes(1) || roundsHeld_ > roundsOfPatience) {
            roundsHeld_ = 0;
        }
        publish();
    }

    // Once in each of the watchdog's rounds.
    void countRound() noexcept {
        if (waitersReachMaxThreadsTimes(1) && roundsHeld_ <= roundsOfPatience) {
            ++roundsHeld_;
            publish();
        }
    }

private:
    bool waitersReachMaxThreadsTimes(std::size_t multiple) const noexcept {
        return waiting_ / multiple >= maxThreads_;
    }

    void publish() noexcept {
        if (!holdsBacklog_) {
            waitingBeforeHold_ = waiting_;
        }
        holdsBacklog_ = waitersReachMaxThreadsTimes(1) && roundsHeld_ < roundsOfPatience;
        holdsNetwork_ = holdsBacklog_ && waiting_ >= waitingBeforeHold_ + maxThreads_;
    }

    const std::size_t maxThreads_;
    std::size_t waiting_ = 0;
    std::size_t waitingBeforeHold_ = 0;
    std::uint32_t roundsHeld_ = 0;
    Relaxed<bool> holdsBacklog_;
    Relaxed<bool> holdsNetwork_;
};

} // namespace missive::detail

// ---- missive/detail/pool/shared_queue.hpp
// SharedQueue: the jobs that belong to no worker. They come from other threads, or from a worker
// that cannot run them now.
//
// It has two lanes. The priority lane is for I/O jobs and for jobs that a waiting handler depends
// on. The rest is the backlog, which WaitLimits may hold back. The lanes take turns.
//
// Threads: any.

#include <atomic>
#include <concepts>

namespace missive::detail {

class alignas(64) SharedQueue {
public:
    explicit SharedQueue(const WaitLimits& limits) noexcept : limits_(limits) {}

    void push(Job& job) noexcept { (job.isIo() ? priority_ : backlog_).push(job); }
    void pushAwaited(Job& job) noexcept { priority_.push(job); }
    void append(JobList jobs) noexcept {
        priority_.append(jobs.extractIo());
        backlog_.append(jobs);
    }

    Job* pop() noexcept {
        if (priority_.size() > 0 && !(isBacklogsTurn_ && hasOpenBacklog())) {
            isBacklogsTurn_ = true;
            if (Job* const job = priority_.pop()) {
                return job;
            }
        }
        if (!hasOpenBacklog()) {
            return nullptr;
        }
        isBacklogsTurn_ = false;
        return backlog_.pop();
    }

    // All that may run now.
    JobList takeAll() noexcept {
        JobList jobs = priority_.takeAll();
        if (hasOpenBacklog()) {
            jobs.append(backlog_.takeAll());
        }
        return jobs;
    }
    JobList takeIo() noexcept { return priority_.takeIo(); }

    // Moves the jobs that match from the backlog to the priority lane.
    template <std::predicate<const Job&> IsAwaited>
    void promote(const IsAwaited& isAwaited) noexcept {
        priority_.append(backlog_.edit([&](JobList& jobs) { return jobs.extract(isAwaited); }));
    }

    // One worker at a time may spin on the queue, and senders then wake nobody. A job that it
    // misses as it stops is seen by hasWork() if it goes to sleep, or else by the watchdog.
    bool tryBeginSpinning() noexcept { return !hasSpinner_.exchange(true); }
    void endSpinning() noexcept { hasSpinner_ = false; }
    bool hasSpinner() const noexcept { return hasSpinner_; }

    // Hints, like RunQueue::size(). Only seemsEmpty() counts jobs that are held back.
    bool seemsToHaveWork() const noexcept { return priority_.size() > 0 || hasOpenBacklog(); }
    bool seemsEmpty() const noexcept { return priority_.size() + backlog_.size() == 0; }

    // Exact, like RunQueue::isEmpty().
    bool hasWork() const noexcept {
        return !priority_.isEmpty() || (!backlog_.isEmpty() && !limits_.holdsBacklog());
    }

private:
    bool hasOpenBacklog() const noexcept { return backlog_.size() > 0 && !limits_.holdsBacklog(); }

    RunQueue backlog_;
    std::atomic<bool> hasSpinner_{false}; // on the cache line that a sender has just written
    Relaxed<bool> isBacklogsTurn_;
    const WaitLimits& limits_;
    RunQueue priority_;
};

} // namespace missive::detail

// ---- missive/detail/base/alarm_clock.hpp
// AlarmClock: one thread sleeps until a time that others may move. On Linux moving it does not
// wake the sleeper, which is what makes a watchdog cheap under light traffic.

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <system_error>

#if defined(__linux__)
#include <sys/timerfd.h>
#include <unistd.h>
#endif

namespace missive::detail {

#if defined(__linux__)

class AlarmClock {
public:
    AlarmClock() : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) {
        if (timer_ < 0) {
            throw std::system_error(errno, std::generic_category(), "cannot create a timer");
        }
    }
    AlarmClock(const AlarmClock&) = delete;
    AlarmClock& operator=(const AlarmClock&) = delete;
    ~AlarmClock() { ::close(timer_); }

    void set(TimePoint time) const noexcept {
        // A time of zero would switch the timer off.
        const std::int64_t nanoseconds = std::max<std::int64_t>(time.time_since_epoch().count(), 1);
        itimerspec setting{};
        setting.it_value.tv_sec = nanoseconds / std::nano::den;
        setting.it_value.tv_nsec = nanoseconds % std::nano::den;
        timerfd_settime(timer_, TFD_TIMER_ABSTIME, &setting, nullptr);
    }

    // May return early.
    void sleep() const noexcept {
        std::uint64_t expiries = 0;
        [[maybe_unused]] const auto size = ::read(timer_, &expiries, sizeof expiries);
    }

private:
    int timer_;
};

#else

class AlarmClock {
public:
    void set(TimePoint time) noexcept {
        const std::lock_guard guard(mutex_);
        time_ = time;
        moved_.notify_one();
    }

    void sleep() noexcept {
        std::unique_lock guard(mutex_);
        const TimePoint latest = std::chrono::steady_clock::now() + std::chrono::hours(1);
        moved_.wait_until(guard, std::min(time_, latest));
    }

private:
    std::mutex mutex_;
    std::condition_variable moved_;
    TimePoint time_ = TimePoint::max();
};

#endif

} // namespace missive::detail

// ---- missive/detail/base/call_queue.hpp
// CallQueue: lets any thread have a function called on one serving thread, and wait for it.

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>

namespace missive::detail {

class CallQueue {
public:
    // `wake` must lead to a serve(). After close(), the caller runs the function itself. Either
    // way it gets what the function throws.
    void call(const std::function<void()>& function, const std::function<void()>& wake) {
        std::unique_lock guard(mutex_);
        if (isClosed_) {
            guard.unlock();
            function();
            return;
        }
        Call call{&function, waiting_};
        waiting_ = &call;
        guard.unlock();
        wake();
        guard.lock();
        served_.wait(guard, [&] { return call.isDone; });
        if (call.error) {
            std::rethrow_exception(call.error);
        }
    }

    void serve() noexcept {
        const std::lock_guard guard(mutex_);
        serveLocked();
    }

    void close() noexcept {
        const std::lock_guard guard(mutex_);
        isClosed_ = true;
        serveLocked();
    }

private:
    struct Call {
        const std::function<void()>* function;
        Call* next;
        std::exception_ptr error{};
        bool isDone = false;
    };

    void serveLocked() noexcept {
        for (Call* call = std::exchange(waiting_, nullptr); call != nullptr; call = call->next) {
            try {
                (*call->function)();
            } catch (...) {
                call->error = std::current_exception();
            }
            call->isDone = true;
        }
        served_.notify_all();
    }

    std::mutex mutex_; // guards the rest
    std::condition_variable served_;
    Call* waiting_ = nullptr; // on their callers' stacks, which they leave only with the lock
    bool isClosed_ = false;
};

} // namespace missive::detail

// ---- missive/detail/pool/watchdog_thread.hpp
// WatchdogThread: the thread that rings the env's alarms (a tick) and runs the Watchdog (a round),
// each at a time that any thread may set.
//
// It also starts the env's other threads. Through it they inherit the state of the thread that
// made the env. They could not set that themselves: raising a priority takes privileges.
//
// Threads: any. It holds no lock while it calls out. Ownership: `tick` keeps the env alive.

#include <algorithm>
#include <chrono>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace missive::detail {

class WatchdogThread {
public:
    static constexpr TimePoint never = TimePoint::max();
    static constexpr TimePoint atOnce{};

    explicit WatchdogThread(ThreadGroup& threads) : threads_(threads) {}

    void start(const std::string& name, std::function<void()> tick, std::function<void()> round) {
        const std::lock_guard guard(mutex_);
        threads_.start(name, [this] { run(); });
        // Last, since the env must go if the thread cannot start.
        tick_ = std::move(tick);
        round_ = std::move(round);
    }

    // The earliest time counts.
    void tickAt(TimePoint time) noexcept {
        const std::lock_guard guard(mutex_);
        nextTick_ = std::min(nextTick_, time);
        setClock();
    }

    // The latest call counts.
    void roundAt(TimePoint time) noexcept {
        const std::lock_guard guard(mutex_);
        nextRound_ = time;
        setClock();
    }

    bool isThisThread() const noexcept { return std::this_thread::get_id() == id_; }

    // Throws std::system_error.
    void startThread(const std::string& name, const std::function<void()>& body) {
        const auto start = [&] { threads_.start(name, body); };
        isThisThread() ? start() : threadStarts_.call(start, [this] { tickAt(atOnce); });
    }

    void stop() noexcept {
        const std::lock_guard guard(mutex_);
        isStopping_ = true;
        setClock();
    }

    // Once the thread has been joined.
    void releaseEnv() noexcept { tick_ = nullptr; }

private:
    void run() {
        id_ = std::this_thread::get_id();
        std::unique_lock guard(mutex_);
        while (!isStopping_ && !origin_.isInherited()) {
            setClock();
            guard.unlock();
            clock_.sleep();
            guard.lock();
            clockSetFor_ = never;
            const TimePoint now = std::chrono::steady_clock::now();
            if (now >= nextTick_) {
                nextTick_ = never;
                guard.unlock();
                threadStarts_.serve();
                tick_();
                guard.lock();
            }
            if (now >= nextRound_ && !origin_.isInherited()) {
                nextRound_ = never;
                guard.unlock();
                round_();
                guard.lock();
            }
        }
        guard.unlock();
        threadStarts_.close();
    }

    void setClock() noexcept {
        const TimePoint time = isStopping_ ? atOnce : std::min(nextTick_, nextRound_);
        // A child process shares the clock with its parent.
        if (std::exchange(clockSetFor_, time) != time && !origin_.isInherited()) {
            clock_.set(time);
        }
    }

    ThreadGroup& threads_;
    const ProcessStamp origin_{};
    Relaxed<std::thread::id> id_; // only the thread that wrote it can find it equal to its own
    AlarmClock clock_;
    CallQueue threadStarts_;
    std::function<void()> tick_;
    std::function<void()> round_;

    std::mutex mutex_; // guards the rest
    bool isStopping_ = false;
    TimePoint nextTick_ = never;
    TimePoint nextRound_ = never;
    TimePoint clockSetFor_ = never;
};

} // namespace missive::detail

// ---- missive/detail/base/thread_probe.hpp
// ThreadProbe: tells whether another thread is blocked, or is computing or waiting for a core.
//
// Threads: attach() is for the thread to be probed, and isBlocked() for one other.

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <utility>

#if defined(__linux__)
#include <pthread.h>
#include <unistd.h>
#endif

namespace missive::detail {

#if defined(__linux__)

class ThreadProbe {
public:
    void attach() noexcept {
        clockid_t clock{};
        pthread_getcpuclockid(pthread_self(), &clock);
        cpuClock_ = clock;
        threadId_ = gettid();
    }
    void detach() noexcept { threadId_ = 0; }

    // `rounds` says for how long the thread has been in one job, in steps of about 600 us.
    bool isBlocked(std::uint32_t rounds) {
        const int threadId = threadId_;
        if (threadId == 0) {
            return false;
        }
        if (rounds <= std::exchange(lastRound_, rounds)) {
            sample_.reset();
            seemsBlocked_ = false;
        }
        // Only a thread that is on a core right now gains CPU time between two readings.
        if (const auto before = cpuTime(); cpuTime() > before) {
            sample_.reset();
            return seemsBlocked_ = false;
        }
        const std::string stat =
            readKernelFile("/proc/self/task/" + std::to_string(threadId) + "/stat").value_or("");
        const std::size_t nameEnd = stat.rfind(") ");
        return nameEnd != std::string::npos ? stat[nameEnd + 2] != 'R' : usesNoCpu(rounds);
    }

private:
    struct Sample {
        std::uint32_t round;
        std::chrono::nanoseconds cpuTime;
    };

    std::chrono::nanoseconds cpuTime() const noexcept {
        timespec time{};
        clock_gettime(cpuClock_, &time);
        return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    }

    // For when /proc is missing, or no descriptor is left to read it. A thread that waits for a
    // core uses no CPU time either, so this looks at a span of many time slices.
    bool usesNoCpu(std::uint32_t rounds) {
        constexpr std::uint32_t shortestSpan = 80;
        constexpr std::chrono::microseconds leastPerRound{20}; // a handler that polls uses less
        const Sample latest{rounds, cpuTime()};
        if (!sample_) {
            sample_ = latest;
        } else if (const std::uint32_t span = rounds - sample_->round; span >= shortestSpan) {
            seemsBlocked_ = latest.cpuTime - sample_->cpuTime < span * leastPerRound;
            sample_ = latest;
        }
        return seemsBlocked_;
    }

    std::atomic<int> threadId_{0};
    std::atomic<clockid_t> cpuClock_{};
    std::uint32_t lastRound_ = 0;
    std::optional<Sample> sample_;
    bool seemsBlocked_ = false;
};

#else

// Here a long computation counts as blocking.
class ThreadProbe {
public:
    void attach() noexcept { isAttached_ = true; }
    void detach() noexcept { isAttached_ = false; }
    bool isBlocked(std::uint32_t /*rounds*/) const noexcept { return isAttached_; }

private:
    std::atomic<bool> isAttached_{false};
};

#endif

} // namespace missive::detail

// ---- missive/detail/pool/job_timer.hpp
// JobTimer: how long a worker's recent jobs have taken, and so whether work should leave it.
//
// This is the pool's rule for placing work. A job stays on the worker that woke it, where its
// message is in the cache, unless it would wait there for longer than moving it takes. Reading the
// clock costs as much as a short handler, so the worker times whole runs of jobs, and only a
// sample of those while jobs are short.
//
// Threads: the worker's own. The caller supplies the clock.

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace missive::detail {

class JobTimer {
public:
    // What it costs to move a job to a worker that is awake, and to one that must be woken. For
    // jobs in between, the watchdog wakes a worker, which then stays awake by spinning.
    static constexpr Duration stealCost = std::chrono::nanoseconds(1500);
    static constexpr Duration wakeCost = std::chrono::microseconds(80);

    bool isRunning() const noexcept { return isRunning_; }

    // `jobCount` is the number of jobs that the worker has started so far. It may wrap.
    template <std::invocable Clock>
    void start(const Clock& now, std::uint32_t jobCount) noexcept {
        isRunning_ = true;
        isTimed_ = isWorthStealing() || ++shortRuns_ % sampleInterval == 0;
        if (isTimed_) {
            startTime_ = now();
            startCount_ = jobCount;
        }
    }

    template <std::invocable Clock>
    void stop(const Clock& now, std::uint32_t jobCount) noexcept {
        isRunning_ = false;
        if (std::exchange(isTimed_, false)) {
            const std::int64_t jobs = jobCount - startCount_;
            mean_ = (mean_ * pastWeight + (now() - startTime_)) / (pastWeight + jobs);
        }
    }

    bool isWorthStealing() const noexcept { return mean_ >= stealCost; }

    // Whether to wake a worker for the last of `waiting` jobs. Left to the watchdog, two jobs of
    // 400 us followed by a barrier gain 1.26 times from a second worker, instead of 1.97.
    bool isWorthWaking(std::ptrdiff_t waiting) const noexcept {
        return isWorthStealing() && mean_ * waiting >= wakeCost;
    }

private:
    static constexpr std::int64_t pastWeight = 8; // the mean so far counts as this many jobs
    static constexpr std::uint32_t sampleInterval =
        7; // odd, so that runs that alternate both count

    Duration mean_ = wakeCost; // until jobs prove short, they are shared
    TimePoint startTime_;
    std::uint32_t startCount_ = 0;
    std::uint32_t shortRuns_ = 0;
    bool isRunning_ = false;
    bool isTimed_ = false;
};

} // namespace missive::detail

// ---- missive/detail/pool/worker.hpp
// Worker: the jobs of one of the pool's threads. It decides which runs next, and which another
// worker may steal. It starts no thread and reads no clock.
//
// The job woken last waits in the next-job slot, ahead of the queue. Without the slot, two
// endpoints play ping-pong at 0.79 of the speed.
//
// Long jobs (see JobTimer) may be stolen at any time. Short ones may be stolen once in each of the
// watchdog's rounds. If they are independent they keep the thief busy from then on: two ping-pong
// pairs run 1.85 times as fast. If they all talk to one broker they soon gather on one worker
// again, where they run 3.4 times as fast as when they are stolen freely.
//
// Threads: each group of functions says. Ownership: WorkerStates keeps a worker until the pool is
// destroyed, and gives a retired one to a new thread.

#include <atomic>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>

namespace missive::detail {

enum class WorkerState : std::uint8_t {
    Active,  // running jobs, or looking for them
    Blocked, // asleep in the user's code, as the watchdog has found
    Waiting, // for a promise, in get() or askSync(), as it has said itself
    Asleep,
    Polling, // asleep in the poller
    Retired,
};

class alignas(64) Worker {
public:
    static constexpr std::uint32_t jobsPerSlice = 256;

    // For the worker's own thread.

    // The common case of add(), in a few instructions. Returns whether it applies.
    bool tryAddQuickly(Job& job, When when) noexcept {
        if (when != When::Next || hasLongJobs_ || hasNext()) {
            return false;
        }
        next_.store(&job, std::memory_order_release); // see putNext()
        return true;
    }

    // Returns whether another worker should be woken to share the work.
    bool add(Job& job, When when) noexcept {
        if (Job* const queued = when == When::Next ? putNext(job) : &job) {
            queue_.push(*queued);
        }
        // A job that schedules itself is at the end of its turn, so nothing waits for that turn.
        return hasLongJobs_ && when != When::LaterHere && timer_.isRunning() &&
               timer_.isWorthWaking(length() - (&job == running_ ? 1 : 0));
    }

    Job* take() noexcept {
        Job* const job = takeNext();
        return job != nullptr ? job : queue_.pop();
    }
    JobList takeIo() noexcept { return queue_.takeIo(); }

    void run(Job& job) noexcept {
        running_ = &job;
        jobCount_ += 1;
        job.run(shouldYield_);
    }

    // Endpoints that keep waking each other would hold the next-job slot for ever. So they share a
    // time slice, which ends after so many jobs or at the watchdog's next round.
    bool isSliceOver() const noexcept { return shouldYield_ || jobCount_ % jobsPerSlice == 0; }
    bool isAskedToYield() const noexcept { return shouldYield_; }

    // `arrivals` and then the job in the slot go to the back of the queue. But after a stall, the
    // arrivals include this worker's own oldest jobs, which would never run if they went behind
    // the newer ones each time.
    void startSlice(JobList arrivals) noexcept {
        shouldYield_ = false;
        if (hasLostJobs_) {
            hasLostJobs_ = false;
            arrivals.append(queue_.takeAll());
        }
        if (arrivals.size() + queue_.size() > 0) {
            if (Job* const job = takeNext()) {
                arrivals.push(*job);
            }
            queue_.append(arrivals);
        }
    }

    const JobTimer& timer() const noexcept { return timer_; }
    void startTimer(const std::invocable auto& now) noexcept { timer_.start(now, jobCount_); }
    void stopTimer(const std::invocable auto& now) noexcept {
        timer_.stop(now, jobCount_);
        if (hasLongJobs_ != timer_.isWorthStealing()) {
            hasLongJobs_ = timer_.isWorthStealing();
        }
    }

    // Takes half of the victim's queue, and returns the first of those jobs. Failing that it takes
    // the victim's next job, but only if the victim is still in the same job after `pause`.
    template <std::invocable Pause>
    Job* stealFrom(Worker& victim, const Pause& pause) noexcept {
        if (victim.isOffering_) {
            victim.isOffering_ = false;
        } else if (!victim.hasLongJobs_) {
            return nullptr;
        }
        JobList half = victim.queue_.takeHalf();
        if (Job* const first = half.pop()) {
            queue_.append(half);
            return first;
        }
        if (!victim.hasLongJobs_ || !victim.hasNext()) {
            return nullptr;
        }
        const std::uint32_t before = victim.jobCount_;
        pause();
        return victim.jobCount_ == before ? victim.takeNext() : nullptr;
    }

    // For the watchdog.

    // Returns for how many rounds the worker has not answered this request.
    std::uint32_t askToYield() noexcept {
        stalledRounds_ = shouldYield_ ? stalledRounds_ + 1 : 0;
        if (stalledRounds_ == 0) {
            shouldYield_ = true;
        }
        return stalledRounds_;
    }

    // Takes the jobs of a worker that is stalled, in the order in which they have been waiting.
    JobList relieve() noexcept {
        hasLostJobs_ = true;
        JobList jobs = queue_.takeAll();
        if (Job* const job = takeNext()) {
            jobs.push(*job);
        }
        return jobs;
    }

    // Allows one steal, however short the jobs are. Returns whether there is anything to steal.
    // I/O jobs do not count: waking a worker for them slows pipelined remote asks by a third.
    bool offerWork() noexcept {
        const bool hasSurplus = (hasLongJobs_ && hasNext()) ||
                                !queue_.edit([](const JobList& jobs) { return jobs.hasOnlyIo(); });
        if (hasSurplus) {
            isOffering_ = true;
        }
        return hasSurplus;
    }

    // For any thread.

    Job* takeNext() noexcept {
        return hasNext() ? next_.exchange(nullptr, std::memory_order_acquire) : nullptr;
    }
    JobList takeAll() noexcept {
        JobList jobs;
        if (Job* const job = takeNext()) {
            jobs.push(*job);
        }
        jobs.append(queue_.takeAll());
        return jobs;
    }
    std::ptrdiff_t length() const noexcept {
        return static_cast<std::ptrdiff_t>(queue_.size()) + (hasNext() ? 1 : 0);
    }
    bool hasLongJobs() const noexcept { return hasLongJobs_; }
    WorkerState state() const noexcept { return state_; }
    Worker* older() const noexcept { return older_; }

    ThreadProbe probe;
    Spinner spinner;
    std::condition_variable woken; // with the mutex of IdleWorkers

private:
    friend class WorkerStates; // writes state_ and older_, and lowers shouldYield_ after a sleep

    bool hasNext() const noexcept { return next_.load(std::memory_order_relaxed) != nullptr; }

    // Returns the job that it displaces. Release pairs with takeNext(). Others only ever empty the
    // slot, so if it is seen empty a plain store will do.
    Job* putNext(Job& job) noexcept {
        if (!hasNext()) [[likely]] {
            next_.store(&job, std::memory_order_release);
            return nullptr;
        }
        return next_.exchange(&job, std::memory_order_acq_rel);
    }

    // Written for every job.
    alignas(64) std::atomic<Job*> next_{nullptr};
    RunQueue queue_;
    Relaxed<std::uint32_t> jobCount_;
    YieldFlag shouldYield_;
    alignas(64) const Job* running_ = nullptr; // only compared: it may be gone
    JobTimer timer_;

    // Rarely written, so that a thief's look at a worker with short jobs costs that worker nothing.
    alignas(64) Relaxed<bool> hasLongJobs_{true};
    Relaxed<bool> isOffering_;
    Relaxed<bool> hasLostJobs_;
    Relaxed<WorkerState> state_{WorkerState::Retired};
    Worker* older_ = nullptr;
    std::uint32_t stalledRounds_ = 0;
};

} // namespace missive::detail

// ---- missive/detail/pool/worker_states.hpp
// WorkerStates: which workers there are and what each is doing. It decides whom to wake, and when
// to start a thread. IdleWorkers carries that out.
//
// At most `threads` workers are active, except just after a blocked one has come back. Workers
// that are blocked or waiting do not count, so spares stand in for them. There are at most
// `maxThreads` in all, apart from those that wait: WaitLimits bounds these.
//
// Threads: the first group of functions is for any thread, the rest for one at a time.
// Ownership: it owns the workers.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace missive::detail {

class WorkerStates {
public:
    WorkerStates(std::size_t threads, std::size_t maxThreads) noexcept
        : threads_(threads), maxThreads_(maxThreads) {}

    // The head of a list that only grows. Acquire pairs with the release in activateNew().
    Worker* newest() const noexcept { return newest_.load(std::memory_order_acquire); }
    bool hasVacancy() const noexcept { return active_ < threads_; }
    bool hasTooManyActive() const noexcept { return active_ > threads_; }

    std::size_t vacancies() const noexcept { return hasVacancy() ? threads_ - active_ : 0; }
    bool isAnyActive() const noexcept { return active_ > 0; }
    bool isAnyInJob() const noexcept { return active_ + blocked_ > 0; }
    bool isAnyAlive() const noexcept { return alive_ > 0; }
    bool isAnyPolling() const noexcept { return polling_ != nullptr; }
    bool hasSpares() const noexcept { return alive_ > threads_; }

    void set(Worker& worker, WorkerState state) noexcept {
        using enum WorkerState;
        const WorkerState old = worker.state_;
        const auto change = [&](WorkerState counted) {
            return static_cast<std::size_t>(state == counted) -
                   static_cast<std::size_t>(old == counted);
        };
        active_ += change(Active);
        blocked_ += change(Blocked);
        waiting_ += change(Waiting);
        alive_ -= change(Retired);
        if (old == Asleep) {
            std::erase(sleepers_, &worker);
        }
        if (state == Asleep) {
            sleepers_.push_back(&worker);
        }
        if (old == Polling || state == Polling) {
            polling_ = state == Polling ? &worker : nullptr;
        }
        if (state == Active && old != Active && old != Blocked) {
            worker.shouldYield_ = false; // the time that it was away is no stall
        }
        worker.state_ = state;
    }

    struct Wakeup {
        Worker* worker = nullptr;
        bool needsNewThread = false;
    };

    // Who should fill a vacancy, if anyone can. The worker that slept last has the warmest cache,
    // and the one in the poller is left there while anybody else can be had.
    Wakeup chooseWakeup() const noexcept {
        if (!hasVacancy()) {
            return {};
        }
        if (!sleepers_.empty()) {
            return {.worker = sleepers_.back()};
        }
        if (vacancies() > (isAnyPolling() ? 1 : 0) && alive_ - waiting_ < maxThreads_) {
            return {.needsNewThread = true};
        }
        return {.worker = polling_};
    }

    Worker* polling() const noexcept { return polling_; }

    // The worker for a new thread.
    Worker& activateNew() noexcept {
        Worker* worker = newest();
        while (worker != nullptr && worker->state_ != WorkerState::Retired) {
            worker = worker->older_;
        }
        if (worker == nullptr) {
            worker = all_.emplace_back(retrying([] { return std::make_unique<Worker>(); })).get();
            worker->older_ = newest();
            newest_.store(worker, std::memory_order_release);
        }
        set(*worker, WorkerState::Active);
        return *worker;
    }

private:
    const std::size_t threads_;
    const std::size_t maxThreads_;
    std::atomic<Worker*> newest_{nullptr};
    Relaxed<std::size_t> active_;
    std::size_t blocked_ = 0;
    std::size_t waiting_ = 0;
    std::size_t alive_ = 0;
    Worker* polling_ = nullptr;
    RetryingVector<Worker*> sleepers_;
    RetryingVector<std::unique_ptr<Worker>> all_;
};

} // namespace missive::detail

// ---- missive/detail/pool/idle_workers.hpp
// IdleWorkers: starts workers, puts them to sleep, wakes and retires them, as WorkerStates and
// PollerLoan decide. One sleeps in the poller, the others on their own condition variables. It
// also keeps the watchdog's rounds going for as long as there is anything to watch.
//
// No job is missed. Its sender queues it and then looks for a vacancy, while a worker gives up its
// place and then looks at the queue. The queue's lock makes one of the two see the other.
//
// Threads: any. Its mutex is taken before the locks of the queue and of the watchdog's thread.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <utility>

namespace missive::detail {

enum class PoolState : std::uint8_t { Running, Ended };

class IdleWorkers {
public:
    // A blocked handler is found within two of these.
    static constexpr Duration roundPeriod = std::chrono::microseconds(600);

    struct Setup {
        std::string threadName;
        std::size_t threads;
        std::size_t maxThreads;
        std::function<void(Worker&)> work; // the body of a worker's thread
    };

    IdleWorkers(Setup setup, const SharedQueue& queue, PollToken& token, WatchdogThread& watchdog)
        : setup_(std::move(setup)), queue_(queue), token_(token), watchdog_(watchdog),
          states_(setup_.threads, setup_.maxThreads) {}

    Worker* newest() const noexcept { return states_.newest(); }
    bool hasTooManyActive() const noexcept { return states_.hasTooManyActive(); }
    bool isPollerLent() const noexcept { return loan_.isLent(); }

    // There is work for one more worker. A pool that has ended has none to send.
    [[gnu::noinline]] PoolState callForHelp() noexcept {
        if (queue_.hasSpinner() || !states_.hasVacancy()) {
            return PoolState::Running;
        }
        Guard guard(mutex_);
        const PoolState state = hasEnded() ? PoolState::Ended : PoolState::Running;
        wakeOne(std::move(guard));
        return state;
    }

    // Returns whether a worker is on its way.
    bool wakeOne() noexcept { return wakeOne(Guard(mutex_)); }

    // On the watchdog's thread, at each tick.
    void startWantedWorkers() noexcept {
        Guard guard(mutex_);
        std::size_t wanted = std::exchange(workersWanted_, 0);
        guard.unlock();
        while (wanted-- > 0 && wakeOne()) {
        }
    }

    // Returns false if the thread is to end. The worker may then already be another thread's.
    [[gnu::noinline]] bool sleep(Worker& worker) {
        Guard guard(mutex_);
        states_.set(worker, WorkerState::Asleep);
        if (!isNeeded()) {
            worker.spinner.sleep([&] {
                !isStopping_ && !loan_.isLent() && token_.tryTake()
                    ? sleepInPoller(worker, guard)
                    : sleepUntilWoken(worker, guard);
            });
        }
        if (worker.state() == WorkerState::Asleep && !isNeeded()) {
            retire(worker);
            return false;
        }
        activate(worker);
        return true;
    }

    void setState(Worker& worker, WorkerState state) noexcept {
        const Guard guard(mutex_);
        state == WorkerState::Active ? activate(worker) : states_.set(worker, state);
    }

    // What the watchdog found. It counts only if the worker is still in that job.
    void setBlocked(Worker& worker, bool isBlocked) noexcept {
        using enum WorkerState;
        const Guard guard(mutex_);
        if (worker.state() == (isBlocked ? Active : Blocked) && worker.isAskedToYield()) {
            states_.set(worker, isBlocked ? Blocked : Active);
        }
    }

    // Returns whether the caller is to poll for its reply. If not, a worker will.
    bool beginRemoteWait() noexcept {
        Guard guard(mutex_);
        const bool borrows = loan_.beginWait(now());
        if (borrows && states_.isAnyPolling()) {
            token_.poller()->interrupt();
        } else if (!isNetworkAttended() && !queue_.hasSpinner()) {
            wakeOne(std::move(guard));
        }
        return borrows;
    }

    void endRemoteWait(bool hasBorrowed, bool isWorker) noexcept {
        Guard guard(mutex_);
        loan_.endWait(now(), hasBorrowed, isWorker);
        if (hasBorrowed) {
            startRounds();
            if (loan_.isAnyWaiting()) {
                wakeOne(std::move(guard));
            }
        }
    }

    // For the watchdog: whether nobody reads the network, or is likely to.
    bool isNetworkNeglected() noexcept {
        const Guard guard(mutex_);
        loan_.recallIfUnused(now());
        return !isNetworkAttended() && !loan_.isLent() && !isStopping_ &&
               (!token_.wasUsed() || !states_.isAnyActive());
    }

    void endRound() noexcept {
        const Guard guard(mutex_);
        hasRounds_ = false;
        if (needsRounds()) {
            startRounds();
        }
    }

    // The workers finish what is queued and end, and then so does the watchdog.
    void stop() noexcept {
        const Guard guard(mutex_);
        isStopping_ = true;
        for (Worker* worker = newest(); worker != nullptr; worker = worker->older()) {
            worker->woken.notify_one();
        }
        if (token_.isAttached()) {
            token_.poller()->interrupt();
        }
        if (hasEnded()) {
            watchdog_.stop();
        }
    }

private:
    using Guard = std::unique_lock<std::mutex>;

    static constexpr Duration spareLifetime = std::chrono::seconds(1);

    static TimePoint now() noexcept { return std::chrono::steady_clock::now(); }

    // The rest is called with the mutex held.

    bool hasEnded() const noexcept { return isStopping_ && !states_.isAnyAlive(); }
    bool isNeeded() const noexcept { return states_.hasVacancy() && queue_.hasWork(); }
    bool isNetworkAttended() const noexcept {
        return !token_.isAttached() || states_.isAnyPolling() || loan_.isBorrowerWaiting();
    }
    bool needsRounds() const noexcept {
        return states_.isAnyInJob() || !queue_.seemsEmpty() || !isNetworkAttended();
    }

    void startRounds() noexcept {
        if (!std::exchange(hasRounds_, true)) {
            watchdog_.roundAt(now() + roundPeriod);
        }
    }

    // Under light traffic, calling a round off is cheaper than letting it find nothing. It
    // saves a tenth of the CPU time at 1,000 messages a second.
    void pauseRounds(const Worker& lastAwake) noexcept {
        if (lastAwake.spinner.lastSleep() > roundPeriod / 2 && !needsRounds()) {
            hasRounds_ = false;
            watchdog_.roundAt(WatchdogThread::never);
        }
    }

    void activate(Worker& worker) noexcept {
        states_.set(worker, WorkerState::Active);
        startRounds();
    }

    void retire(Worker& worker) noexcept {
        states_.set(worker, WorkerState::Retired);
        if (hasEnded()) {
            watchdog_.stop();
        }
    }

    void sleepInPoller(Worker& worker, Guard& guard) {
        states_.set(worker, WorkerState::Polling);
        pauseRounds(worker);
        guard.unlock();
        token_.poller()->wait();
        guard.lock();
        token_.release();
    }

    // If it returns with the worker still asleep, the pool is stopping or the worker is a spare.
    void sleepUntilWoken(Worker& worker, Guard& guard) {
        pauseRounds(worker);
        const auto isCalled = [&] { return worker.state() == WorkerState::Active || isStopping_; };
        while (!isCalled()) {
            if (!states_.hasSpares()) {
                worker.woken.wait(guard);
            } else if (!worker.woken.wait_for(guard, spareLifetime, isCalled) &&
                       states_.hasSpares()) {
                return;
            }
        }
    }

    bool wakeOne(Guard guard) noexcept {
        if (hasEnded()) {
            return false;
        }
        startRounds(); // if nobody can be had now, each round tries again
        auto [worker, needsNewThread] = states_.chooseWakeup();
        if (needsNewThread) {
            if (startOrRequestWorker()) {
                return true;
            }
            worker = states_.polling();
        }
        if (worker == nullptr) {
            return false;
        }
        const bool isPolling = worker->state() == WorkerState::Polling;
        states_.set(*worker, WorkerState::Active);
        guard.unlock();
        isPolling ? token_.poller()->interrupt() : worker->woken.notify_one();
        return true;
    }

    [[gnu::cold]] bool startOrRequestWorker() noexcept {
        if (!watchdog_.isThisThread()) {
            workersWanted_ = std::min(workersWanted_ + 1, setup_.threads);
            watchdog_.tickAt(WatchdogThread::atOnce);
            return true;
        }
        Worker& worker = states_.activateNew();
        worker.probe.detach();
        try {
            watchdog_.startThread(setup_.threadName, [this, &worker] {
                worker.probe.attach();
                setup_.work(worker);
            });
            return true;
        } catch (const std::exception&) { // out of threads, or of memory
            retire(worker);
            return false;
        }
    }

    const Setup setup_;
    const SharedQueue& queue_;
    PollToken& token_;
    WatchdogThread& watchdog_;

    alignas(64) std::mutex mutex_; // guards the rest
    bool isStopping_ = false;
    bool hasRounds_ = false;        // one is due, or under way
    std::size_t workersWanted_ = 0; // for the watchdog's thread to start
    PollerLoan loan_;
    alignas(64) WorkerStates states_;
};

} // namespace missive::detail

// ---- missive/detail/pool/waiting_handlers.hpp
// WaitingHandlers: what the workers in get() or askSync() are waiting for. While WaitLimits holds
// the backlog back, it lets out the endpoints that owe them an answer.
//
// Threads: any. Ownership: none. It only compares the addresses of the targets.

#include <algorithm>
#include <cstddef>
#include <mutex>

namespace missive::detail {

class WaitingHandlers {
public:
    explicit WaitingHandlers(std::size_t maxThreads) noexcept : limits_(maxThreads) {}

    const WaitLimits& limits() const noexcept { return limits_; }

    // A local endpoint is one object that is both a promise's Target and a Job. So `target` is the
    // address of the whole object, as dynamic_cast<const void*> gives it.
    bool tryAdd(const void* target) noexcept {
        const std::lock_guard guard(mutex_);
        if (!limits_.tryBeginWait()) {
            return false;
        }
        targets_.insert(std::ranges::upper_bound(targets_, target), target);
        return true;
    }

    void remove(const void* target) noexcept {
        const std::lock_guard guard(mutex_);
        targets_.erase(std::ranges::upper_bound(targets_, target) - 1);
        limits_.endWait();
    }

    // Once in each of the watchdog's rounds.
    void promoteTargets(SharedQueue& queue) noexcept {
        const std::lock_guard guard(mutex_);
        limits_.countRound();
        if (limits_.holdsBacklog()) {
            queue.promote([this](const Job& job) {
                return std::ranges::binary_search(targets_, dynamic_cast<const void*>(&job));
            });
        }
    }

private:
    std::mutex mutex_; // guards the rest
    WaitLimits limits_;
    RetryingVector<const void*> targets_; // sorted, one for each waiter
};

} // namespace missive::detail

// ---- missive/detail/pool/watchdog.hpp
// Watchdog: what the pool does about handlers that take long. It makes a round of the workers
// every IdleWorkers::roundPeriod while any of them is busy.
//
// A round asks each worker to yield. One that has not done so by the next round is stalled, and
// loses its jobs to the shared queue. If it is asleep in its handler it stops counting as active,
// so a spare stands in. If it only computes, another thread would gain nothing. When no worker can
// be had, the watchdog does the I/O itself, so that heartbeats go on.
//
// Threads: the WatchdogThread. Ownership: it refers to the pool's parts, and has no state.

#include <bit>
#include <cstddef>
#include <cstdint>

namespace missive::detail {

class Watchdog {
public:
    Watchdog(IdleWorkers& workers, SharedQueue& queue, PollToken& token,
             WaitingHandlers& waiting) noexcept
        : workers_(workers), queue_(queue), token_(token), waiting_(waiting) {}

    void makeRound() const {
        bool isAnyProgressing = false;
        std::size_t offers = 0;
        for (Worker* worker = workers_.newest(); worker != nullptr; worker = worker->older()) {
            if (worker->state() != WorkerState::Active && worker->state() != WorkerState::Blocked) {
                continue;
            }
            if (const std::uint32_t rounds = worker->askToYield(); rounds > 0) {
                relieve(*worker, rounds);
            } else {
                isAnyProgressing = true;
                offers += worker->offerWork() ? 1 : 0;
            }
        }
        waiting_.promoteTargets(queue_);

        const bool needsWorker = workers_.isNetworkNeglected() || queue_.seemsToHaveWork();
        if (needsWorker && !workers_.wakeOne() && !isAnyProgressing) {
            token_.poll(PollToken::eventsPerBatch);
            for (JobList jobs = queue_.takeIo(); Job* const job = jobs.pop();) {
                job->run(YieldFlag());
            }
        }
        token_.forgetUse();
        for (; offers > 0; --offers) {
            workers_.callForHelp();
        }
        workers_.endRound();
    }

private:
    void relieve(Worker& worker, std::uint32_t stalledRounds) const {
        if (worker.length() > 0) {
            queue_.append(worker.relieve());
        }
        // Asking about a sleeping thread takes some 10 us, so a known sleeper is asked about less
        // and less often.
        if (worker.state() == WorkerState::Active || std::has_single_bit(stalledRounds) ||
            stalledRounds % 256 == 0) {
            workers_.setBlocked(worker,
                                retrying([&] { return worker.probe.isBlocked(stalledRounds); }));
        }
    }

    IdleWorkers& workers_;
    SharedQueue& queue_;
    PollToken& token_;
    WaitingHandlers& waiting_;
};

} // namespace missive::detail

// ---- missive/detail/pool/thread_pool.hpp
// ThreadPool: the default driver. Its workers run the endpoints and, when idle, the I/O.
//
// This file is a worker's loop, and what a wait does to it. Worker decides what runs next
// and what may be stolen, IdleWorkers sleeps and wakes, and Watchdog deals with long handlers.
//
// Threads: any. Workers start on demand. Ownership: it owns all of those parts.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace missive::detail {

class ThreadPool;

// Null on other threads, and while the worker waits for a promise.
struct CurrentWorker {
    ThreadPool* pool = nullptr;
    Worker* worker = nullptr;
};
[[gnu::visibility("default")]] inline constinit thread_local CurrentWorker currentWorker{};
inline const AtFork leavePoolAtFork([] { currentWorker = {}; });

class ThreadPool final : public Driver {
public:
    explicit ThreadPool(const RpcEnvConfig& config)
        : ThreadPool(config, std::max(config.maxThreads, config.threads)) {}
    ~ThreadPool() override {
        stop();
        join();
    }

    void start(std::function<void()> tick) override {
        watchdogThread_.start(
            name_.substr(0, 6) + "-watchdog",
            [this, tick = std::move(tick)] {
                workers_.startWantedWorkers();
                tick();
            },
            [this] { Watchdog(workers_, shared_, token_, waiting_).makeRound(); });
    }

    // From now on idle workers wait in `poller`.
    void attach(std::shared_ptr<Poller> poller) noexcept {
        token_.attach(std::move(poller));
        workers_.wakeOne();
    }

    void schedule(Job& job, When when) noexcept override {
        if (currentWorker.pool != this) {
            scheduleFromOutside(job);
        } else if (!currentWorker.worker->tryAddQuickly(job, when)) {
            scheduleOn(*currentWorker.worker, job, when);
        }
    }

    // The waiting thread runs no handler. If it is a worker, even another env's, its jobs go to
    // the other workers now rather than at the watchdog's next round.
    void block(Promise& promise) override {
        const auto [pool, worker] = currentWorker;
        const Scoped outsider(currentWorker, CurrentWorker());
        const void* const target = dynamic_cast<const void*>(&promise.target());
        if (pool != nullptr && !pool->tryBeginWait(*worker, target)) {
            promise.giveUp({Errc::WouldDeadlock, "16 times maxThreads handlers already wait in "
                                                 "get() or askSync(); use co_await or then()"});
            return;
        }
        const bool isRemote = !promise.target().isLocal() && token_.isAttached();
        const bool borrows = isRemote && workers_.beginRemoteWait();
        static thread_local PromiseWaiter waiter;
        borrows ? waiter.poll(promise, token_, maySpin_) : waiter.sleep(promise, maySpin_);
        if (pool != nullptr) {
            pool->endWait(*worker, target);
        }
        if (isRemote) {
            workers_.endRemoteWait(borrows, pool == this);
        }
    }

    bool isRunningHere() const noexcept override { return currentWorker.pool == this; }
    bool hasThreads() const noexcept override { return true; }
    void tickAt(TimePoint time) noexcept override { watchdogThread_.tickAt(time); }
    void startThread(const std::string& name, const std::function<void()>& body) override {
        watchdogThread_.startThread(name, body);
    }

    void stop() noexcept override { workers_.stop(); }

    void join() override {
        threads.join();
        watchdogThread_.releaseEnv();
        // What was posted last may hold the env, and so the very queue that it is in.
        while (token_.poll(PollToken::eventsPerBatch)) {
        }
    }

private:
    static constexpr auto clock = [] { return std::chrono::steady_clock::now(); };

    ThreadPool(const RpcEnvConfig& config, std::size_t maxThreads)
        : name_(config.name), waiting_(maxThreads),
          workers_({name_.substr(0, 8) + "-worker", config.threads, maxThreads,
                    [this](Worker& worker) { work(worker); }},
                   shared_, token_, watchdogThread_) {}

    [[gnu::noinline]] void scheduleFromOutside(Job& job) noexcept {
        shared_.push(job);
        if (workers_.callForHelp() == PoolState::Ended) {
            while (Job* const left = shared_.pop()) {
                left->run(YieldFlag());
            }
        }
    }

    [[gnu::noinline]] void scheduleOn(Worker& worker, Job& job, When when) noexcept {
        // Another thread streams to the endpoint, and each turn takes the mailbox's cache line from
        // it. Letting a batch gather doubles the rate of such a stream.
        if (when == When::AfterAPause && maySpin_ && worker.length() == 0 && shared_.seemsEmpty()) {
            Spinner::pause(std::chrono::microseconds(6));
        }
        if (worker.add(job, when)) {
            workers_.callForHelp();
        }
    }

    void work(Worker& worker) {
        const Scoped here(currentWorker, CurrentWorker{this, &worker});
        // If a handler forks and returns, the child's copy of this thread ends.
        while (!origin.isInherited()) {
            if (worker.isSliceOver()) [[unlikely]] {
                endSlice(worker);
            }
            // The timer runs from one handler to the next. If it stands, findJob() must start it.
            Job* job = worker.timer().isRunning() ? worker.takeNext() : nullptr;
            job = job != nullptr ? job : findJob(worker);
            if (job != nullptr) {
                worker.run(*job);
            } else if (workers_.sleep(worker)) {
                holdBackIfTooManyWait(worker);
            } else {
                return;
            }
        }
    }

    // Jobs from outside and from the network join the queue, so each waits for one turn of the
    // others at most. A worker that is one too many gives its jobs away, and so goes to sleep.
    [[gnu::noinline]] void endSlice(Worker& worker) {
        worker.stopTimer(clock);
        if (worker.isAskedToYield() && token_.poll(PollToken::eventsPerBatch)) {
            holdBackIfTooManyWait(worker);
        }
        if (worker.state() == WorkerState::Blocked) {
            workers_.setState(worker, WorkerState::Active);
        }
        const bool isOneTooMany = workers_.hasTooManyActive();
        worker.startSlice(isOneTooMany ? JobList() : shared_.takeAll());
        if (isOneTooMany) {
            shared_.append(worker.takeAll());
        }
    }

    // The timer runs only during handlers, since nobody gains by stealing from a worker's I/O.
    [[gnu::noinline]] Job* findJob(Worker& worker) {
        Job* job = worker.take();
        if (job == nullptr && !workers_.hasTooManyActive()) {
            job = shared_.pop();
            job = job != nullptr ? job : search(worker);
        }
        if (job == nullptr || job->isIo()) {
            worker.stopTimer(clock);
        } else if (!worker.timer().isRunning()) {
            worker.startTimer(clock);
            // Unless somebody else reads the network, the next request waits for this job too.
            // Counting it serves two clients 1.8 times as fast, if handlers take 300 us.
            const bool isNetworkWaiting = token_.isFree() && !workers_.isPollerLent();
            if (worker.timer().isWorthWaking(worker.length() + (isNetworkWaiting ? 1 : 0)) ||
                shared_.seemsToHaveWork()) {
                workers_.callForHelp();
            }
        }
        return job;
    }

    Job* search(Worker& worker) {
        worker.stopTimer(clock);
        Job* job = nullptr;
        const auto isFound = [&] {
            job = shared_.pop();
            while (job == nullptr && maySpin_ && !workers_.isPollerLent() && token_.poll(1)) {
                holdBackIfTooManyWait(worker);
                job = worker.take();
                job = job != nullptr ? job : shared_.pop(); // a peer may never fall silent
            }
            job = job != nullptr ? job : steal(worker);
            return job != nullptr;
        };
        if (maySpin_ && worker.spinner.pays() && shared_.tryBeginSpinning()) {
            worker.spinner.spin(isFound);
            shared_.endSpinning();
        } else {
            isFound();
        }
        return job;
    }

    Job* steal(Worker& thief) noexcept {
        for (Worker* victim = workers_.newest(); victim != nullptr; victim = victim->older()) {
            if (victim == &thief || waiting_.limits().holdsBacklog()) {
                continue;
            }
            if (Job* const job =
                    thief.stealFrom(*victim, [] { Spinner::pause(JobTimer::stealCost / 2); })) {
                if (victim->hasLongJobs()) {
                    thief.spinner.expectMore();
                }
                return job;
            }
        }
        return nullptr;
    }

    // After polling. What the network has woken may be yet more handlers that will wait.
    void holdBackIfTooManyWait(Worker& worker) noexcept {
        if (waiting_.limits().holdsNetwork()) [[unlikely]] {
            shared_.append(worker.takeAll());
        }
    }

    // The worker writes its own asks: leaving that to another makes a remote askSync() take three
    // times as long. The job that it woke last is most likely the one that it waits for.
    bool tryBeginWait(Worker& worker, const void* target) noexcept {
        if (!waiting_.tryAdd(target)) {
            return false;
        }
        worker.stopTimer(clock);
        for (JobList jobs = worker.takeIo(); Job* const job = jobs.pop();) {
            job->run(YieldFlag());
        }
        if (Job* const job = worker.takeNext()) {
            shared_.pushAwaited(*job);
        }
        shared_.append(worker.takeAll());
        workers_.setState(worker, WorkerState::Waiting);
        if (shared_.hasWork()) {
            workers_.callForHelp();
        }
        return true;
    }

    void endWait(Worker& worker, const void* target) noexcept {
        waiting_.remove(target);
        workers_.setState(worker, WorkerState::Active);
        worker.startTimer(clock);
    }

    const std::string name_;
    const bool maySpin_ = usableCores() > 1;
    WatchdogThread watchdogThread_{threads};
    WaitingHandlers waiting_;
    SharedQueue shared_{waiting_.limits()};
    PollToken token_;
    IdleWorkers workers_;
};

} // namespace missive::detail

// ---- missive/detail/env/pool_platform.hpp
// The default platform: a thread pool whose idle workers poll an io_context.

#include <memory>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>

namespace missive::detail {

class AsioPoller final : public Poller {
public:
    IoExecutor executor() noexcept { return io_.get_executor(); }

    // A hook may fork in the middle of polling. The child must leave the parent's events alone.
    bool poll() noexcept override { return !origin_.isInherited() && io_.poll_one() > 0; }
    void wait() noexcept override {
        if (!origin_.isInherited()) {
            io_.run_one();
        }
    }
    void interrupt() noexcept override {
        postTo(executor(), [] {});
    }

private:
    ProcessStamp origin_;
    asio::io_context io_{1};
    asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
};

template <class>
Platform makePoolPlatform(const RpcEnvConfig& config) {
    const auto pool = std::make_shared<ThreadPool>(config);
    const auto poller = std::make_shared<AsioPoller>();
    // An env that never touches the network never polls it.
    return {pool, poller->executor(), [pool, poller] { pool->attach(poller); }};
}

} // namespace missive::detail

// ---- missive/transport/host_lookups.hpp
// HostLookups: turns host names into IP addresses, without holding up an executor.
//
// A lookup cannot be interrupted, and Asio's resolver runs them in one queue that its io_context
// waits for. Here each name gets a detached thread, up to a limit, that nothing ever waits for.
// Answers are not cached, but those who ask for a name while it is being looked up share one.
// Threads: all of it may be called from any thread.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <asio/ip/tcp.hpp>

namespace missive::detail {

using IpAddresses = std::vector<asio::ip::address>;

// Asio's resolver does no more than this, and is slow to compile.
[[gnu::cold]] inline IpAddresses systemAddressesOf(const std::string& host) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
        throw RpcError(Errc::Unreachable, ::gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
    IpAddresses addresses;
    for (; found != nullptr; found = found->ai_next) {
        asio::ip::tcp::endpoint endpoint;
        if (found->ai_addrlen <= endpoint.capacity()) {
            std::memcpy(endpoint.data(), found->ai_addr, found->ai_addrlen);
            addresses.push_back(endpoint.address());
        }
    }
    return addresses;
}

template <class>
std::vector<std::string> askSystemResolver(const std::string& host) {
    std::vector<std::string> texts;
    for (const asio::ip::address& address : systemAddressesOf(host)) {
        texts.push_back(address.to_string());
    }
    return texts;
}

class HostLookups : public std::enable_shared_from_this<HostLookups> {
public:
    // Called with the lock held, so that it cannot overlap forget(): it should only post.
    using Deliver = std::function<void(const Result<IpAddresses>&)>;

    static constexpr std::size_t maxThreads = 64;

    explicit HostLookups(HostResolver resolver) : resolver_(std::move(resolver)) {}

    // The addresses of a literal or of "localhost", which many systems list for one family only.
    static IpAddresses knownAddresses(const std::string& host) {
        asio::error_code error;
        // Given a string_view, Asio would make this copy inside a noexcept function.
        const auto literal = asio::ip::make_address(std::string(withoutBrackets(host)), error);
        if (!error) {
            return {literal};
        }
        if (isLoopbackHost(host)) {
            return {asio::ip::address_v4::loopback(), asio::ip::address_v6::loopback()};
        }
        return {};
    }

    // Blocks. Gives at least one address, or Unreachable.
    [[gnu::cold]] Result<IpAddresses> resolve(const std::string& host) const {
        IpAddresses addresses = knownAddresses(host);
        try {
            if (addresses.empty() && !resolver_) {
                addresses = systemAddressesOf(host);
            } else if (addresses.empty()) {
                for (const std::string& text : resolver_(host)) {
                    addresses.push_back(asio::ip::make_address(text));
                }
            }
        } catch (...) {
            return failure(host, textOf(std::current_exception()));
        }
        if (addresses.empty()) {
            return failure(host, "it has no address");
        }
        return addresses;
    }

    [[gnu::cold]] void start(const std::string& host, const void* asker, Deliver deliver) {
        const std::unique_lock lock = lockInThisProcess();
        auto lookup = std::find_if(lookups_.begin(), lookups_.end(),
                                   [&](const Lookup& other) { return other.host == host; });
        if (lookup == lookups_.end()) {
            if (!addThread()) {
                deliver(failure(host, "no thread could be started"));
                return;
            }
            lookup = lookups_.insert(lookup, Lookup{.host = host, .waiters = {}});
        }
        lookup->waiters.push_back({asker, std::move(deliver)});
    }

    // Once this returns, the asker's function has been destroyed and will not be called.
    void forget(const void* asker) {
        const std::unique_lock lock = lockInThisProcess();
        lookups_.remove_if([&](Lookup& lookup) {
            lookup.waiters.remove_if([&](const Waiter& waiter) { return waiter.asker == asker; });
            return lookup.waiters.empty() && !lookup.isRunning;
        });
    }

private:
    struct Waiter {
        const void* asker;
        Deliver deliver;
    };
    struct Lookup {
        std::string host;
        std::list<Waiter> waiters;
        bool isRunning = false;
    };

    [[gnu::cold]] static RpcError failure(const std::string& host, const std::string& cause) {
        return {Errc::Unreachable, join({"cannot resolve \"", printable(host), "\": ", cause})};
    }

    // A child process may give an inherited transport to a new env, but has none of its threads.
    std::unique_lock<std::mutex> lockInThisProcess() {
        if (const Locked guard(forkLock); origin_.isInherited()) {
            std::construct_at(&mutex_);
            std::construct_at(&lookups_);
            threads_ = 0;
            origin_ = {};
        }
        return std::unique_lock(mutex_);
    }

    // False only if no thread is left to take the next lookup.
    bool addThread() {
        try {
            if (threads_ < maxThreads) {
                creator_.startThread([self = shared_from_this()] { self->work(); }).detach();
                ++threads_;
            }
        } catch (const std::system_error&) {
            // Those already running will get to it.
        }
        return threads_ > 0;
    }

    [[gnu::cold]] void work() {
        nameThisThread("missive-dns");
        std::unique_lock lock(mutex_);
        while (true) {
            const auto lookup = std::find_if(lookups_.begin(), lookups_.end(),
                                             [](const Lookup& next) { return !next.isRunning; });
            if (lookup == lookups_.end()) {
                --threads_;
                return;
            }
            lookup->isRunning = true;
            lock.unlock();
            const Result<IpAddresses> answer = retrying([&] { return resolve(lookup->host); });
            lock.lock();
            for (const Waiter& waiter : lookup->waiters) {
                waiter.deliver(answer);
            }
            lookups_.erase(lookup);
        }
    }

    HostResolver resolver_;
    ThreadState creator_; // a lookup starts on whichever thread is doing the I/O
    ProcessStamp origin_; // under forkLock
    std::mutex mutex_;    // guards what follows
    std::list<Lookup> lookups_;
    std::size_t threads_ = 0;
};

} // namespace missive::detail

// ---- missive/transport/tcp_stream.hpp
// TcpStream: an AsioStream that dials a host by name, trying each of its addresses in turn.
//
// Threads: as for Stream.

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

namespace missive::detail {

using TcpSocket = asio::ip::tcp::socket;

// One attempt to reach a host. Its pending operations own it, so it ends with the io_context at
// the latest, and an open connection pays nothing for it.
class TcpDial : public std::enable_shared_from_this<TcpDial> {
public:
    using Done = std::function<void(const Result<void>&, TcpSocket&)>;

    TcpDial(const IoExecutor& executor, std::shared_ptr<HostLookups> lookups,
            Duration addressTimeout, Done done)
        : socket_(executor), timer_(executor), lookups_(std::move(lookups)),
          addressTimeout_(addressTimeout), done_(std::move(done)) {}
    TcpDial(const TcpDial&) = delete;
    TcpDial& operator=(const TcpDial&) = delete;
    ~TcpDial() { lookups_->forget(this); }

    void start(const RpcAddress& target) {
        port_ = target.port;
        addresses_ = HostLookups::knownAddresses(target.host);
        if (!addresses_.empty()) {
            tryNextAddress();
            return;
        }
        // The wait keeps this alive and the executor busy until the answer, or cancel(), ends it.
        startTimer(Duration::max(), &TcpDial::onLookupEnded);
        lookups_->start(target.host, this,
                        [weak = weak_from_this(),
                         executor = timer_.get_executor()](const Result<IpAddresses>& answer) {
                            retrying([&] {
                                postTo(executor, [weak, answer] {
                                    if (const auto self = weak.lock()) {
                                        self->proceed([&] { self->onResolved(answer); });
                                    }
                                });
                            });
                        });
    }

    void cancel() {
        isCancelled_ = true;
        timer_.cancel();
        closeSocket();
    }

    // Ends the dial without calling back.
    void abandon() {
        done_ = nullptr;
        cancel();
    }

private:
    // Takes the next step, unless the dial has ended.
    template <std::invocable Step>
    void proceed(const Step& step) {
        if (done_ && ranOutOfMemory(step)) {
            cancel();
            finish(outOfMemory(Errc::Unreachable));
        }
    }

    // `attempt` is how many addresses had been tried when the operation began.
    using Handler = void (TcpDial::*)(std::size_t attempt, asio::error_code error);

    OnEvent bind(Handler handler) {
        return [self = shared_from_this(), handler, attempt = tried_](asio::error_code error) {
            self->proceed([&] { (*self.*handler)(attempt, error); });
        };
    }

    // The handler is called when the time is up or the timer is cancelled.
    void startTimer(Duration time, Handler handler) {
        timer_.expires_after(time);
        timer_.async_wait(bind(handler));
    }

    void onResolved(const Result<IpAddresses>& answer) {
        if (answer) {
            addresses_ = *answer;
        } else {
            causes_ = answer.error().what();
        }
        timer_.cancel();
    }

    void onLookupEnded(std::size_t /*attempt*/, asio::error_code /*error*/) { tryNextAddress(); }

    void tryNextAddress() {
        if (isCancelled_ || tried_ == addresses_.size()) {
            finish(RpcError(Errc::Unreachable,
                            isCancelled_ ? causeOf(asio::error::operation_aborted) : causes_));
            return;
        }
        connectSocket(socket_, {addresses_[tried_], port_}, bind(&TcpDial::onConnected));
        if (tried_ + 1 < addresses_.size()) {
            startTimer(addressTimeout_, &TcpDial::onAddressTimeout);
        }
    }

    void onAddressTimeout(std::size_t attempt, asio::error_code /*error*/) {
        if (attempt == tried_) {
            closeSocket();
        }
    }

    void onConnected(std::size_t attempt, asio::error_code error) {
        const asio::ip::tcp::endpoint target(addresses_[attempt], port_);
        error = checkConnected(socket_, error);
        ++tried_;
        timer_.cancel();
        if (!error) {
            finish({});
            return;
        }
        if (error == asio::error::operation_aborted) {
            error = asio::error::timed_out;
        }
        causes_ +=
            join({causes_.empty() ? "" : ", ", error.message(), " (", nameOfEndpoint(target), ")"});
        closeSocket();
        tryNextAddress();
    }

    void closeSocket() {
        asio::error_code ignored;
        socket_.close(ignored);
    }

    void finish(const Result<void>& outcome) { std::exchange(done_, nullptr)(outcome, socket_); }

    TcpSocket socket_;
    asio::steady_timer timer_;
    std::shared_ptr<HostLookups> lookups_;
    Duration addressTimeout_;
    Done done_;
    IpAddresses addresses_;
    std::size_t tried_ = 0;
    std::string causes_;
    std::uint16_t port_ = 0;
    bool isCancelled_ = false;
};

class TcpStream final : public AsioStream<TcpSocket> {
public:
    TcpStream(const IoExecutor& executor, RpcAddress target, std::shared_ptr<HostLookups> lookups,
              Duration addressTimeout)
        : AsioStream(executor, Endpoint()), target_(std::move(target)),
          lookups_(std::move(lookups)), addressTimeout_(addressTimeout) {}

    void open(Opened done) override {
        if (isClosed()) {
            AsioStream::open(std::move(done));
            return;
        }
        const auto dial = std::make_shared<TcpDial>(
            socket().get_executor(), lookups_, addressTimeout_,
            [this, done = std::move(done)](const Result<void>& outcome, TcpSocket& connected) {
                if (outcome) {
                    adopt(std::move(connected));
                }
                dial_.reset();
                done(outcome);
            });
        dial_ = dial;
        try {
            dial->start(target_);
        } catch (...) {
            dial->abandon();
            throw;
        }
    }

    void close() override {
        AsioStream::close();
        if (const auto dial = dial_.lock()) {
            dial->cancel();
        }
    }

    std::string remoteName() const override { return printable(target_.hostPort()); }

private:
    RpcAddress target_;
    std::shared_ptr<HostLookups> lookups_;
    Duration addressTimeout_;
    std::weak_ptr<TcpDial> dial_;
};

} // namespace missive::detail

// ---- missive/transport/tcp_network.hpp
// Listening and dialling over TCP.

#include <memory>
#include <utility>

namespace missive::detail {

// What TCP and TLS have in common.
class TcpNetwork {
public:
    explicit TcpNetwork(TcpOptions options)
        : lookups_(std::make_shared<HostLookups>(std::move(options.resolver))),
          addressTimeout_(options.addressTimeout) {}

    [[gnu::cold]] IpAddresses addressesToBind(const RpcAddress& address) const {
        Result<IpAddresses> addresses = lookups_->resolve(address.host);
        if (!addresses) {
            throw RpcError(Errc::InvalidConfig,
                           join({"bad bindAddress: ", addresses.error().what()}));
        }
        return *std::move(addresses);
    }

    // Takes the first address that this machine has. A taken port ends the search: moving on would
    // let two servers answer to one name.
    [[gnu::cold]] static std::unique_ptr<Listener>
    listen(const IoExecutor& executor, const IpAddresses& addresses, std::uint16_t port,
           AsioListener<TcpSocket>::MakeStream makeStream = {}) {
        for (std::size_t next = 0;; ++next) {
            try {
                auto bound = bindAcceptor(executor, asio::ip::tcp::endpoint(addresses[next], port));
                const std::uint16_t chosen = bound.local_endpoint().port();
                return std::make_unique<AsioListener<TcpSocket>>(std::move(bound), chosen,
                                                                 makeStream);
            } catch (const RpcError& error) {
                if (error.code() == Errc::BindFailed || next + 1 == addresses.size()) {
                    throw;
                }
            }
        }
    }

    std::unique_ptr<TcpStream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return std::make_unique<TcpStream>(executor, address, lookups_, addressTimeout_);
    }

private:
    std::shared_ptr<HostLookups> lookups_;
    Duration addressTimeout_;
};

class PlainTcp final : public AbstractTransport {
public:
    explicit PlainTcp(TcpOptions options) : network_(std::move(options)) {}

    [[gnu::cold]] std::unique_ptr<Listener> listen(const IoExecutor& executor,
                                                   const RpcAddress& address,
                                                   const RpcEnvConfig& config) override {
        const IpAddresses addresses = network_.addressesToBind(address);
        for (const asio::ip::address& candidate : addresses) {
            if (!config.allowInsecure && !isLoopback(candidate)) {
                throw RpcError(
                    Errc::InvalidConfig,
                    join({"refusing to listen on ", candidate.to_string(),
                          ", which is not loopback: over plain TCP anyone who can reach it "
                          "can talk to every endpoint. Use TlsTransport, or set "
                          "allowInsecure on a network that you trust"}));
            }
        }
        return TcpNetwork::listen(executor, addresses, address.port);
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) override {
        return network_.dial(executor, address);
    }

private:
    TcpNetwork network_;
};

template <class>
std::shared_ptr<AbstractTransport> makeTcpTransport(TcpOptions options) {
    return std::make_shared<PlainTcp>(std::move(options));
}

} // namespace missive::detail

// ---- missive/testing/process.hpp
// Process: one life of one simulated env. It is the env's driver, and its I/O executor.
//
// Jobs run in any order, as on a pool with many threads. I/O functions run in the order posted.

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <asio/execution.hpp>
#include <asio/execution_context.hpp>

namespace missive::detail::sim {

class Process final : public Driver, public std::enable_shared_from_this<Process> {
public:
    Process(std::shared_ptr<Scheduler> scheduler, std::string machine, std::string title)
        : host(std::move(machine)), name(std::move(title)), scheduler_(std::move(scheduler)) {}

    Scheduler& scheduler() const noexcept { return *scheduler_; }

    Platform platform() {
        // Even the secret key follows from the seed, so that a run can be repeated.
        const std::uint64_t id = scheduler_->random.next() | 1U;
        return {shared_from_this(), Executor{shared_from_this()}, {}, id, {id, id}};
    }

    void postIo(Work work) {
        io_.push_back(std::move(work));
        post([this] {
            const Work oldest = std::move(io_.front());
            io_.pop_front();
            oldest();
        });
    }

    void pause() noexcept { lane_.isPaused = true; }
    void resume() { scheduler_->resume(lane()); }

    void schedule(Job& job, When /*when*/) noexcept override {
        if (isStopped_) {
            job.run(YieldFlag());
            return;
        }
        post([this, &job] {
            YieldFlag shouldYield;
            shouldYield = scheduler_->random.oneIn(2);
            job.run(shouldYield);
        });
    }

    TimePoint now() const noexcept override { return scheduler_->now(); }
    Duration timerSlack() const noexcept override { return {}; }
    std::shared_ptr<Runner> makeOwnRunner(const std::string& /*name*/) override { return nullptr; }
    bool isRunningHere() const noexcept override { return scheduler_->currentLane() == &lane_; }

    void start(std::function<void()> tick) override { tick_ = std::move(tick); }

    void tickAt(TimePoint time) noexcept override {
        if (!isStopped_ && time < nextTick_.first) {
            scheduler_->cancelTimer(nextTick_);
            nextTick_ =
                scheduler_->at(time, Scheduler::Kind::Timer, [this] { post([this] { tick(); }); });
        }
    }

    void stop() noexcept override {
        isStopped_ = true;
        scheduler_->cancelTimer(nextTick_);
        tick_ = nullptr;
    }

    void join() override {
        while (lane_.unfinished > 0 && !scheduler_->isInTask() && scheduler_->step()) {
        }
    }

    // A sender that waits for room would only wait again, so it is told by an exception.
    void block(Promise& promise) override {
        promise.purpose() == Purpose::Room ? blockForEnd(promise)
                                           : static_cast<void>(scheduler_->await(promise));
    }
    void blockForEnd(Promise& promise) override {
        if (!scheduler_->await(promise)) {
            throw RpcError(promise.error().value());
        }
    }

    const std::string host;
    const std::string name;
    const Runtime* runtime = nullptr; // while its env exists
    bool hasStoppedReading = false;
    bool hasCrashed = false;

private:
    struct Executor {
        std::shared_ptr<Process> process;

        template <class F>
        void execute(F function) const {
            process->postIo([once = std::make_shared<F>(std::move(function))] { (*once)(); });
        }
        asio::execution_context& query(asio::execution::context_t /*property*/) const noexcept {
            return process->context_;
        }
        static constexpr asio::execution::blocking_t::never_t
        query(asio::execution::blocking_t /*property*/) noexcept {
            return asio::execution::blocking_t::never_t();
        }
        Executor require(asio::execution::blocking_t::never_t /*property*/) const { return *this; }
        bool operator==(const Executor&) const noexcept = default;
    };

    static constexpr Scheduler::EventId noTick{TimePoint::max(), 0};

    // A task holds its lane, and through it the process.
    std::shared_ptr<Lane> lane() { return {shared_from_this(), &lane_}; }
    void post(Work work) { scheduler_->post(lane(), std::move(work)); }

    void tick() {
        scheduler_->cancelTimer(std::exchange(nextTick_, noTick));
        if (const Work ring = tick_) {
            ring();
        }
    }

    std::shared_ptr<Scheduler> scheduler_;
    Lane lane_;
    std::deque<Work> io_;
    asio::execution_context context_;
    Work tick_;
    Scheduler::EventId nextTick_ = noTick;
    bool isStopped_ = false;
};

} // namespace missive::detail::sim

// ---- missive/testing/diagram.hpp
// Diagram: a run as a Mermaid sequence diagram, decoded from the bytes that each env reads.
//
// Names are percent-encoded, so none can end a line or pass for Mermaid's own syntax.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace missive::detail::sim {

inline std::string asLabel(std::string_view name) {
    return percentEncode(name, " ");
}

class Diagram {
public:
    std::string participant(const std::string& name) {
        const auto place = std::ranges::find(names_, name) - names_.begin();
        if (place == std::ssize(names_)) {
            names_.push_back(name);
        }
        return join({"n", place + 1});
    }

    void arrow(const std::string& from, const char* style, const std::string& to,
               const std::string& label) {
        lines_ += join({"    ", participant(from), style, participant(to), ": ", label, "\n"});
    }

    void note(const std::string& first, const std::string& last, std::string_view label) {
        lines_ +=
            join({"    Note over ", participant(first),
                  first == last ? std::string() : "," + participant(last), ": ", label, "\n"});
    }

    std::string text() const {
        std::string head = "sequenceDiagram\n";
        for (std::size_t place = 0; place < names_.size(); ++place) {
            head += join({"    participant n", place + 1, " as ", asLabel(names_[place]), "\n"});
        }
        return head + lines_;
    }

private:
    std::vector<std::string> names_;
    std::string lines_;
};

// Listens to both directions of one connection.
class Tap {
public:
    Tap(Diagram& diagram, std::shared_ptr<Process> dialler, std::shared_ptr<Process> acceptor)
        : diagram_(diagram), sides_{Side(std::move(dialler)), Side(std::move(acceptor))} {}

    void onRead(bool byDialler, Bytes bytes) {
        Side& to = sides_[byDialler ? 0 : 1];
        Side& from = sides_[byDialler ? 1 : 0];
        while (!bytes.empty()) {
            const std::span<std::byte> space = to.reader.space();
            const std::size_t count = std::min(space.size(), bytes.size());
            std::memcpy(space.data(), bytes.data(), count);
            bytes = bytes.subspan(count);
            to.reader.consume(count, [&](Fields frame) {
                draw(from, to, frame);
                return true;
            });
        }
    }

private:
    struct Side {
        explicit Side(std::shared_ptr<Process> reading) : process(std::move(reading)) {
            reader.trustPeer();
        }

        std::shared_ptr<Process> process;
        FrameReader reader{0};                     // of a large frame, the header is enough
        std::map<ChannelId, std::string> channels; // to its endpoints
        std::map<std::uint64_t, std::string> asks; // that it has yet to answer
    };

    void draw(Side& from, Side& to, Fields& frame) {
        const auto arrow = [&](const char* style, std::initializer_list<Phrase> label) {
            diagram_.arrow(from.process->name, style, to.process->name, join(label));
        };
        const auto endpoint = [&] { return to.channels[frame.get<ChannelId>()]; };
        const auto answered = [&] {
            const auto ask = from.asks.extract(frame.get<std::uint64_t>());
            return ask ? ask.mapped() : std::string();
        };
        const auto code = [&] { return errcName(Fields::toErrc(frame.get<std::uint8_t>())); };

        switch (frame.kind()) {
        case FrameKind::Claim:
            return arrow("--)", {"connect"});
        case FrameKind::Goodbye:
            return arrow("--)", {"goodbye"});
        case FrameKind::Open: {
            const auto id = frame.get<ChannelId>();
            to.channels[id] = frame.text();
            return;
        }
        case FrameKind::Send:
        case FrameKind::Ask: {
            const bool isAsk = frame.kind() == FrameKind::Ask;
            const std::string target = endpoint();
            const std::string message = nameOf(*to.process, target, frame.get<std::uint64_t>());
            if (isAsk) {
                to.asks[frame.get<std::uint64_t>()] = message;
            }
            return arrow(isAsk ? "->>" : "-)", {message, " to ", asLabel(target)});
        }
        case FrameKind::Reply:
            return arrow("-->>", {"reply to ", answered()});
        case FrameKind::Failure:
            return arrow("--x", {answered(), " failed with ", code()});
        case FrameKind::Reject:
            frame.take(sizeof(ChannelId) + sizeof(std::uint64_t));
            return arrow("--x", {"a send failed with ", code()});
        case FrameKind::Watch:
            return arrow("-)", {"watch ", asLabel(endpoint())});
        case FrameKind::Notice:
            return arrow("--)", {"end of a watch by ", asLabel(endpoint())});
        default:
            return; // heartbeats, credit and the like would drown the story
        }
    }

    // Only a hash of the name travels, but the endpoint that decodes the message knows the rest.
    static std::string nameOf(const Process& reader, const std::string& endpoint,
                              std::uint64_t wireId) {
        const Ptr<LocalEndpoint> cell =
            reader.runtime ? reader.runtime->registry.findOpen(endpoint) : nullptr;
        for (const DecoderTable* table : cell ? cell->decoders() : decltype(cell->decoders())()) {
            for (const DecoderRow& row : table->rows) {
                if (row.type->wireId == wireId) {
                    return asLabel(row.type->name);
                }
            }
        }
        return "an unknown message";
    }

    Diagram& diagram_;
    std::array<Side, 2> sides_;
};

} // namespace missive::detail::sim

// ---- missive/testing/socket.hpp
// Socket: one end of a simulated connection, as the kernel would keep it.
//
// Bytes arrive in order, cut wherever the seed says. A writer waits while the far end has
// `capacity` bytes unread or on their way. Callbacks run on the executor of the socket's process.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace missive::detail::sim {

class Socket : public std::enable_shared_from_this<Socket> {
public:
    Socket(std::shared_ptr<Process> owner, std::string host, Link& link, std::size_t capacity)
        : process(std::move(owner)), farHost(std::move(host)), link_(link), capacity_(capacity) {}

    // The acceptor's end is connected at once, the dialler's when the news has reached it.
    void answer(Socket& dialler, std::shared_ptr<Tap> tap) {
        far_ = dialler.weak_from_this();
        dialler.far_ = weak_from_this();
        dialler.tap_ = tap_ = std::move(tap);
        dialler.isDialler_ = true;
        isConnected_ = true;
        tellFarEnd(0, [](Socket& other) { other.isConnected_ = true; });
    }

    void open(Stream::Opened done) {
        onOpened_ = std::move(done);
        proceed();
    }
    void read(std::span<std::byte> into, Stream::Transferred done) {
        readInto_ = into;
        onRead_ = std::move(done);
        proceed();
    }
    void write(std::span<const Bytes> pieces, Stream::Transferred done) {
        toWrite_ = pieces;
        onWritten_ = std::move(done);
        proceed();
    }

    std::size_t tryWrite(std::span<const Bytes> pieces) {
        const auto other = far_.lock();
        if (failure_ || hasFarEndClosed_) {
            return 0;
        }
        std::size_t offered = 0;
        for (const Bytes piece : pieces) {
            offered += piece.size();
        }
        if (!other || other->failure_) {
            return offered; // nobody is there, and this end has yet to find out
        }
        const std::size_t count = someOf(std::min(offered, capacity_ - other->unread().size()));
        if (std::size_t left = count; left > 0) {
            for (const Bytes piece : pieces) {
                other->inbound_ += asText(piece).substr(0, left);
                left -= std::min(left, piece.size());
            }
            tellFarEnd(count, [count](Socket& end) { end.arrived_ += count; });
        }
        return count;
    }

    // The far end finds out once it has read what was written.
    void close() {
        if (!failure_) {
            tellFarEnd(0, [](Socket& other) { other.hasFarEndClosed_ = true; });
            fail("the socket was closed");
        }
    }

    // The far end is not told.
    void fail(const char* cause) {
        if (!failure_) {
            failure_.emplace(isConnected_ ? Errc::ConnectionLost : Errc::Unreachable, cause);
            proceed();
        }
    }
    bool hasFailed() const noexcept { return failure_.has_value(); }

    // Completes whatever can be completed.
    void proceed() {
        if (onOpened_ && (failure_ || isConnected_)) {
            complete(onOpened_, failure_ ? Result<void>(*failure_) : Result<void>());
        }
        proceedWriting();
        proceedReading();
    }

    const std::shared_ptr<Process> process;
    const std::string farHost;

private:
    void proceedWriting() {
        if (!onWritten_) {
            return;
        }
        if (failure_ || hasFarEndClosed_) {
            complete(onWritten_, failure_.value_or(RpcError(Errc::ConnectionLost, "broken pipe")));
        } else if (const std::size_t count = tryWrite(toWrite_); count > 0) {
            complete(onWritten_, count);
        }
    }

    void proceedReading() {
        if (onRead_ && failure_) {
            complete(onRead_, *failure_);
        } else if (onRead_ && !process->hasStoppedReading && (arrived_ > 0 || hasFarEndClosed_)) {
            complete(onRead_, take(readInto_));
            if (const auto other = far_.lock()) {
                other->proceedWriting();
            }
        }
    }

    std::size_t take(std::span<std::byte> into) {
        const std::size_t count = someOf(std::min(into.size(), arrived_));
        std::memcpy(into.data(), unread().data(), count);
        arrived_ -= count;
        taken_ += count;
        if (taken_ > inbound_.size() / 2) {
            inbound_.erase(0, std::exchange(taken_, 0));
        }
        if (tap_) {
            tap_->onRead(isDialler_, into.first(count));
        }
        return count;
    }

    std::string_view unread() const { return std::string_view(inbound_).substr(taken_); }

    std::size_t someOf(std::size_t count) const {
        Random& random = process->scheduler().random;
        return count > 1 && random.oneIn(4) ? 1 + random.below(count) : count;
    }

    template <class News>
    void tellFarEnd(std::size_t size, News news) {
        lastArrival_ = link_.carry(size, lastArrival_, [end = far_, news] {
            if (const auto other = end.lock()) {
                news(*other);
                other->proceed();
            }
        });
    }

    template <class Callback, class Outcome>
    void complete(Callback& callback, Outcome outcome) {
        process->postIo([done = std::exchange(callback, {}), outcome] { done(outcome); });
    }

    Link& link_;
    std::size_t capacity_;
    std::weak_ptr<Socket> far_;
    std::shared_ptr<Tap> tap_;
    TimePoint lastArrival_;
    bool isDialler_ = false;
    bool isConnected_ = false;
    bool hasFarEndClosed_ = false;
    std::optional<RpcError> failure_;

    std::string inbound_; // `taken_` bytes have been read, `arrived_` may be, the rest is under way
    std::size_t taken_ = 0;
    std::size_t arrived_ = 0;

    Stream::Opened onOpened_;
    Stream::Transferred onRead_;
    Stream::Transferred onWritten_;
    std::span<std::byte> readInto_;
    std::span<const Bytes> toWrite_;
};

} // namespace missive::detail::sim

// ---- missive/testing/fabric.hpp
// Fabric: the simulated network. Host names, the links between hosts, ports and sockets.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace missive::detail::sim {

// A listening socket.
struct Port {
    std::shared_ptr<Process> process;
    std::deque<std::shared_ptr<Socket>> backlog{};
    Work onCaller{};
};

class Fabric {
public:
    Fabric(Scheduler& scheduler, Duration latency, std::size_t socketBytes, Diagram* diagram)
        : scheduler_(scheduler), latency_(latency), socketBytes_(socketBytes), diagram_(diagram) {}

    Link& link(const std::string& from, const std::string& to) {
        return links_.try_emplace({from, to}, scheduler_, latency_).first->second;
    }

    void alias(const std::string& name, const std::string& host) { aliases_[name] = host; }

    // Returns the port's number. Throws BindFailed.
    std::uint16_t bind(const std::shared_ptr<Port>& port, std::uint16_t wanted) {
        constexpr std::uint16_t firstChosenPort = 49152;
        RpcAddress address{port->process->host, wanted == 0 ? firstChosenPort : wanted};
        while (wanted == 0 && listenerAt(address)) {
            ++address.port;
        }
        if (listenerAt(address)) {
            throw RpcError(Errc::BindFailed, address.hostPort() + " is in use");
        }
        ports_[address] = port;
        return address.port;
    }

    std::shared_ptr<Socket> dial(const std::shared_ptr<Process>& process, RpcAddress address) {
        if (isLoopbackHost(address.host)) {
            address.host = process->host;
        } else if (const auto found = aliases_.find(address.host); found != aliases_.end()) {
            address.host = found->second;
        }
        auto socket = makeSocket(process, address.host);
        if (process->hasCrashed) {
            socket->close();
        }
        link(process->host, address.host).carry(0, {}, [this, socket, address] {
            connect(socket, address);
        });
        return socket;
    }

    template <class F>
    void forEachSocketOf(const Process& process, const F& action) {
        for (const auto& each : sockets_) {
            if (const auto socket = each.lock(); socket && socket->process.get() == &process) {
                action(*socket);
            }
        }
    }

private:
    std::shared_ptr<Port> listenerAt(const RpcAddress& address) const {
        const auto found = ports_.find(address);
        const auto port = found != ports_.end() ? found->second.lock() : nullptr;
        return port && !port->process->hasCrashed ? port : nullptr;
    }

    std::shared_ptr<Socket> makeSocket(const std::shared_ptr<Process>& process,
                                       const std::string& farHost) {
        if (sockets_.size() == sockets_.capacity()) {
            std::erase_if(sockets_, [](const auto& socket) { return socket.expired(); });
        }
        auto socket =
            std::make_shared<Socket>(process, farHost, link(process->host, farHost), socketBytes_);
        sockets_.push_back(socket);
        return socket;
    }

    void connect(const std::shared_ptr<Socket>& dialler, const RpcAddress& address) {
        const std::shared_ptr<Port> port = listenerAt(address);
        if (!port) {
            link(address.host, dialler->process->host).carry(0, {}, [dialler] {
                dialler->fail("connection refused");
            });
        } else if (!dialler->hasFailed()) {
            port->backlog.push_back(makeSocket(port->process, dialler->process->host));
            port->backlog.back()->answer(
                *dialler, diagram_
                              ? std::make_shared<Tap>(*diagram_, dialler->process, port->process)
                              : nullptr);
            port->onCaller();
        }
    }

    Scheduler& scheduler_;
    Duration latency_;
    std::size_t socketBytes_;
    Diagram* diagram_;
    std::map<std::pair<std::string, std::string>, Link> links_;
    std::map<std::string, std::string> aliases_;
    std::map<RpcAddress, std::weak_ptr<Port>> ports_;
    std::vector<std::weak_ptr<Socket>> sockets_;
};

} // namespace missive::detail::sim

// ---- missive/testing/sim_streams.hpp
// Streams and listeners on the simulated network.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace missive::detail::sim {

class SimStream final : public Stream {
public:
    explicit SimStream(std::shared_ptr<Socket> socket) : socket_(std::move(socket)) {}
    ~SimStream() override { socket_->close(); }

    void open(Opened done) override { socket_->open(std::move(done)); }
    void read(std::span<std::byte> into, Transferred done) override {
        socket_->read(into, std::move(done));
    }
    void write(std::span<const Bytes> pieces, Transferred done) override {
        socket_->write(pieces, std::move(done));
    }
    std::size_t tryWrite(std::span<const Bytes> pieces) override {
        return socket_->tryWrite(pieces);
    }
    void close() override { socket_->close(); }
    bool isSameHost() const override { return socket_->farHost == socket_->process->host; }
    std::string remoteName() const override { return socket_->farHost; }

private:
    std::shared_ptr<Socket> socket_;
};

class SimListener final : public Listener {
public:
    SimListener(Fabric& fabric, const std::shared_ptr<Process>& process, std::uint16_t wanted)
        : process_(process), port_(std::make_shared<Port>(Port{process})),
          number_(fabric.bind(port_, wanted)) {
        port_->onCaller = [this] { proceed(); };
    }
    ~SimListener() override { close(); }

    std::uint16_t port() const override { return number_; }

    void accept(Accepted done) override {
        onAccepted_ = std::move(done);
        proceed();
    }

    void close() override {
        if (const auto port = std::exchange(port_, nullptr)) {
            for (const auto& socket : port->backlog) {
                socket->close();
            }
        }
        proceed();
    }

private:
    void proceed() {
        if (!onAccepted_ || (port_ && port_->backlog.empty())) {
            return;
        }
        std::shared_ptr<Socket> socket;
        if (port_) {
            socket = std::move(port_->backlog.front());
            port_->backlog.pop_front();
        }
        process_->postIo([done = std::exchange(onAccepted_, {}), socket] {
            socket ? done(std::unique_ptr<Stream>(std::make_unique<SimStream>(socket)))
                   : done(RpcError(Errc::EnvStopped, "the listener was closed"));
        });
    }

    std::shared_ptr<Process> process_;
    std::shared_ptr<Port> port_; // until it is closed
    std::uint16_t number_;
    Accepted onAccepted_;
};

} // namespace missive::detail::sim

// ---- missive/testing/sim_world.hpp
// The simulated world: a fabric of hosts, and the processes that run on them.

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace missive::detail::sim {

class SimLife final : public Life {
public:
    SimLife(Fabric& fabric, std::shared_ptr<Process> process, const SimOptions& options)
        : fabric_(fabric), process_(std::move(process)), options_(options) {}

    const std::string& host() const noexcept override { return process_->host; }
    const std::string& name() const noexcept override { return process_->name; }
    Platform platform() override { return process_->platform(); }

    std::unique_ptr<Listener> listen(const IoExecutor& /*executor*/, const RpcAddress& address,
                                     const RpcEnvConfig& /*config*/) override {
        return std::make_unique<SimListener>(fabric_, process_, address.port);
    }
    std::unique_ptr<Stream> dial(const IoExecutor& /*executor*/,
                                 const RpcAddress& address) override {
        return std::make_unique<SimStream>(fabric_.dial(process_, address));
    }

    void attach(Engine& engine) override {
        Runtime& runtime = EnvEngine<>::of(engine).runtime();
        runtime.reporter.onUncaught = options_.onUncaught;
        process_->runtime = &runtime;
    }
    void detach() noexcept override { process_->runtime = nullptr; }

    void pause() override { process_->pause(); }
    void resume() override { process_->resume(); }

    void stopReading() noexcept override { process_->hasStoppedReading = true; }
    void resumeReading() override {
        process_->hasStoppedReading = false;
        fabric_.forEachSocketOf(*process_, [](Socket& socket) { socket.proceed(); });
    }

    void crash(Engine& engine) override {
        process_->hasCrashed = true;
        fabric_.forEachSocketOf(*process_, [](Socket& socket) { socket.close(); });
        process_->resume();
        abandon(EnvEngine<>::of(engine).runtime(), EnvEngine<>::of(engine).network());
    }

    void resetConnections(const std::string& farHost) override {
        fabric_.forEachSocketOf(*process_, [&](Socket& socket) {
            if (socket.farHost == farHost) {
                socket.fail("the connection was reset");
            }
        });
    }

private:
    // A shutdown that is overdue from the start, and has nobody to report to.
    static void abandon(Runtime& runtime, Network& network) {
        runtime.config.onLog = [](LogLevel /*level*/, std::string_view /*line*/) {};
        runtime.config.onDeadLetter = [](const DeadLetter& /*letter*/) {};
        runtime.reporter.onUncaught = nullptr;
        runtime.isKilled = true;
        runtime.shutdown();
        runtime.stage = Stage::Overdue;
        network.cut();
        runtime.alarms.close();
        for (const auto& cell : runtime.registry.all()) {
            cell->interrupt();
        }
    }

    Fabric& fabric_;
    std::shared_ptr<Process> process_;
    const SimOptions& options_;
};

class SimWorld final : public World {
public:
    SimWorld(std::shared_ptr<Scheduler> scheduler, SimOptions options)
        : options_(std::move(options)), scheduler_(std::move(scheduler)),
          fabric_(*scheduler_, options_.latency, options_.socketBytes,
                  options_.keepsDiagram ? &diagram_ : nullptr) {}

    std::shared_ptr<Life> startLife(const std::string& host, const std::string& name) override {
        diagram_.participant(name);
        return std::make_shared<SimLife>(fabric_, std::make_shared<Process>(scheduler_, host, name),
                                         options_);
    }

    Link& link(const std::string& from, const std::string& to) override {
        return fabric_.link(from, to);
    }
    void alias(const std::string& name, const std::string& host) override {
        fabric_.alias(name, host);
    }

    void note(const std::string& first, const std::string& last, std::string_view what) override {
        if (options_.keepsDiagram) {
            diagram_.note(first, last, what);
        }
    }
    std::string diagram() const override { return diagram_.text(); }

private:
    SimOptions options_;
    std::shared_ptr<Scheduler> scheduler_;
    Diagram diagram_;
    Fabric fabric_;
};

template <class>
std::unique_ptr<World> makeWorld(const std::shared_ptr<Scheduler>& scheduler,
                                 const SimOptions& options) {
    return std::make_unique<SimWorld>(scheduler, options);
}

} // namespace missive::detail::sim

#endif // (!defined(MISSIVE_SEPARATE_COMPILATION) || defined(MISSIVE_IMPLEMENTATION))

#if (!defined(MISSIVE_SEPARATE_COMPILATION) || defined(MISSIVE_IMPLEMENTATION)) && defined(MISSIVE_WITH_TLS)

// ---- missive/transport/tls_context.hpp
// TlsContext: the OpenSSL set-up that TlsOptions stand for.
//
// Promises: TLS 1.3 only. Each side proves itself, with a certificate or with the shared secret,
// and neither way falls back to the other. No error text holds the secret.
// Threads: a context never changes once made, so any number of streams may share it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>

#include <asio/ssl/context.hpp>
#include <asio/ssl/error.hpp>

namespace missive::detail {

class TlsContext {
public:
    static constexpr std::size_t shortestSecret = 32;

    // Throws InvalidConfig.
    explicit TlsContext(const TlsOptions& options)
        : usesSecret_(!options.secret.empty()),
          verifiesHostName_(options.verifyHostName && !usesSecret_) {
        SSL_CTX* context = context_.native_handle();
        require(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1,
                "this OpenSSL has no TLS 1.3");
        // Every connection proves itself afresh: there are no sessions to resume.
        SSL_CTX_set_num_tickets(context, 0);
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        // With a secret no authority is trusted, so this refuses every certificate.
        context_.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
        if (usesSecret_) {
            useSecret(options);
        } else {
            useCertificates(options);
        }
    }
    TlsContext(const TlsContext&) = delete;
    TlsContext& operator=(const TlsContext&) = delete;
    ~TlsContext() { OPENSSL_cleanse(key_.data(), key_.size()); }

    asio::ssl::context& asioContext() noexcept { return context_; }
    bool usesSecret() const noexcept { return usesSecret_; }
    bool verifiesHostName() const noexcept { return verifiesHostName_; }

private:
    static constexpr const char* identity = "missive";

    static void require(bool condition, std::string_view problem) {
        if (!condition) {
            ERR_clear_error();
            throw RpcError(Errc::InvalidConfig, join({"TLS: ", problem}));
        }
    }

    void useCertificates(const TlsOptions& options) {
        require(!options.caFile.empty() && !options.certificateFile.empty() &&
                    !options.keyFile.empty(),
                "set either TlsOptions::secret, or caFile, certificateFile and keyFile");
        SSL_CTX* context = context_.native_handle();
        // Otherwise an encrypted key makes OpenSSL prompt on the terminal.
        SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
        // Otherwise only an authority that has signed its own certificate can end a chain.
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
        ERR_clear_error();
        requireLoaded(SSL_CTX_load_verify_locations(context, options.caFile.c_str(), nullptr),
                      "caFile", options.caFile);
        requireLoaded(
            SSL_CTX_use_PrivateKey_file(context, options.keyFile.c_str(), SSL_FILETYPE_PEM),
            "keyFile", options.keyFile);
        requireLoaded(SSL_CTX_use_certificate_chain_file(context, options.certificateFile.c_str()),
                      "certificateFile", options.certificateFile);
        const bool matches = SSL_CTX_check_private_key(context) == 1;
        ERR_clear_error();
        require(matches,
                join({"keyFile ", printable(options.keyFile), " is not the key of certificateFile ",
                      printable(options.certificateFile)}));
    }

    static void requireLoaded(int outcome, std::string_view setting, const std::string& path) {
        if (outcome == 1) {
            return;
        }
        const unsigned long error = ERR_get_error();
        const char* reason = ERR_reason_error_string(error);
        const std::string cause =
            ERR_GET_LIB(error) == ERR_LIB_SYS
                ? std::generic_category().message(ERR_GET_REASON(error))
                : join({"it must be unencrypted PEM (", reason != nullptr ? reason : "?", ")"});
        require(false, join({"cannot load ", setting, " ", printable(path), ": ", cause}));
    }

    void useSecret(const TlsOptions& options) {
        require(options.caFile.empty() && options.certificateFile.empty() &&
                    options.keyFile.empty(),
                "set either TlsOptions::secret or the certificate files, not both");
        const std::string_view secret = trimmed(options.secret);
        require(secret.size() >= shortestSecret,
                join({"the secret must have at least ", shortestSecret,
                      " characters; `openssl rand -hex 32` makes a good one"}));
        // Hashing fits a secret of any length to the key size. The suites must use the same hash.
        SSL_CTX* context = context_.native_handle();
        require(EVP_Digest(secret.data(), secret.size(), key_.data(), nullptr, EVP_sha256(),
                           nullptr) == 1 &&
                    SSL_CTX_set_ciphersuites(
                        context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256") == 1 &&
                    SSL_CTX_set_ex_data(context, keySlot(), &key_) == 1,
                "this OpenSSL cannot use a pre-shared key");
        SSL_CTX_set_psk_client_callback(context, offerKey);
        SSL_CTX_set_psk_server_callback(context, findKey);
    }

    using Key = std::array<unsigned char, 32>;

    // Asio keeps the context's app data for itself.
    static int keySlot() {
        static const int slot = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
        return slot;
    }

    static unsigned findKey(SSL* ssl, const char* name, unsigned char* out, unsigned room) {
        const auto* key = static_cast<Key*>(SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), keySlot()));
        if (std::string_view(name) != identity || room < key->size()) {
            return 0;
        }
        std::copy(key->begin(), key->end(), out);
        return static_cast<unsigned>(key->size());
    }

    static unsigned offerKey(SSL* ssl, const char* /*hint*/, char* name, unsigned nameRoom,
                             unsigned char* out, unsigned room) {
        static_cast<void>(std::snprintf(name, nameRoom, "%s", identity));
        return findKey(ssl, name, out, room);
    }

    asio::ssl::context context_{asio::ssl::context::tls};
    Key key_{};
    bool usesSecret_;
    bool verifiesHostName_;
};

} // namespace missive::detail

// ---- missive/transport/tls_session.hpp
// TlsSession: one side of a TLS connection, with no socket. Bytes go in and bytes come out.
//
// It runs asio::ssl::stream over memory. On a socket, that class would make a system call for each
// record and could write only on its executor.
// Threads: none of its own; one caller at a time.

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <asio/ip/address.hpp>
#include <asio/ssl/stream.hpp>

namespace missive::detail {

// What asio::ssl::stream takes for its socket.
struct Ciphertext {
    using executor_type = IoExecutor;
    using lowest_layer_type = Ciphertext;

    IoExecutor executor;
    Bytes incoming{};
    ByteBuffer outgoing{};

    // NOLINTBEGIN(readability-identifier-naming): Asio's names
    IoExecutor get_executor() const { return executor; }
    Ciphertext& lowest_layer() { return *this; }

    std::size_t read_some(asio::mutable_buffer into, asio::error_code& error) {
        error = incoming.empty() ? asio::error::would_block : asio::error_code();
        const std::size_t count =
            asio::buffer_copy(into, asio::buffer(incoming.data(), incoming.size()));
        incoming = incoming.subspan(count);
        return count;
    }

    std::size_t write_some(asio::const_buffer from, asio::error_code& error) {
        error.clear();
        outgoing.append(Bytes(static_cast<const std::byte*>(from.data()), from.size()));
        return from.size();
    }
    // NOLINTEND(readability-identifier-naming)
};

class TlsSession {
public:
    // `dialledHost` is what the peer's certificate must name; none on the side that accepted.
    TlsSession(const IoExecutor& executor, std::shared_ptr<TlsContext> context,
               std::optional<std::string> dialledHost)
        : context_(std::move(context)), ssl_(Ciphertext{executor}, context_->asioContext()),
          dialledHost_(std::move(dialledHost)) {
        if (!dialledHost_) {
            // OpenSSL takes a pre-shared key for a resumed session, which an acceptor that
            // verifies its peers allows only under a context id. Any will do.
            const unsigned char id = 0;
            SSL_set_session_id_context(ssl_.native_handle(), &id, sizeof id);
        } else if (context_->verifiesHostName() && !expectHost(*dialledHost_)) {
            fail(join({"no certificate can name the host \"", printable(*dialledHost_), "\""}));
        }
    }

    // Takes bytes from the peer, once the last have been used up. They must stay valid until then.
    void receive(Bytes ciphertext) {
        ssl_.next_layer().incoming = ciphertext;
        if (!std::exchange(hasHeardPeer_, true) && !startsLikeTls(ciphertext)) {
            refusePlainPeer();
        }
    }

    // Bytes for the peer. The caller removes what it takes.
    ByteBuffer& outgoing() { return ssl_.next_layer().outgoing; }

    // Goes as far as it can, and returns whether the handshake has succeeded.
    bool handshake() {
        if (failure_) {
            return false;
        }
        asio::error_code error;
        ssl_.handshake(isDialler() ? Ssl::client : Ssl::server, error);
        // In TLS 1.3 the dialler finishes before the acceptor has judged its certificate.
        isAccepted_ = !error && (!isDialler() || context_->usesSecret());
        return succeeded(error);
    }

    // Fills `into` as far as it can. Returns 0 if it needs more from the peer, or has ended.
    std::size_t decrypt(std::span<std::byte> into) {
        std::size_t count = 0;
        asio::error_code error;
        while (count < into.size() && !hasEnded() && !error) {
            count += ssl_.read_some(asio::buffer(into.data(), into.size()) + count, error);
            isAccepted_ = isAccepted_ || count > 0;
            succeeded(error);
        }
        return count;
    }

    // Moves up to `limit` bytes to outgoing(), and returns how many.
    std::size_t encrypt(std::span<const Bytes> pieces, std::size_t limit) {
        std::size_t count = 0;
        for (Bytes piece : pieces) {
            piece = piece.first(std::min(piece.size(), limit - count));
            while (!piece.empty() && !failure_) {
                asio::error_code error;
                const std::size_t taken =
                    ssl_.write_some(asio::buffer(piece.data(), piece.size()), error);
                if (error) {
                    fail(explain(error));
                }
                piece = piece.subspan(taken);
                count += taken;
            }
        }
        return count;
    }

    bool isDialler() const noexcept { return dialledHost_.has_value(); }
    // Whether both sides are known to have accepted each other.
    bool isAccepted() const noexcept { return isAccepted_; }
    bool hasEnded() const noexcept { return peerHasClosed_ || failure_; }
    const std::optional<RpcError>& failure() const noexcept { return failure_; }

private:
    using Ssl = asio::ssl::stream<Ciphertext>;

    bool expectHost(const std::string& host) {
        SSL* ssl = ssl_.native_handle();
        X509_VERIFY_PARAM* checks = SSL_get0_param(ssl);
        std::string name(withoutBrackets(host));
        name.resize(std::min(name.size(), name.find('%'))); // an IPv6 zone
        if (X509_VERIFY_PARAM_set1_ip_asc(checks, name.c_str()) == 1) {
            return true;
        }
        if (name.ends_with('.')) {
            name.pop_back();
        }
        // RFC 9525: only alternative names count, and a wildcard stands for a whole label.
        X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        // To OpenSSL an empty name matches every host, and a leading dot every subdomain.
        return !name.empty() && !name.starts_with('.') &&
               X509_VERIFY_PARAM_set1_host(checks, name.data(), name.size()) == 1 &&
               SSL_set_tlsext_host_name(ssl, name.c_str()) == 1;
    }

    static bool startsLikeTls(Bytes first) {
        return first[0] == std::byte{SSL3_RT_HANDSHAKE} || first[0] == std::byte{SSL3_RT_ALERT};
    }

    // OpenSSL would hang up on such a peer without a word. An alert tells it that this is TLS.
    void refusePlainPeer() {
        constexpr std::array<unsigned char, 7> alert{
            SSL3_RT_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, SSL_AD_PROTOCOL_VERSION};
        if (!isDialler()) {
            outgoing().append(std::as_bytes(std::span(alert)));
        }
        fail("the peer does not speak TLS: both sides must use TlsTransport");
    }

    // Records any error that is more than a wait for the peer.
    bool succeeded(const asio::error_code& error) {
        if (error == asio::error::eof && isAccepted_) {
            peerHasClosed_ = true;
        } else if (error && error != asio::error::would_block) {
            fail(explain(error));
        }
        return !error;
    }

    // Asio takes only the first error off the thread's queue. The rest would make the
    // application's next SSL_get_error() on this thread report a failure.
    void fail(const std::string& cause) {
        ERR_clear_error();
        failure_.emplace(isAccepted_ ? Errc::ConnectionLost : Errc::AuthFailed, cause);
    }

    std::string explain(const asio::error_code& error) {
        const auto code = static_cast<unsigned long>(error.value());
        const bool isFromSsl = error.category() == asio::error::get_ssl_category();
        int reason = isFromSsl ? ERR_GET_REASON(code) : 0;
        const char* text = isFromSsl ? ERR_reason_error_string(code) : nullptr;
        std::string details = text != nullptr ? text : error.message();
        // The error alone does not tell: for a bad signature it is that of the lowest layer.
        const long result = SSL_get_verify_result(ssl_.native_handle());
        if (result != X509_V_OK && !context_->usesSecret()) {
            reason = SSL_R_CERTIFICATE_VERIFY_FAILED;
            details = X509_verify_cert_error_string(result);
            details += result == X509_V_ERR_HOSTNAME_MISMATCH ? " in its subjectAltName" : "";
        }
        return join({isAccepted_ ? "TLS failed" : meaningOf(reason), " (", details, ")"});
    }

    // Why a handshake failed, as far as OpenSSL's reason code tells.
    std::string_view meaningOf(int reason) const {
        const bool secret = context_->usesSecret();
        switch (reason) {
        case SSL_R_CERTIFICATE_VERIFY_FAILED:
            return secret ? "the peer has a certificate, but this side uses a shared secret"
                          : "the peer's certificate was refused";
        case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
            return "the peer has no certificate";
        case SSL_R_UNSUPPORTED_PROTOCOL:
        case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
            return "the peer does not speak TLS 1.3";
        case SSL_R_BINDER_DOES_NOT_VERIFY:
        case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
        case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
            return secret ? "the peer has a different secret" : "the peer refused the handshake";
        case SSL_R_NO_SHARED_CIPHER:
        case SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS:
        case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
            return secret ? "the peer offered no shared secret" : "the TLS handshake failed";
        case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
            return secret ? "the peer refused the handshake"
                          : "the peer refused the handshake; it may expect a shared secret";
        case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
        case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
            return "the peer refused this side's certificate";
        default:
            return "the TLS handshake failed";
        }
    }

    std::shared_ptr<TlsContext> context_;
    Ssl ssl_;
    std::optional<std::string> dialledHost_;
    std::optional<RpcError> failure_;
    bool hasHeardPeer_ = false;
    bool isAccepted_ = false;
    bool peerHasClosed_ = false;
};

} // namespace missive::detail

// ---- missive/transport/tls_stream.hpp
// TlsStream: carries a TlsSession's bytes over a TCP stream.
//
// Promises: what a write reports as taken has been handed to the socket, but for the rest of one
// tryWrite, which the next write finishes. close() sends no closing alert: frames carry their
// length, so a cut cannot pass for a whole message.
// Threads: as for Stream.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace missive::detail {

class TlsStream final : public Stream {
public:
    using Wire = AsioStream<TcpSocket>;

    TlsStream(std::unique_ptr<Wire> wire, std::shared_ptr<TlsContext> context,
              std::optional<std::string> dialledHost)
        : wire_(std::move(wire)),
          session_(wire_->socket().get_executor(), std::move(context), std::move(dialledHost)) {}

    void open(Opened done) override {
        opened_ = std::move(done);
        wire_->open(continueWith<Direction::Read>([this](const Result<void>& connected) {
            if (connected) {
                continueHandshake();
            } else {
                finishOpen(connected);
            }
        }));
    }

    void read(std::span<std::byte> into, Transferred done) override {
        into_ = into;
        readDone_ = std::move(done);
        if (std::optional<Result<std::size_t>> outcome = decrypt()) {
            postTo(executor(), [this, outcome] { finishRead(*outcome); });
        } else {
            readMore();
        }
    }

    void write(std::span<const Bytes> pieces, Transferred done) override {
        writeDone_ = std::move(done);
        std::unique_lock lock(mutex_);
        if (hasLostBytes_) {
            throw std::bad_alloc();
        }
        const std::size_t taken = unsent_.empty() ? encrypt(pieces) : heldBack;
        const std::optional<RpcError> failure = session_.failure();
        lock.unlock();
        if (failure) {
            postTo(executor(), [this, failure] { finishWrite(*failure); });
            return;
        }
        flush([this, taken](const Result<void>& flushed) {
            finishWrite(flushed ? Result<std::size_t>(taken) : explainFailedWrite(flushed.error()));
        });
    }

    // Bytes cannot be unencrypted when the socket has no room for them. So the last one is then
    // reported as not taken, which brings the caller back to write() to send the rest.
    std::size_t tryWrite(std::span<const Bytes> pieces) override {
        const std::lock_guard lock(mutex_);
        if (!isOpen_ || hasLostBytes_ || !unsent_.empty()) {
            return 0;
        }
        std::size_t taken = 0;
        if (ranOutOfMemory([&] { taken = encrypt(pieces); })) {
            hasLostBytes_ = true;
        }
        if (taken == 0) {
            return 0;
        }
        unsent_ = unsent_.subspan(wire_->tryWrite({&unsent_, 1}));
        return unsent_.empty() ? taken : taken - heldBack;
    }

    void close() override {
        setOpen(false);
        wire_->close();
    }

    bool isSameHost() const override { return wire_->isSameHost(); }
    std::string remoteName() const override { return wire_->remoteName(); }

private:
    using Flushed = std::function<void(const Result<void>&)>;

    static constexpr std::size_t heldBack = 1;
    static constexpr std::size_t smallestRead = std::size_t{4} << 10U;
    // Many records per system call, yet few enough to still be in the cache when it copies them.
    static constexpr std::size_t largestBatch = std::size_t{256} << 10U;

    IoExecutor executor() const { return wire_->socket().get_executor(); }

    enum class Direction : std::uint8_t { Read, Write };

    // A callback for the wire. If it runs out of memory the session cannot go on, so the stream
    // closes, and fails open() or else the transfer in that direction.
    template <Direction Way, class Step>
    struct Continuation {
        TlsStream* stream;
        Step step;

        void operator()(const auto& outcome) {
            if (ranOutOfMemory([&] { step(outcome); })) [[unlikely]] {
                stream->failForLackOfMemory(Way);
            }
        }
    };
    template <Direction Way, class Step>
    Continuation<Way, Step> continueWith(Step step) {
        return {this, std::move(step)};
    }

    void failForLackOfMemory(Direction way) {
        close();
        if (opened_) {
            finishOpen(outOfMemory(Errc::Unreachable));
        } else if (way == Direction::Read) {
            finishRead(outOfMemory(Errc::ConnectionLost));
        } else {
            finishWrite(outOfMemory(Errc::ConnectionLost));
        }
    }

    // Until the stream is open no other thread touches the session, so this takes no lock.
    void continueHandshake() {
        const bool succeeded = session_.handshake();
        takeOutgoing();
        const bool hasToldPeer = !unsent_.empty();
        flush([this, succeeded, hasToldPeer](const Result<void>& flushed) {
            if (session_.failure() && hasToldPeer && !session_.isDialler()) {
                lingerThenFail();
            } else if (session_.failure()) {
                finishOpen(*session_.failure());
            } else if (!flushed) {
                finishOpen(cutShort(flushed.error().what()));
            } else if (succeeded && wire_->socket().is_open()) {
                finishOpen({});
            } else {
                awaitHandshake(); // which also reports a close()
            }
        });
    }

    void awaitHandshake() {
        readWire([this](const Result<std::size_t>& count) {
            if (count.value_or(0U) == 0) {
                finishOpen(cutShort(count ? "closed by the peer" : count.error().what()));
                return;
            }
            session_.receive(noteReceived(*count));
            continueHandshake();
        });
    }

    static RpcError cutShort(const char* cause) {
        return {Errc::Unreachable, join({cause, " during the TLS handshake"})};
    }

    // Closing with bytes unread resets the connection, which can destroy the alert on its way.
    // A refused peer hangs up once it has the alert; one that does not meets the env's deadline.
    void lingerThenFail() {
        asio::error_code ignored;
        wire_->socket().shutdown(TcpSocket::shutdown_send, ignored);
        discardUntilClosed(largestBatch);
    }

    void discardUntilClosed(std::size_t patience) {
        readWire([this, patience](const Result<std::size_t>& count) {
            if (count && *count > 0 && *count < patience) {
                discardUntilClosed(patience - *count);
            } else {
                finishOpen(*session_.failure());
            }
        });
    }

    void finishOpen(const Result<void>& outcome) {
        setOpen(outcome.has_value());
        std::exchange(opened_, nullptr)(outcome);
    }

    // The outcome of the current read, or none if that takes more bytes from the peer.
    std::optional<Result<std::size_t>> decrypt(Bytes received = {}) {
        const std::lock_guard lock(mutex_);
        if (!isOpen_) {
            return RpcError(Errc::ConnectionLost, causeOf(asio::error::operation_aborted));
        }
        if (!received.empty()) {
            session_.receive(received);
        }
        const std::size_t count = session_.decrypt(into_);
        if (count == 0 && session_.failure()) {
            return *session_.failure();
        }
        return count > 0 || session_.hasEnded() ? std::optional(count) : std::nullopt;
    }

    void readMore() {
        readWire([this](const Result<std::size_t>& count) {
            if (count.value_or(0U) == 0) {
                finishRead(count);
            } else if (const auto outcome = decrypt(noteReceived(*count))) {
                finishRead(*outcome);
            } else {
                readMore();
            }
        });
    }

    void finishRead(const Result<std::size_t>& outcome) {
        std::exchange(readDone_, nullptr)(outcome);
    }

    template <std::invocable<const Result<std::size_t>&> Step>
    void readWire(Step step) {
        wire_->read(readSpace(), continueWith<Direction::Read>(std::move(step)));
    }

    // The buffer grows while reads fill it, and shrinks again when traffic is light.
    std::span<std::byte> readSpace() {
        const std::size_t wanted = std::clamp(4 * received_.size(), smallestRead, largestBatch);
        const bool wasFull = received_.size() == received_.capacity();
        if ((wasFull && wanted > received_.capacity()) || wanted < received_.capacity() / 16) {
            received_ = {};
            received_.reserve(wanted);
        }
        received_.clear();
        return {received_.data(), received_.capacity()};
    }

    Bytes noteReceived(std::size_t count) { return {received_.extend(count), count}; }

    // Needs mutex_.
    std::size_t encrypt(std::span<const Bytes> pieces) {
        const std::size_t taken = session_.encrypt(pieces, largestBatch);
        takeOutgoing();
        return taken;
    }

    // Sends from a second buffer, because a read may add to the session's meanwhile.
    void takeOutgoing() {
        sending_.swap(session_.outgoing());
        session_.outgoing().clear();
        if (sending_.size() < session_.outgoing().capacity() / 64) {
            session_.outgoing() = {};
        }
        unsent_ = sending_.bytes();
    }

    void flush(Flushed done) {
        wire_->write({&unsent_, 1},
                     continueWith<Direction::Write>(
                         [this, done = std::move(done)](const Result<std::size_t>& count) mutable {
                             if (!count) {
                                 done(count.error());
                             } else if (unsent_ = unsent_.subspan(*count); unsent_.empty()) {
                                 done({});
                             } else {
                                 flush(std::move(done));
                             }
                         }));
    }

    // A peer that refuses this side's certificate may hang up before its alert has been read.
    RpcError explainFailedWrite(const RpcError& error) {
        const std::lock_guard lock(mutex_);
        if (!isOpen_ || session_.isAccepted()) {
            return error;
        }
        return session_.failure().value_or(RpcError(
            Errc::AuthFailed, join({"the peer hung up without accepting this side's certificate (",
                                    error.what(), ")"})));
    }

    void finishWrite(const Result<std::size_t>& outcome) {
        std::exchange(writeDone_, nullptr)(outcome);
    }

    void setOpen(bool open) {
        const std::lock_guard lock(mutex_);
        isOpen_ = open;
    }

    std::unique_ptr<Wire> wire_;
    Opened opened_;

    Transferred readDone_;
    std::span<std::byte> into_;
    ByteBuffer received_;

    // These belong to the one write or tryWrite under way.
    Transferred writeDone_;
    ByteBuffer sending_;
    Bytes unsent_;

    std::mutex mutex_; // guards what follows, since tryWrite may race with a read or close()
    TlsSession session_;
    bool isOpen_ = false;
    bool hasLostBytes_ = false; // tryWrite ran out of memory, and leaves it to write() to say so
};

} // namespace missive::detail

// ---- missive/transport/tls_network.hpp
// Listening and dialling over TCP under TLS.

#include <memory>
#include <optional>
#include <utility>

namespace missive::detail {

class TcpUnderTls final : public AbstractTransport {
public:
    explicit TcpUnderTls(const TlsOptions& options)
        : context_(std::make_shared<TlsContext>(options)), network_(options.tcp) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& /*config*/) override {
        return TcpNetwork::listen(executor, network_.addressesToBind(address), address.port,
                                  [context = context_](TcpSocket socket) {
                                      return std::make_unique<TlsStream>(
                                          std::make_unique<TlsStream::Wire>(std::move(socket)),
                                          context, std::nullopt);
                                  });
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) override {
        return std::make_unique<TlsStream>(network_.dial(executor, address), context_,
                                           address.host);
    }

private:
    std::shared_ptr<TlsContext> context_;
    TcpNetwork network_;
};

template <class>
std::shared_ptr<AbstractTransport> makeTlsTransport(const TlsOptions& options) {
    return std::make_shared<TcpUnderTls>(options);
}

} // namespace missive::detail

#endif // (!defined(MISSIVE_SEPARATE_COMPILATION) || defined(MISSIVE_IMPLEMENTATION)) && defined(MISSIVE_WITH_TLS)

#if defined(MISSIVE_IMPLEMENTATION)

// ---- missive/src.hpp
// The engine, for a program that defines MISSIVE_SEPARATE_COMPILATION. Include this in one file.
//
// The rest of the program reaches the engine only through the functions below, the seams. Each is a
// template with an unused parameter. So by default it is compiled in the files that call it, and
// with that macro they see only its declaration, and link with what is instantiated here.

namespace missive::detail {

template std::unique_ptr<Engine> startEngine(RpcEnvConfig, const MakePlatform&, const Policies&);
template Platform makePoolPlatform(const RpcEnvConfig&);
template std::size_t usableCores();
template Metrics metricsOf(Engine&);

template std::string writeRef(Target*, const DecoderTable&);
template Ptr<Target> readRef(std::string_view, std::span<const EncoderRow>);

template FileServer& fileServerOf(const AnyEnv&, FileServerSlot&);
template FileChannel openChannelOn(const AnyEnv&, std::string_view);
template Future<void> downloadOn(const AnyEnv&, std::string_view, const FilePath&, OnProgress);

template std::shared_ptr<AbstractTransport> makeTcpTransport(TcpOptions);
template std::vector<std::string> askSystemResolver(const std::string&);

template std::unique_ptr<sim::World> sim::makeWorld(const std::shared_ptr<Scheduler>&,
                                                    const SimOptions&);

} // namespace missive::detail

#endif // defined(MISSIVE_IMPLEMENTATION)

#if defined(MISSIVE_IMPLEMENTATION) && defined(MISSIVE_WITH_TLS)

// ---- missive/transport/tls_src.hpp
// The part of src.hpp that needs OpenSSL.

namespace missive::detail {

template std::shared_ptr<AbstractTransport> makeTlsTransport(const TlsOptions&);

} // namespace missive::detail

#endif // defined(MISSIVE_IMPLEMENTATION) && defined(MISSIVE_WITH_TLS)
