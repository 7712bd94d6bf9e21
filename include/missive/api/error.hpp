// RpcError: the one exception type, and the codes that callers branch on.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iosfwd>
#include <stdexcept>
#include <string>
#include <string_view>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/text.hpp>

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
    [[gnu::noinline]] RpcError(RpcError&&) noexcept = default;
    RpcError& operator=(const RpcError& other) { return *this = RpcError(other); }
    [[gnu::noinline]] RpcError& operator=(RpcError&&) noexcept = default;
    [[gnu::noinline]] ~RpcError() override = default;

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

[[gnu::cold]] inline Text textOf(const std::exception_ptr& error) {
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
