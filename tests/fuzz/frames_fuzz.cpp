// Whatever its peers write, an env ends each ask once, serves the next peer, and shuts down.
//
// The input is a script. Most steps write a frame that is right but for a field or two, so that
// runs get past the handshake and the framing; others write raw bytes, or act inside the env.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include <fuzzer/FuzzedDataProvider.h>

#include <missive/asio.hpp>

#include "memory_transport.hpp"
#include "support/wire/calc.hpp"

namespace wire_test {
namespace {

using Ref = missive::RpcEndpointRef<CalcApi>;

void require(bool holds, const char* complaint) {
    if (!holds) {
        std::cerr << complaint << '\n';
        std::abort();
    }
}

// Watches each ref that it is given.
struct Watcher : Calc {
    using Calc::receive;
    Swap::Reply receive(const Swap& swap) {
        watch(swap.ref, [](const missive::RpcError& /*reason*/) {});
        return self();
    }
};

// Turns the input into frames.
class Forger {
public:
    Forger(const std::uint8_t* data, std::size_t size) : input_(data, size) {}

    bool isSpent() { return input_.remaining_bytes() == 0; }
    unsigned below(unsigned limit) { return input_.ConsumeIntegralInRange(0U, limit - 1); }
    std::string rawBytes() { return input_.ConsumeRandomLengthString(); }

    std::string greeting(bool hasDialled) {
        return hello({.id = peerId(),
                      .windowMessages = pick<std::uint64_t>({16, 1, ~0ULL}),
                      .windowBytes = pick<std::uint64_t>({mib, 1, ~0ULL}),
                      .limit = pick<std::uint64_t>({mib, 16}),
                      .host = pick<const char*>({"", "peer"}),
                      .extensions = below(2) == 0 ? "" : u64(3) + window()}) +
               (below(8) == 7 ? "" : frame(hasDialled ? Claim : Welcome, u64(below(4))));
    }

    // The pieces are read in a list, since the operands of `+` have no order.
    std::string anyFrame() {
        const auto kind = static_cast<Kind>(Goodbye + below(Window - Goodbye + 1));
        switch (kind) {
        case Open:
            return frameOf(kind, {channel(), name()});
        case Close:
            return frameOf(kind, {channel()});
        case Send:
            return frameOf(kind, {channel(), type(), payload()});
        case Ask:
            return frameOf(kind, {channel(), type(), id(), payload()});
        case Watch:
        case Notice:
            return frameOf(kind, {channel(), u64(below(32)), id(), name()});
        case Credit:
            return frameOf(kind, {channel(), u64(below(4)), u64(below(256)), u64(below(4))});
        case Debt:
            return frameOf(kind, {channel(), u64(below(4)), u64(0 - std::uint64_t{below(4)})});
        case Window:
            return frameOf(kind, {window()});
        case Reject:
            return frameOf(kind, {channel(), type(), u8(below(32))});
        case Reply:
            return frameOf(kind, {id(), payload()});
        case Failure:
        case Unwatch:
            return frameOf(kind, {id(), u8(below(32)), u8(below(2))});
        case Probe:
            return frameOf(kind, {u64(peerId()), u64(below(8)), u32(below(1U << 17U)), name()});
        case Chunk:
            return frameOf(kind, {channel(), u32(64 * kib + below(4)),
                                  rawBytes() + std::string(16 * kib * below(5), '\0')});
        default:
            return frame(kind);
        }
    }

    // A large Note, whole or in part.
    std::string chunks() {
        const std::uint32_t number = below(4);
        const std::string note = sendNote(number, std::string(64 * kib * (1 + below(2)), 'x'));
        const std::string all = inChunks(number, note, kib << below(9));
        return below(4) == 3 ? all.substr(0, below(1U << 17U)) : all;
    }

private:
    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }

    static std::string frameOf(Kind kind, std::initializer_list<std::string> fields) {
        std::string body;
        for (const std::string& field : fields) {
            body += field;
        }
        return frame(kind, body);
    }

    // One below the env's own id and one above, since crossing claims go by that.
    std::uint64_t peerId() { return pick<std::uint64_t>({2, ~1ULL}); }
    std::string channel() { return u32((1 + below(6)) % 6); }
    std::string window() { return u64(pick<std::uint64_t>({mib, 0, 200, ~0ULL})); }
    // As the env makes them: a slot, and its generation.
    std::string id() {
        const std::string slot = u32(below(4));
        return slot + u32(1 + below(3));
    }
    std::string name() {
        return pick({"calc", "stuck", "watcher", "endpoint-verifier", "nobody", ""});
    }
    std::string type() {
        return typeOf(pick({Add::wireName, Note::wireName, Fill::wireName, Swap::wireName,
                            "missive.CheckExistence"}));
    }

    std::string payload() {
        switch (below(6)) {
        case 0:
            return structOf(int64Of(std::uint64_t{1} << below(22)));
        case 1:
            return structOf(stringOf(name()));
        case 2:
            return int64Of(3);
        case 3:
            return structOf(structOf(stringOf(refText())));
        case 4:
            return structOf(rawBytes());
        default:
            return rawBytes();
        }
    }

    std::string refText() {
        std::string text = pick({"0000000000000002", "fffffffffffffffe", "0000000000000000"});
        text += pick({" missive-client://calc", " missive://calc@peer:1", "!missive://x@peer:1",
                      " missive://calc@127.0.0.1:1", " missive://stuck@env:1", ""});
        return below(4) == 3 ? text + rawBytes() : text;
    }

    FuzzedDataProvider input_;
};

class Run {
public:
    explicit Run(Forger& forger) : forger_(forger) {
        env_.setupEndpoint<Stuck>("stuck");
        pipe_ = forger_.below(16) == 15 ? board_.call() : connect(forger_.greeting(true));
    }

    void step() {
        switch (forger_.below(24)) {
        case 23:
            pipe_->toEnv += forger_.rawBytes();
            break;
        case 22:
            pipe_->toEnv += forger_.chunks();
            break;
        case 21:
            pipe_->mostPerRead = pipe_->toEnv.size() / 64 + 1 + forger_.below(64);
            settle();
            pipe_->mostPerRead = SIZE_MAX;
            break;
        case 20:
            pipe_->isDeaf = !pipe_->isDeaf;
            break;
        case 19:
            changePipe();
            break;
        case 18:
        case 17:
            actInside();
            break;
        case 16:
        case 15:
            settle();
            break;
        default:
            pipe_->toEnv += forger_.anyFrame();
        }
    }

    void finish() {
        settle();
        if (!isShuttingDown_) {
            const auto honest = connect(hello({.id = 0x600c}) + frame(Claim, u64(1)));
            // Not "calc", which sends to the refs that it is given, and so may rightly be paused.
            honest->toEnv += askAdd(3, 1, 20, 22);
            settle();
            require(honest->fromEnv.find(frame(Reply, u64(1) + int64Of(42))) != std::string::npos,
                    "an honest peer was not served");
        }
        env_.shutdown();
        settle();
        // With its peers gone, a shutdown has no reason to wait for any timer.
        std::size_t hungUp = 0;
        while (hungUp < board_.pipes.size()) { // settling may add more
            board_.pipes[hungUp++]->hasHungUp = true;
            settle();
        }
        require(env_.isTerminated(), "the shutdown hangs");
        for (const int endings : endings_) {
            require(endings == 1, "an ask did not end exactly once");
        }
    }

private:
    static missive::RpcEnvConfig config() {
        return {.advertiseAddress = "env",
                .port = 1,
                .mailboxCapacity = 8,
                .maxMessageBytes = 100 * kib,
                .onDeadLetter = [](const missive::DeadLetter& /*letter*/) {},
                .onLog = [](missive::LogLevel /*level*/, std::string_view /*line*/) {},
                .maxReconnectDelay = {},
                .mailboxBytes = 128 * kib};
    }

    void settle() {
        while (io_.poll() > 0 || board_.advance()) {
        }
    }

    std::shared_ptr<Pipe> connect(const std::string& greeting) {
        auto pipe = board_.call();
        pipe->toEnv =
            greeting + openFrame(1, "calc") + openFrame(2, "stuck") + openFrame(3, "watcher");
        return pipe;
    }

    void changePipe() {
        settle();
        switch (forger_.below(4)) {
        case 0:
            pipe_ = connect(forger_.greeting(true));
            break;
        case 1: // the newest is the env's own dial, if it has made one
            pipe_ = board_.pipes.back();
            pipe_->toEnv += forger_.greeting(false);
            break;
        case 2:
            pipe_ = board_.pipes[forger_.below(board_.pipes.size())];
            break;
        default:
            pipe_->hasHungUp = true;
        }
    }

    void actInside() {
        switch (forger_.below(8)) {
        case 7:
            isShuttingDown_ = true;
            env_.shutdown();
            break;
        case 6:
            if (!isShuttingDown_) {
                env_.stop(calc_);
                env_.setupEndpoint<Calc>("calc");
            }
            break;
        case 5:
            latest_.abort();
            break;
        case 4:
            watcher_.ask<Swap>(remote_);
            break;
        case 3:
        case 2: {
            Note note;
            note.text.resize(70 * kib * forger_.below(2));
            static_cast<void>(remote_.trySend(note));
            break;
        }
        default:
            endings_.push_back(0);
            latest_ = remote_.ask(Add{1, 2});
            latest_.then([this, index = endings_.size() - 1](auto /*sum*/) { ++endings_[index]; });
        }
    }

    Forger& forger_;
    asio::io_context io_;
    Switchboard board_;
    std::vector<int> endings_;
    missive::BasicRpcEnv<missive::CerealSerializer, MemoryTransport> env_{
        missive::runOn(io_.get_executor()), config(), {&board_}};
    Ref calc_ = env_.setupEndpoint<Calc>("calc");
    Ref watcher_ = env_.setupEndpoint<Watcher>("watcher");
    Ref remote_ = env_.lazyEndpointRef<CalcApi>({"peer", 1}, "calc");
    missive::Future<std::int64_t> latest_;
    std::shared_ptr<Pipe> pipe_;
    bool isShuttingDown_ = false;
};

} // namespace
} // namespace wire_test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    wire_test::Forger forger(data, size);
    wire_test::Run run(forger);
    constexpr int mostSteps = 256;
    for (int steps = 0; steps < mostSteps && !forger.isSpent(); ++steps) {
        run.step();
    }
    run.finish();
    return 0;
}
