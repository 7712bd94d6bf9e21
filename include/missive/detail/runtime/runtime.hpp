// Runtime: what the endpoints of one env share. It lives as long as any ref or future does, which
// is what makes them safe to use after the env is gone.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include <missive/api/config.hpp>
#include <missive/api/peer.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/base/sip_hash.hpp>
#include <missive/detail/pool/driver.hpp>
#include <missive/detail/runtime/alarms.hpp>
#include <missive/detail/runtime/directory.hpp>
#include <missive/detail/runtime/reporter.hpp>
#include <missive/detail/typed/env_services.hpp>

namespace missive::detail {

class LocalEndpoint;

// What a sender is slowed at, and what it is refused at.
inline Load capacityOf(const RpcEnvConfig& config) noexcept {
    return {config.mailboxCapacity, config.mailboxBytes};
}
inline Load hardLimitOf(const RpcEnvConfig& config) noexcept {
    return {config.maxBacklogMessages, config.maxBacklogBytes};
}

[[gnu::cold]] inline Cause backlogIsFull(const RpcEnvConfig& config) {
    return {Errc::Overloaded,
            join({"its backlog has reached maxBacklogMessages (", config.maxBacklogMessages,
                  ") or maxBacklogBytes (", config.maxBacklogBytes, ")"})};
}

// A handler that forks is, in the child, a plain thread.
inline const AtFork leaveContextAtFork([] { currentContext = {}; });

class Runtime : public EnvServices {
public:
    Runtime(RpcEnvConfig&& settings, std::shared_ptr<Driver> runner, std::uint64_t id)
        : EnvServices({capacityOf(settings), hardLimitOf(settings)}), config(std::move(settings)),
          driver(std::move(runner)), self{id}, alarms(*driver), reporter(config, *driver) {}

    TimePoint now() const noexcept final { return driver->now(); }

    void expireAfter(Promise& promise, const Timeout& timeout) {
        promise.prepareToArm(timeout.setting);
        alarms.armTimeout(promise, timeout.length);
    }

    // For what cannot fail through a future or a dead letter.
    void throwIfInherited() const {
        if (isInherited()) {
            throw RpcError(Errc::EnvStopped, Cause::inherited().text);
        }
    }

    // These are set before the first endpoint is, and then only read.
    RpcEnvConfig config;
    std::shared_ptr<Driver> driver;
    Peer self;
    SipKey nameKey{}; // for the names of unnamed endpoints; it never leaves the process

    Alarms alarms;
    Reporter reporter;
    Directory<LocalEndpoint> registry;
    std::atomic<std::uint64_t> failedAsks{0};
    std::atomic<std::uint64_t> timedOutAsks{0};

    // The env says how to shut down. Only the first call does it, and lets go of what it needed.
    void onShutdown(Action begin) { beginShutdown_ = std::move(begin); }
    void shutdown() final {
        if (Stage running = Stage::Running;
            !isInherited() && stage.compare_exchange_strong(running, Stage::Stopping)) {
            registry.close();
            std::exchange(beginShutdown_, {})();
        }
    }

    bool hasOwnThreads() {
        const std::lock_guard guard(mutex_);
        return driver->hasThreads() || !runners_.empty() || !driver->threads.isEmpty();
    }

    // The runners of single endpoints, until those have stopped.
    [[gnu::cold]] void adopt(std::shared_ptr<Runner> runner) {
        const std::lock_guard guard(mutex_);
        runners_[runner.get()].swap(runner);
    }
    [[gnu::cold]] void retire(Runner& runner) {
        runner.stop();
        const std::lock_guard guard(mutex_);
        runners_.erase(&runner); // its endpoint still has it
    }
    [[gnu::cold]] void reclaimRunners() {
        const std::lock_guard guard(mutex_);
        for (const auto& [runner, owner] : runners_) {
            runner->handOverTo(*driver);
        }
    }

    // The endpoints that have a hook for network events.
    [[gnu::cold]] void addListener(Cell& cell) {
        const std::lock_guard guard(mutex_);
        listeners_[cell.serial] = &cell;
    }
    [[gnu::cold]] void removeListener(const Cell& cell) {
        const std::lock_guard guard(mutex_);
        listeners_.erase(cell.serial);
    }

    // The event has the peer for its source, and so follows that peer's messages.
    [[gnu::cold]] void tellListeners(const NetworkEvent& event) {
        RetryingVector<Ptr<Cell>> cells;
        std::unique_lock guard(mutex_);
        for (const auto& [serial, cell] : listeners_) {
            cells.emplace_back(cell);
        }
        guard.unlock();
        for (const Ptr<Cell>& cell : cells) {
            cell->notify(makeTask([event](Behaviour* object) { object->onEvent(event); },
                                  event.peer.id | peerBit));
        }
    }

private:
    Action beginShutdown_;
    std::mutex mutex_; // guards the rest
    RetryingMap<std::uint64_t, Cell*> listeners_;
    RetryingMap<Runner*, std::shared_ptr<Runner>> runners_;
};

inline Runtime& runtimeOf(const Target& target) noexcept {
    return static_cast<Runtime&>(target.dispatcher());
}

[[gnu::cold]] inline RpcError sendError(const std::string& uri, std::string_view message,
                                        const Cause& cause) {
    return {cause.code,
            join({"sending ", message.empty() ? "messages" : message, " to ", uri, " failed"}),
            printable(cause.text), cause.mayHaveRun};
}

[[gnu::cold]] inline void reportDeadLetters(Runtime& runtime, const std::string& uri,
                                            std::string_view message, const Cause& cause,
                                            std::size_t count = 1) {
    runtime.reporter.deadLetter(retrying([&] {
        return DeadLetter{uri, std::string(message), sendError(uri, message, cause), count};
    }));
}

} // namespace missive::detail
