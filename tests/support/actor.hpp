// Actor: the endpoint of most tests, on threads and in the simulator, since each new type costs
// compile time. What it does is set by its Script, or by the function inside a message.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <missive/endpoint.hpp>

#include "support/failures.hpp"
#include "support/reports.hpp"
#include "support/service.hpp"
#include "support/waiting.hpp"

namespace support {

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

using ActorApi = missive::Protocol<Note, Echo, Query, Swap, Meet, Ack, Do, Call, Await>;
using ActorRef = missive::RpcEndpointRef<ActorApi>;
using Context = missive::RpcCallContext<std::string>;

struct Script {
    Diary diary{}; // notes, acks, and "error: " with the text of whatever reaches onError
    Journal<std::shared_ptr<Context>> unanswered{};
    Action onStart{};
    Action onStop{};
    std::function<void(Actor&, const Note&)> onNote{}; // in place of the diary
    std::function<void(Actor&, const Echo&)> onEcho{};
    std::function<void(Actor&, const ServiceRef&)> onMeet{};
    std::function<void(const std::string&, Context)> onQuery{};
    std::function<void(const std::string& event, const missive::Peer&)> onNetwork{};
};

// A script that stays with the test, which may change it and read what has happened. Nothing locks
// it, so it is for the simulator, where the test and the handlers take turns.
struct SharedScript : Script {
    missive::Duration timePerNote{}; // for which a SuspendingActor waits

    std::vector<int> numbers; // of the notes and echoes handled
    std::vector<ServiceRef> met;
    std::string events;               // '+' for a connect, '-' for a disconnect, '!' for an error
    std::vector<missive::Peer> peers; // one for each event
};

struct Actor : missive::RpcEndpoint<ActorApi> {
private:
    Script own_;

public:
    explicit Actor(Script given = {}) : own_(std::move(given)), script(own_) {}
    explicit Actor(SharedScript* given) : script(*given), shared(given) {}
    Actor(const Actor&) = delete;
    Actor& operator=(const Actor&) = delete;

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
    void onConnected(const missive::Peer& peer) const { tell("connected", '+', peer); }
    void onDisconnected(const missive::Peer& peer) const { tell("disconnected", '-', peer); }
    void onNetworkError(const missive::RpcError& /*error*/, const missive::Peer& peer) const {
        tell("failed", '!', peer);
    }

    void receive(const Note& note) {
        record(note.number);
        script.onNote ? script.onNote(*this, note) : write(note.text);
    }
    std::string receive(Echo echo) {
        record(echo.number);
        perform(script.onEcho, echo);
        return std::move(echo.text.append(echo.padding, '.'));
    }
    void receive(const Meet& meet) {
        if (shared != nullptr) {
            shared->met.push_back(meet.ref);
        }
        perform(script.onMeet, meet.ref);
    }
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

    Script& script;
    SharedScript* shared = nullptr;
    ServiceRef kept;
    int counter = 0;

private:
    template <class... Args>
    void perform(const std::function<void(Actor&, const Args&...)>& action, const Args&... args) {
        if (action) {
            action(*this, args...);
        }
    }
    void record(int number) const {
        if (shared != nullptr) {
            shared->numbers.push_back(number);
        }
    }
    void tell(const std::string& event, char sign, const missive::Peer& peer) const {
        if (shared != nullptr) {
            shared->events += sign;
            shared->peers.push_back(peer);
        }
        if (script.onNetwork) {
            script.onNetwork(event, peer);
        }
    }
};

// An Actor that handles notes in a coroutine, so that they can take time, and has no onError.
struct SuspendingActor : Actor {
    explicit SuspendingActor(SharedScript* given) : Actor(given) {}

    using Actor::receive;
    using RpcEndpoint::onError;

    missive::Task<> receive(const Note& note) {
        Actor::receive(note);
        if (shared->timePerNote > missive::Duration()) {
            co_await delay(shared->timePerNote);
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

} // namespace support
