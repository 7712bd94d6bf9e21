// A worker: registers with the master, sends heartbeats, and counts what it is given.
// It registers again when it loses the master, and shuts its env down if that keeps failing.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <random>
#include <string>
#include <utility>

#include "counter.hpp"

namespace cluster {

struct WorkerOptions {
    missive::RpcAddress master;
    std::uint32_t cores = 1;
    missive::Duration retryInterval = std::chrono::seconds(1);
    missive::Duration pause{}; // over each file
};

class Worker : public missive::RpcEndpoint<WorkerApi> {
public:
    // `failure` says why it gave up, once the env has terminated.
    Worker(const Env& env, WorkerOptions options, std::string& failure)
        : env_(env), options_(std::move(options)), failure_(failure),
          id_("worker-" + std::to_string(std::time(nullptr)) + "-" + env.address().hostPort()) {
        // Workers that lose their master together must not all come back together.
        std::random_device random;
        options_.retryInterval =
            options_.retryInterval * std::uniform_int_distribution(50, 150)(random) / 100;
    }

    void onStart() { tryToRegister(0); }

    void receive(const RegisteredWorker& answer) {
        if (std::exchange(isRegistered_, true)) {
            return;
        }
        log(id_, " has registered with ", answer.master);
        retry_.cancel();
        const auto beat = [this, master = answer.master] { master.send(Heartbeat{id_}); };
        answer.master.send(WorkerLatestState{id_, running_});
        beat();
        heartbeat_ = every(answer.workerTimeout / 4, beat);
        watchMaster(answer.master, watch_);
    }

    void receive(const RegisterWorkerFailed& answer) {
        if (!isRegistered_) {
            giveUp("the master refused this worker: " + answer.reason);
        }
    }

    void receive(ReconnectWorker /*request*/) { reconnect("the master took this worker for dead"); }

    // Each count has a thread of its own, so that heartbeats go on meanwhile.
    void receiveAndReply(const CountWords& work, missive::RpcCallContext<std::uint64_t> master) {
        const auto counter = env().spawn<Counter>(missive::Isolated(), env_, options_.pause);
        ++running_;
        counter.ask(work, noTimeout).then([this, master = std::move(master)](auto words) mutable {
            --running_;
            words ? master.reply(*words) : master.sendFailure(words.error().what());
        });
        env().stop(counter);
    }

private:
    static constexpr int quickRetries = 6;
    static constexpr int slowRetries = 10;
    static constexpr int slowdown = 6;

    void watchMaster(const MasterRef& master, missive::Timer& slot) {
        slot.cancel();
        slot = watch(master, [this](const auto& why) { reconnect(why.what()); });
    }

    void reconnect(const char* why) {
        if (std::exchange(isRegistered_, false)) {
            log("registering again: ", why);
            heartbeat_.cancel();
            watch_.cancel();
            earlyWatch_.cancel();
            tryToRegister(0);
        }
    }

    void tryToRegister(int retries) {
        if (retries > quickRetries + slowRetries) {
            giveUp("the master at " + options_.master.toUrl() + " does not answer");
            return;
        }
        env_.asyncSetupEndpointRef<MasterApi>(options_.master, masterName)
            .then([this](const missive::Result<MasterRef>& master) {
                if (master) {
                    // By the time its answer is here, the name may lead to another master.
                    watchMaster(*master, earlyWatch_);
                    master->send(RegisterWorker{id_, self(), options_.cores});
                } else if (master.error().code() == missive::Errc::AuthFailed) {
                    giveUp(master.error().what());
                } else {
                    log(master.error().what());
                }
            });
        retry_ = after(options_.retryInterval * (retries < quickRetries ? 1 : slowdown),
                       [this, retries] { tryToRegister(retries + 1); });
    }

    void giveUp(std::string why) {
        failure_ = std::move(why);
        env().shutdown();
    }

    const Env& env_;
    WorkerOptions options_;
    std::string& failure_;
    std::string id_;
    bool isRegistered_ = false;
    std::uint32_t running_ = 0;
    missive::Timer retry_;
    missive::Timer heartbeat_;
    missive::Timer watch_;
    missive::Timer earlyWatch_;
};

} // namespace cluster
