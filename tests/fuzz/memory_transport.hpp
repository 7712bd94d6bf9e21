// A transport without sockets or threads, whose far ends a fuzzer moves by hand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <asio/post.hpp>

#include <missive/transport/transport.hpp>

namespace wire_test {

// One connection, as its far end sees it.
struct Pipe {
    std::string toEnv;
    std::string fromEnv;
    std::size_t mostPerRead = SIZE_MAX;
    bool isDeaf = false;
    bool hasHungUp = false;
    bool isClosedByEnv = false;

    std::span<std::byte> readInto;
    missive::Stream::Transferred onRead;
    std::span<const missive::Bytes> writeFrom;
    missive::Stream::Transferred onWritten;

    std::size_t take(std::span<const missive::Bytes> pieces) {
        const std::size_t before = fromEnv.size();
        for (const missive::Bytes piece : pieces) {
            fromEnv += isDeaf || isBroken() ? "" : missive::asText(piece);
        }
        return fromEnv.size() - before;
    }

    bool isBroken() const { return hasHungUp || isClosedByEnv; }
};

struct Switchboard {
    // Completes what can be completed. Returns whether there was anything.
    bool advance() {
        bool hasMoved = false;
        if (onAccepted && (isClosed || !callers.empty())) {
            hasMoved = true;
            accept();
        }
        for (const auto& pipe : pipes) {
            if (pipe->onRead && (!pipe->toEnv.empty() || pipe->isBroken())) {
                hasMoved = true;
                const std::size_t count =
                    std::min({pipe->toEnv.size(), pipe->readInto.size(), pipe->mostPerRead});
                std::memcpy(pipe->readInto.data(), pipe->toEnv.data(), count);
                pipe->toEnv.erase(0, count);
                complete(pipe->onRead, pipe->isClosedByEnv ? broken() : count);
            }
            if (pipe->onWritten && (!pipe->isDeaf || pipe->isBroken())) {
                hasMoved = true;
                complete(pipe->onWritten,
                         pipe->isBroken() ? broken() : pipe->take(pipe->writeFrom));
            }
        }
        return hasMoved;
    }

    std::shared_ptr<Pipe> call() { return callers.emplace_back(addPipe()); }
    std::shared_ptr<Pipe> addPipe() { return pipes.emplace_back(std::make_shared<Pipe>()); }

    void accept();

    static missive::Result<std::size_t> broken() {
        return missive::RpcError(missive::Errc::ConnectionLost, "the pipe is closed");
    }
    void complete(missive::Stream::Transferred& done, missive::Result<std::size_t> result) const {
        asio::post(executor, [done = std::exchange(done, {}), result] { done(result); });
    }

    missive::IoExecutor executor;
    std::vector<std::shared_ptr<Pipe>> pipes;
    std::deque<std::shared_ptr<Pipe>> callers;
    missive::Listener::Accepted onAccepted;
    bool isClosed = false;
};

class MemoryStream final : public missive::Stream {
public:
    MemoryStream(missive::IoExecutor executor, std::shared_ptr<Pipe> pipe)
        : executor_(std::move(executor)), pipe_(std::move(pipe)) {}

    void open(Opened done) override {
        asio::post(executor_, [done = std::move(done)] { done({}); });
    }
    void read(std::span<std::byte> into, Transferred done) override {
        pipe_->readInto = into;
        pipe_->onRead = std::move(done);
    }
    void write(std::span<const missive::Bytes> pieces, Transferred done) override {
        pipe_->writeFrom = pieces;
        pipe_->onWritten = std::move(done);
    }
    std::size_t tryWrite(std::span<const missive::Bytes> pieces) override {
        return pipe_->take(pieces);
    }
    void close() override { pipe_->isClosedByEnv = true; }
    bool isSameHost() const override { return false; }
    std::string remoteName() const override { return "a pipe"; }

private:
    missive::IoExecutor executor_;
    std::shared_ptr<Pipe> pipe_;
};

inline void Switchboard::accept() {
    std::shared_ptr<Pipe> pipe;
    if (!isClosed) {
        pipe = callers.front();
        callers.pop_front();
    }
    asio::post(executor, [this, pipe, done = std::exchange(onAccepted, {})] {
        if (pipe) {
            done(std::unique_ptr<missive::Stream>(std::make_unique<MemoryStream>(executor, pipe)));
        } else {
            done(broken().error());
        }
    });
}

class MemoryListener final : public missive::Listener {
public:
    explicit MemoryListener(Switchboard& board) : board_(board) {}

    std::uint16_t port() const override { return 1; }
    void accept(Accepted done) override { board_.onAccepted = std::move(done); }
    void close() override { board_.isClosed = true; }

private:
    Switchboard& board_;
};

// Every address leads to a new pipe.
struct MemoryTransport {
    std::unique_ptr<missive::Listener> listen(const missive::IoExecutor& executor,
                                              const missive::RpcAddress& /*address*/,
                                              const missive::RpcEnvConfig& /*config*/) const {
        board->executor = executor;
        return std::make_unique<MemoryListener>(*board);
    }
    std::unique_ptr<missive::Stream> dial(const missive::IoExecutor& executor,
                                          const missive::RpcAddress& /*address*/) const {
        return std::make_unique<MemoryStream>(executor, board->addPipe());
    }

    Switchboard* board;
};

} // namespace wire_test
