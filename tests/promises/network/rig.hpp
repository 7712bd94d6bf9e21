// What the tests on the simulator share: one endpoint that does as it is told, and a node with it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <missive/testing.hpp>

namespace simulator_rig {

using namespace missive;
using namespace std::chrono_literals;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;
inline constexpr int port = 7077;

struct Note;
struct Echo;
struct Meet;
using Api = Protocol<Note, Echo, Meet>;
using Ref = RpcEndpointRef<Api>;

struct Note {
    static constexpr auto wireName = "sim.Note";
    int number = 0;
    std::string text{};
    void serialize(auto& ar) { ar(number, text); }
};

struct Echo {
    static constexpr auto wireName = "sim.Echo";
    using Reply = std::string;
    int number = 0;
    std::string text{};
    std::size_t padding = 0; // added to the reply
    void serialize(auto& ar) { ar(number, text, padding); }
};

struct Meet {
    static constexpr auto wireName = "sim.Meet";
    Ref ref;
    void serialize(auto& ar) { ar(ref); }
};

class Actor;

// What actors are to do, and what has happened to them.
struct Script {
    std::function<void(Actor&)> atStart;
    std::function<void(Actor&)> atStop;
    std::function<void(Actor&, const Note&)> atNote;
    std::function<void(Actor&, const Echo&)> atEcho;
    std::function<void(Actor&, const Ref&)> atMeet;
    Duration timePerNote{};

    std::vector<int> numbers; // of the notes and echoes handled
    std::vector<Ref> met;
    std::string events;      // '+' for a connect, '-' for a disconnect, '!' for a network error
    std::vector<Peer> peers; // one per event
};

class Actor : public RpcEndpoint<Api> {
public:
    explicit Actor(Script& script) : script_(script) {}

    void onStart() { perform(script_.atStart); }
    void onStop() { perform(script_.atStop); }

    Task<> receive(Note note) {
        script_.numbers.push_back(note.number);
        perform(script_.atNote, note);
        if (script_.timePerNote > Duration()) {
            co_await delay(script_.timePerNote);
        }
    }
    std::string receive(Echo echo) {
        script_.numbers.push_back(echo.number);
        perform(script_.atEcho, echo);
        return std::move(echo.text.append(echo.padding, '.'));
    }
    void receive(const Meet& meet) {
        script_.met.push_back(meet.ref);
        perform(script_.atMeet, meet.ref);
    }

    void onConnected(const Peer& peer) { record('+', peer); }
    void onDisconnected(const Peer& peer) { record('-', peer); }
    void onNetworkError(const RpcError& /*error*/, const Peer& peer) { record('!', peer); }

private:
    template <class Action, class... Args>
    void perform(const Action& action, const Args&... args) {
        if (action) {
            action(*this, args...);
        }
    }
    void record(char event, const Peer& peer) {
        script_.events += event;
        script_.peers.push_back(peer);
    }

    Script& script_;
};

struct Records : Script {
    Ref own;
    std::vector<DeadLetter> deadLetters;
    std::string warnings;

    std::size_t countDeadLetters() const {
        std::size_t count = 0;
        for (const DeadLetter& letter : deadLetters) {
            count += letter.count;
        }
        return count;
    }

    RpcEnvConfig hooked(RpcEnvConfig config) {
        config.onDeadLetter = [this](const DeadLetter& letter) { deadLetters.push_back(letter); };
        config.onLog = [this](LogLevel level, std::string_view line) {
            if (level == LogLevel::Warning) {
                (warnings += line) += '\n';
            }
        };
        return config;
    }
};

// A node that sets up an Actor named "actor" at each start, and keeps its records across them.
struct Machine : Records, SimNode {
    Machine(Simulator& sim, std::string_view host, RpcEnvConfig config = {.port = port})
        : SimNode(sim, host, hooked(std::move(config)), [this](SimEnv& env) {
              own = env.setupEndpoint<Actor>("actor", static_cast<Script&>(*this));
          }) {}

    Ref refAt(std::string host, std::string_view name = "actor") const {
        return (*this)->lazyEndpointRef<Api>({std::move(host), port}, name);
    }
    Ref refTo(const SimNode& other, std::string_view name = "actor") const {
        return refAt(other.host(), name);
    }
};

inline std::vector<int> upTo(int count) {
    std::vector<int> numbers(static_cast<std::size_t>(count));
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

inline void sendNotes(const Ref& to, int count, std::size_t size = 0) {
    for (int number = 0; number < count; ++number) {
        to.send(Note{number, std::string(size, 'x')});
    }
}

inline bool answers(const Ref& ref) {
    return static_cast<bool>(ref.ask(Echo{-1}).result());
}

inline RpcError errorOf(const Future<std::string>& future) {
    const Result<std::string> result = future.result();
    REQUIRE_FALSE(static_cast<bool>(result));
    return result.error();
}

inline bool mentions(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

} // namespace simulator_rig
