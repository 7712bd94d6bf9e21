// Actor: one endpoint type for most tests, since each new one costs compile time. What it does is
// set by its Script, or by the function inside a message.
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include <missive/api/metrics.hpp>
#include <missive/endpoint.hpp>

#include "support/failures.hpp"
#include "support/waiting.hpp"

namespace support {

// The messages that travel.

struct Note;
struct Echo;
struct Query;
struct Swap;
struct Ack;
using ServiceApi = missive::Protocol<Note, Echo, Query, Swap, Ack>;
using ServiceRef = missive::RpcEndpointRef<ServiceApi>;

// Written into the diary.
struct Note {
    static constexpr auto wireName = "test.Note";
    std::string text;
    void serialize(auto& ar) { ar(text); }
};

// Answered with its text.
struct Echo {
    static constexpr auto wireName = "test.Echo";
    using Reply = std::string;
    std::string text;
};

// Answered by the script, or else put aside for the test to answer.
struct Query {
    static constexpr auto wireName = "test.Query";
    using Reply = std::string;
    std::string text{};
    void serialize(auto& ar) { ar(text); }
};

// The actor keeps this ref, and answers with the one that it kept before.
struct Swap {
    static constexpr auto wireName = "test.Swap";
    using Reply = ServiceRef;
    ServiceRef ref{};
    void serialize(auto& ar) { ar(ref); }
};

// Written into the diary, and acknowledged.
struct Ack {
    static constexpr auto wireName = "test.Ack";
    using Reply = void;
    std::string text = "ack";
    void serialize(auto& ar) { ar(text); }
};

// The messages that stay in the process, and run as the actor's handlers.

struct Actor;
using Action = std::function<void(Actor&)>;

struct Do {
    Action action;
};

struct Call {
    using Reply = void;
    Action action;
};

using Coroutine = std::function<missive::Task<>(Actor&)>;

struct Await {
    using Reply = void;
    Coroutine coroutine;
};

using ActorApi = missive::Protocol<Note, Echo, Query, Swap, Ack, Do, Call, Await>;
using ActorRef = missive::RpcEndpointRef<ActorApi>;
using Context = missive::RpcCallContext<std::string>;

struct Script {
    Diary diary{}; // notes, acks, and "error: " with the text of whatever reaches onError
    Journal<std::shared_ptr<Context>> unanswered{};
    Action onStart{};
    Action onStop{};
    std::function<void(Actor&, const std::string&)> onNote{}; // in place of the diary
    std::function<void(const std::string&, Context)> onQuery{};
    std::function<void(const std::string& event, const missive::Peer&)> onNetwork{};
};

struct Actor : missive::RpcEndpoint<ActorApi> {
    explicit Actor(Script given = {}) : script(std::move(given)) {}

    void onStart() { perform(script.onStart); }
    void onStop() { perform(script.onStop); }
    void onError(const std::exception_ptr& error) const {
        try {
            std::rethrow_exception(error);
        } catch (const std::exception& thrown) {
            write(std::string("error: ") + thrown.what());
        } catch (...) {
            write("error");
        }
    }
    void onConnected(const missive::Peer& peer) const { tell("connected", peer); }
    void onDisconnected(const missive::Peer& peer) const { tell("disconnected", peer); }
    void onNetworkError(const missive::RpcError& /*error*/, const missive::Peer& peer) const {
        tell("failed", peer);
    }

    void receive(const Note& note) {
        script.onNote ? script.onNote(*this, note.text) : write(note.text);
    }
    static std::string receive(Echo echo) { return std::move(echo.text); }
    ServiceRef receive(Swap swap) { return std::exchange(kept, std::move(swap.ref)); }
    void receive(const Ack& ack) const { write(ack.text); }
    void receiveAndReply(const Query& query, Context context) const {
        if (script.onQuery) {
            script.onQuery(query.text, std::move(context));
        } else {
            script.unanswered.add(std::make_shared<Context>(std::move(context)));
        }
    }
    void receive(const Do& message) { perform(message.action); }
    void receive(const Call& message) { perform(message.action); }
    missive::Task<> receive(const Await& message) { return message.coroutine(*this); }

    void write(std::string entry) const { script.diary.add(std::move(entry)); }

    Script script;
    ServiceRef kept;
    int counter = 0;

private:
    void perform(const Action& action) {
        if (action) {
            action(*this);
        }
    }
    void tell(const std::string& event, const missive::Peer& peer) const {
        if (script.onNetwork) {
            script.onNetwork(event, peer);
        }
    }
};

inline Action writes(const std::string& entry) {
    return [entry](const Actor& actor) { actor.write(entry); };
}

inline Action throws(const std::string& text) {
    return [text](const Actor& /*actor*/) { throw std::runtime_error(text); };
}

// Runs `action` as a handler, and waits for it.
inline void within(const ActorRef& actor, Action action) {
    actor.askSync(Call{std::move(action)});
}

// Runs `coroutine` as a handler.
inline missive::Future<void> start(const ActorRef& actor, Coroutine coroutine) {
    return actor.ask(Await{std::move(coroutine)});
}

// Returns once the actor has handled everything sent to it so far.
inline void catchUp(const ServiceRef& actor) {
    actor.askSync(Echo{""});
}

// Keeps an actor blocked in a handler from construction to release. `then` ends that handler.
class Hold {
public:
    explicit Hold(const ActorRef& actor, const Action& then = [](Actor&) {}) {
        const Signal entered;
        actor.send(Do{[entered, released = released_, then](Actor& self) {
            entered.raise();
            released.await();
            then(self);
        }});
        entered.await();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { release(); }

    void release() const { released_.raise(); }

private:
    Signal released_;
};

// What an env tells its hooks.
struct Reports {
    missive::RpcEnvConfig hookedInto(missive::RpcEnvConfig config) const {
        config.onDeadLetter = [letters = deadLetters](const missive::DeadLetter& letter) {
            letters.add(letter);
        };
        config.onLog = [lines = log](missive::LogLevel /*level*/, std::string_view line) {
            lines.add(std::string(line));
        };
        return config;
    }

    std::size_t lostSends() const {
        std::size_t count = 0;
        for (const missive::DeadLetter& letter : deadLetters.entries()) {
            count += letter.count;
        }
        return count;
    }

    void awaitLine(const std::string& phrase) const {
        for (std::size_t lines = 0; !mentions(log.text(lines), phrase);) {
            ++lines;
        }
    }

    Journal<missive::DeadLetter> deadLetters;
    Diary log;
};

// How many messages the endpoint has been given, handled or not.
inline std::size_t acceptedBy(const std::string& name, const missive::Metrics& metrics) {
    for (const missive::EndpointMetrics& row : metrics.endpoints) {
        if (row.name == name) {
            return row.mailboxDepth + row.messagesHandled;
        }
    }
    return 0;
}

} // namespace support
