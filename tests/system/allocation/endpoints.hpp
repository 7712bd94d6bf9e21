// The endpoints of the scenarios, and the record that they keep without allocating.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include <cereal/types/string.hpp>

#include <missive/missive.hpp>

namespace allocation {

using namespace missive;

// A count that a thread can wait for.
class Count {
public:
    void add(std::uint32_t amount = 1) {
        value_ += amount;
        value_.notify_all();
    }
    std::uint32_t get() const { return value_; }
    void await(std::uint32_t least) const {
        for (std::uint32_t seen = value_; seen < least; seen = value_) {
            value_.wait(seen);
        }
    }

private:
    std::atomic<std::uint32_t> value_{0};
};

struct Record {
    struct Ask {
        bool wasStarted = false;
        std::atomic<bool> mayHaveRun{true};
        Count runs;
        Count ends;
    };

    void require(bool holds, const char* promise) {
        if (!holds) {
            broken = promise;
        }
    }

    std::atomic<const char*> broken{""};
    std::array<Ask, 32> asks;
    Count successes;
    Count sendsArrived;
    Count sendsAccountedFor; // arrived, or reported as dead letters
    Count connects;
    Count disconnects;
    Count watchesEnded;
};

// The text is its number's letter, over and over.
inline std::string textFor(std::uint32_t number, std::size_t size) {
    return std::string(size, static_cast<char>('a' + number % 26)); // NOLINT(*-braced-init-list)
}
inline bool isTextFor(std::uint32_t number, std::size_t size, const std::string& text) {
    return text.size() == size && text.front() == static_cast<char>('a' + number % 26) &&
           text.compare(1, size, text, 0, size - 1) == 0;
}

struct Note {
    static constexpr auto wireName = "allocation.Note";
    std::uint32_t number = 0;
    std::uint64_t size = 0;
    std::string text;
    void serialize(auto& ar) { ar(number, size, text); }
};

struct Stop {
    static constexpr auto wireName = "allocation.Stop";
    void serialize(auto& /*ar*/) {}
};

enum class Manner : std::uint8_t { Reply, ReplyLater, Throw, Drop, Keep };

struct Echo {
    static constexpr auto wireName = "allocation.Echo";
    using Reply = std::string;
    std::uint32_t number = 0;
    Manner manner = Manner::Reply;
    std::string text;
    RpcEndpointRef<Protocol<Stop>> passenger{};
    void serialize(auto& ar) { ar(number, manner, text, passenger); }
};

struct Watch {
    using Reply = void;
    RpcEndpointRef<Protocol<Stop>> watched;
};

using Api = Protocol<Note, Echo, Stop>;

struct Service : RpcEndpoint<Api> {
    Record* record = nullptr;
    std::uint32_t nextNote = 0;
    RpcCallContext<std::string> kept{};

    void receive(const Note& note) {
        record->require(note.number >= nextNote, "sends arrive in order, and at most once");
        record->require(isTextFor(note.number, note.size, note.text), "a send arrives whole");
        nextNote = note.number + 1;
        record->sendsArrived.add();
        record->sendsAccountedFor.add();
    }

    void receiveAndReply(Echo echo, RpcCallContext<std::string> context) {
        record->asks.at(echo.number).runs.add();
        if (echo.manner == Manner::Reply) {
            context.reply(std::move(echo.text));
        } else if (echo.manner == Manner::ReplyLater) {
            delay(Timespan())
                .then([text = std::move(echo.text), context = std::move(context)](
                          const Result<void>& /*due*/) mutable { context.reply(std::move(text)); });
        } else if (echo.manner == Manner::Keep) {
            kept = std::move(context);
        } else if (echo.manner == Manner::Throw) {
            throw std::runtime_error("a failure with a text too long to be kept in place");
        }
    }

    void receive(Stop /*stop*/) const { stop(); }
    static void onError(const std::exception_ptr& /*error*/) {}
};

struct Watcher : RpcEndpoint<Protocol<Watch, Stop>> {
    Record* record = nullptr;

    Task<> receive(Watch order) const {
        co_await delay(Timespan());
        watch(order.watched, [this](const RpcError& /*reason*/) { record->watchesEnded.add(); });
    }
    void receive(Stop /*stop*/) const { stop(); }
    static void onError(const std::exception_ptr& /*error*/) {}
};

struct Doorkeeper : RpcEndpoint<Protocol<Stop>> {
    Record* record = nullptr;

    void receive(Stop /*stop*/) const { stop(); }
    void onConnected(const Peer& /*peer*/) const { record->connects.add(); }
    void onDisconnected(const Peer& /*peer*/) const { record->disconnects.add(); }
};

} // namespace allocation
