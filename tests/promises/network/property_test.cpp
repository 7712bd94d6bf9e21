// Random traffic and random faults, against the promises that must hold whatever happens.
//
// MISSIVE_SEEDS sets how many runs there are, and MISSIVE_SEED replays one.
#include <array>
#include <deque>
#include <list>
#include <map>

#include "support/machine.hpp"

namespace simulated_property_test {
using namespace support;
using namespace support::simulated;
using std::chrono::microseconds;

constexpr std::size_t hostCount = 3;
constexpr std::size_t namesPerHost = 2;
constexpr std::size_t targetCount = hostCount * namesPerHost;
constexpr int actionsPerRun = 60;

// A run that is played alone is drawn too.
bool isReplay() {
    return detail::sim::chosenSeed() && simSeeds(1).size() == 1;
}

std::string hostName(std::size_t host) {
    return "host" + std::to_string(host);
}
std::string targetName(std::size_t target) {
    return "target" + std::to_string(target);
}
std::size_t hostOf(std::size_t target) {
    return target / namesPerHost;
}

// The payload follows from the number, so that the receiver can tell whether it is intact.
std::string payload(int number, std::size_t size) {
    std::string text(size, static_cast<char>('a' + number % 26));
    for (std::size_t place = 0; place < size; place += 997) {
        text[place] = static_cast<char>(place / 997);
    }
    return text;
}

constexpr std::size_t theTest = targetCount;

// One env, from its start to its crash or the end of the run.
struct Life {
    std::size_t host = 0;
    bool hasCrashed = false;
    bool hasLeft = false;
    std::array<ServiceRef, targetCount> refs{};
    std::array<std::array<int, targetCount>, targetCount + 1> lastHandled{}; // by author, by target
    std::array<std::size_t, targetCount> reported{};                         // dead letters
    std::array<std::size_t, targetCount> reportedCertain{}; // those that say they never ran
    SharedScript observer{};
};

struct Message {
    Life* sender;
    std::size_t target;
    std::size_t size;
    bool isAsk;
    std::size_t author = theTest; // or the target whose handler sent it
    int timesHandled = 0;
    int timesEnded = 0;
    bool wasRefused = false; // failed, and said that it cannot have run
};

struct Watch {
    Life* watcher;
    int timesFired = 0;
};

class Run {
public:
    explicit Run(std::uint64_t seed)
        : sim_({.seed = seed,
                .latency = std::array{1us, 20us, 2000us}[seed % 3],
                .socketBytes = std::array{4 * kib, 64 * kib, 256 * kib, mib}[seed % 4],
                .keepsDiagram = isReplay()}) {
        for (std::size_t target = 0; target < targetCount; ++target) {
            prepare(scripts_[target], target);
        }
        for (std::size_t host = 0; host < hostCount; ++host) {
            nodes_.emplace_back(sim_, hostName(host), configOf(host),
                                [this, host](SimEnv& env) { boot(env, host); });
            sim_.alias("alias-" + hostName(host), nodes_.back());
        }
    }

    // Returns the promises that were broken.
    std::string play() {
        const std::uint64_t faultsInAHundred = pick<std::uint64_t>({0, 5, 15, 30});
        for (int action = 0; action < actionsPerRun; ++action) {
            sim_.random(100) < faultsInAHundred ? causeFault() : causeTraffic();
            letTimePass();
        }
        calmDown();
        checkMessages();
        checkRecovery();
        shutDown();
        checkEndings();
        if (!broken_.empty() && isReplay()) {
            broken_ += sim_.diagram();
        }
        return broken_;
    }

private:
    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[sim_.random(choices.size())];
    }

    void expect(bool holds, const char* promise, std::size_t subject) {
        if (!holds) {
            broken_ += std::string(promise) + " (" + std::to_string(subject) + ")\n";
        }
    }

    // Setting the stage.

    RpcEnvConfig configOf(std::size_t host) {
        return {.port = port,
                .threads = 1,
                .askTimeout = 5s,
                .heartbeatInterval = 1s,
                .heartbeatTimeout = 3s,
                .shutdownTimeout = pick<Duration>({1ms, 2s}),
                .mailboxCapacity = pick<std::size_t>({1, 2, 5, 1000}),
                .onDeadLetter = [this, host](const DeadLetter& letter) { onDead(host, letter); },
                .onLog =
                    [this, host](LogLevel /*level*/, std::string_view line) {
                        expect(!mentions(line, "broke the protocol"), "peers keep to the protocol",
                               host);
                    },
                .connectTimeout = 2s,
                .maxReconnectDelay = 100ms,
                .mailboxBytes = pick<std::size_t>({100, 100 * kib, mib})};
    }

    void boot(SimEnv& env, std::size_t host) {
        Life& life = *(current_[host] = &lives_.emplace_back(Life{host}));
        life.observer.onMeet = [this, &life](Actor& actor, const ServiceRef& ref) {
            Watch& watch = watches_.emplace_back(Watch{&life});
            actor.watch(ref, [&watch](const RpcError& /*reason*/) { ++watch.timesFired; });
        };
        observers_[host] = env.spawn<SuspendingActor>(&life.observer);
        for (std::size_t target = 0; target < targetCount; ++target) {
            if (hostOf(target) == host) {
                own_[target] =
                    env.setupEndpoint<SuspendingActor>(targetName(target), &scripts_[target]);
            }
            const bool usesAlias = hostOf(target) != host && sim_.random(3) == 0;
            life.refs[target] = env.lazyEndpointRef<ServiceApi>(
                {(usesAlias ? "alias-" : "") + hostName(hostOf(target)), port}, targetName(target));
        }
    }

    void prepare(SharedScript& script, std::size_t target) {
        script.timePerNote = pick<Duration>({0ms, 0ms, 1ms, 30ms});
        script.onNote = [this, target](Actor& /*actor*/, const Note& note) {
            onHandled(target, note.number, note.text);
            // Sends from handlers overfill mailboxes, and so lead to holds and to circles of them.
            while (isStormy_ && sim_.random(3) == 0) {
                send(*current_[hostOf(target)], target);
            }
        };
        script.onEcho = [this, target](Actor& /*actor*/, const Echo& echo) {
            onHandled(target, echo.number, echo.text);
        };
    }

    // Traffic.

    std::size_t someSize() {
        constexpr std::size_t aroundAFrame = 64 * kib - 60;
        return sim_.random(30) > 0
                   ? sim_.random(200)
                   : pick<std::size_t>({aroundAFrame + sim_.random(80), 9 * kib, 270 * kib});
    }

    int newMessage(Life& sender, bool isAsk) {
        messages_.push_back({&sender, sim_.random(targetCount), someSize(), isAsk});
        return static_cast<int>(messages_.size() - 1);
    }
    Message& message(int number) { return messages_[static_cast<std::size_t>(number)]; }

    void send(Life& sender, std::size_t author) {
        const int number = newMessage(sender, false);
        message(number).author = author;
        const ServiceRef& ref = sender.refs[message(number).target];
        Note note{.text = payload(number, message(number).size), .number = number};
        if (author != theTest) {
            ref.send(std::move(note));
        } else if (!ref.trySend(std::move(note))) {
            messages_.pop_back();
        }
    }

    void ask(Life& sender) {
        const int number = newMessage(sender, true);
        Message& asked = message(number);
        const std::size_t padding = someSize();
        const auto timeout = pick<Duration>({50us, 5ms, 5s, 5s});
        lastAsk_ = sender.refs[asked.target].ask(
            Echo{.text = payload(number, asked.size), .number = number, .padding = padding},
            timeout);
        lastAsk_.then([=, this, &asked, due = sim_.now() + timeout](Result<std::string> reply) {
            const auto subject = static_cast<std::size_t>(number);
            ++asked.timesEnded;
            if (reply) {
                expect(*reply == payload(number, asked.size).append(padding, '.'),
                       "a reply is intact, and its ask's own", subject);
            } else {
                asked.wasRefused = !reply.error().mayHaveRun();
                expect(reply.error().code() != Errc::Timeout || sim_.now() >= due,
                       "a timeout is never early", subject);
            }
        });
    }

    void causeTraffic() {
        const std::size_t host = sim_.random(hostCount);
        const std::uint64_t choice = sim_.random(20);
        if (choice < 10) {
            send(*current_[host], theTest);
        } else if (choice < 18) {
            ask(*current_[host]);
        } else if (choice < 19) {
            lastAsk_.abort();
        } else {
            static_cast<void>(
                observers_[host].trySend(Meet{current_[host]->refs[sim_.random(targetCount)]}));
        }
    }

    void causeFault() {
        const std::size_t host = sim_.random(hostCount);
        SimNode& node = nodes_[host];
        const SimNode& other = nodes_[(host + 1 + sim_.random(hostCount - 1)) % hostCount];
        switch (sim_.random(13)) {
        case 0:
            return sim_.partition(node, other);
        case 1:
            return sim_.breakConnections(node, other);
        case 2:
        case 3:
            return sim_.breakOneSide(node, other);
        case 4:
            return node.pause();
        case 5:
            return node.stopReading();
        case 6:
            return sim_.setBandwidth(node, other, mib);
        case 7:
            return restart(host);
        case 8:
            current_[host]->hasLeft = true;
            return node->shutdown();
        case 9:
            return replaceEndpoint(host * namesPerHost + sim_.random(namesPerHost));
        default:
            return mend(host);
        }
    }

    void restart(std::size_t host) {
        current_[host]->hasCrashed = nodes_[host].isRunning();
        nodes_[host].restart();
    }

    // The old endpoint may still be at work when the new one starts, so order ends here.
    void replaceEndpoint(std::size_t target) {
        const SimNode& node = nodes_[hostOf(target)];
        wasReplaced_[target] = true;
        node->stop(own_[target]);
        letTimePass();
        if (!current_[hostOf(target)]->hasLeft) {
            own_[target] =
                node->setupEndpoint<SuspendingActor>(targetName(target), &scripts_[target]);
        }
    }

    void mend(std::size_t host) {
        nodes_[host].resume();
        nodes_[host].resumeReading();
        for (const SimNode& other : nodes_) {
            sim_.heal(nodes_[host], other);
        }
        if (!nodes_[host].isRunning()) {
            restart(host);
        }
    }

    void letTimePass() {
        const std::uint64_t most = sim_.random(50) == 0
                                       ? 5'000'000
                                       : pick<std::uint64_t>({0, 0, 5, 30, 300, 3000, 30'000});
        sim_.advance(microseconds(sim_.random(most)));
    }

    // The second round restarts those that were still shutting down in the first.
    void calmDown() {
        isStormy_ = false;
        for (const Duration wait : {6s, 4s}) {
            for (std::size_t host = 0; host < hostCount; ++host) {
                mend(host);
            }
            sim_.advance(wait);
        }
    }

    void shutDown() {
        for (SimNode& node : nodes_) {
            node->shutdown();
        }
        for (SimNode& node : nodes_) {
            node->awaitTermination();
        }
    }

    // Checks.

    void onHandled(std::size_t target, int number, const std::string& text) {
        if (number < 0) {
            return;
        }
        Message& handled = message(number);
        const auto subject = static_cast<std::size_t>(number);
        expect(++handled.timesHandled == 1, "nothing is delivered twice", subject);
        expect(handled.target == target && text == payload(number, handled.size),
               "a message arrives intact, where it was sent", subject);
        const int last = std::exchange(handled.sender->lastHandled[handled.author][target], number);
        const bool hasNewAuthor = handled.author != theTest && wasReplaced_[handled.author];
        expect(last <= number || wasReplaced_[target] || hasNewAuthor, "order holds", subject);
    }

    void onDead(std::size_t host, const DeadLetter& letter) {
        const std::string name = RpcEndpointAddress::fromUrl(letter.target).name;
        if (name.starts_with("target")) {
            const auto target = static_cast<std::size_t>(name.back() - '0');
            current_[host]->reported[target] += letter.count;
            current_[host]->reportedCertain[target] +=
                letter.reason.mayHaveRun() ? 0 : letter.count;
        }
    }

    void checkMessages() {
        std::map<const Life*, std::array<std::size_t, targetCount>> unhandled;
        for (std::size_t number = 0; number < messages_.size(); ++number) {
            const Message& each = messages_[number];
            const bool wasKilled = each.sender->hasCrashed && each.timesEnded == 0;
            expect(!each.isAsk || each.timesEnded == 1 || wasKilled, "every ask ends exactly once",
                   number);
            expect(!each.wasRefused || each.timesHandled == 0,
                   "an ask that cannot have run has not", number);
            unhandled[each.sender][each.target] += !each.isAsk && each.timesHandled == 0 ? 1 : 0;
        }
        for (const Life& life : lives_) {
            for (std::size_t target = 0; target < targetCount; ++target) {
                const std::size_t lost = unhandled[&life][target];
                expect(life.hasCrashed || lost <= life.reported[target] ||
                           (life.hasLeft && mayHaveLostWhatItAccepted(target)),
                       "every send is delivered or reported", target);
                // A receiver also reports for senders that have left.
                expect(life.host == hostOf(target) || life.reportedCertain[target] <= lost,
                       "a dead letter that cannot have run has not", target);
            }
        }
    }

    // A sender that leaves takes what has reached the receiver's mailbox for delivered.
    bool mayHaveLostWhatItAccepted(std::size_t target) const {
        return std::ranges::any_of(lives_, [&](const Life& life) {
            return life.host == hostOf(target) && (life.hasCrashed || life.reported[target] > 0);
        });
    }

    void checkRecovery() {
        for (std::size_t host = 0; host < hostCount; ++host) {
            expect(nodes_[host]->metrics().asksPending == 0, "no ask is left pending", host);
            for (std::size_t target = 0; target < targetCount; ++target) {
                expect(answers(current_[host]->refs[target]), "refs heal", target);
            }
        }
        sim_.runUntilQuiet();
        for (std::size_t host = 0; host < hostCount; ++host) {
            const std::string& events = current_[host]->observer.events;
            expect(nodes_[host]->metrics().connections == hostCount - 1 &&
                       std::ranges::count(events, '+') - std::ranges::count(events, '-') ==
                           hostCount - 1,
                   "each peer has one connection, and counts as connected", host);
        }
        // Every watch that is left must now fire.
        for (std::size_t target = 0; target < targetCount; ++target) {
            nodes_[hostOf(target)]->stop(own_[target]);
        }
        sim_.advance(200ms);
    }

    void checkEndings() {
        for (const Watch& watch : watches_) {
            const bool lasted = current_[watch.watcher->host] == watch.watcher;
            expect(watch.timesFired == 1 || (watch.timesFired == 0 && !lasted),
                   "a watch fires once", watch.watcher->host);
        }
        for (const Life& life : lives_) {
            std::map<Peer, bool> isUp;
            for (std::size_t place = 0; place < life.observer.events.size(); ++place) {
                const char event = life.observer.events[place];
                const bool wasUp = std::exchange(isUp[life.observer.peers[place]], event != '-');
                expect(wasUp == (event != '+'), "events alternate for each peer", life.host);
            }
        }
    }

    Simulator sim_;
    std::string broken_;
    bool isStormy_ = true;
    std::list<Life> lives_;
    std::deque<Message> messages_;
    std::list<Watch> watches_;
    Future<std::string> lastAsk_;
    std::array<Life*, hostCount> current_{};
    std::array<ServiceRef, hostCount> observers_;
    std::array<SharedScript, targetCount> scripts_;
    std::array<ServiceRef, targetCount> own_;
    std::array<bool, targetCount> wasReplaced_{};
    std::deque<SimNode> nodes_;
};

TEST_CASE("the promises hold under random traffic and faults") {
    for (const std::uint64_t seed : simSeeds(300)) {
        INFO("replay this run with MISSIVE_SEED=", seed);
        const std::string broken = Run(seed).play();
        CHECK_MESSAGE(broken.empty(), broken);
    }
}

} // namespace simulated_property_test
