// RpcCallContext<R>: the right, and the duty, to answer one ask.
//
// Threads: move-only, usable from any. It may outlive its endpoint and its env.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include <missive/api/future.hpp>
#include <missive/detail/base/footprint.hpp>
#include <missive/detail/dispatch/envelope.hpp>
#include <missive/detail/dispatch/promise.hpp>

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

    // Memory that is kept for the peer, beyond its messages that have not been credited.
    virtual void addRecord(std::uint64_t cost) noexcept = 0;
    virtual void removeRecord(std::uint64_t cost) noexcept = 0;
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
            weigh(heapBytesOf<false>(value));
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

    // Counting a smaller one would cost more than it could save.
    void weigh(std::size_t size) const noexcept {
        constexpr std::size_t smallest = 4096;
        constexpr std::size_t largest = std::numeric_limits<std::uint32_t>::max();
        if (size >= smallest) [[unlikely]] {
            promise().replyBytes = static_cast<std::uint32_t>(size < largest ? size : largest);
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
