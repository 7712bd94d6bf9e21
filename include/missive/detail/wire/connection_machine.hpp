// ConnectionMachine: the life of one connection, as its reader sees it. Handshake, heartbeat and
// goodbye. It is told what has happened, and returns what to do. A violation throws RpcError.
//
// Threads: one at a time.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <missive/api/time.hpp>
#include <missive/detail/wire/hello.hpp>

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

    // A peer that is not being read cannot be heard.
    void excuseSilence() noexcept { hasHeardLately_ = true; }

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
