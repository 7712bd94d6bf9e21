// The master: knows which workers are alive, and hands each file to one with a free core.
// The files of a worker that is lost go to another.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "protocol.hpp"

namespace cluster {

struct MasterOptions {
    missive::Duration workerTimeout = std::chrono::seconds(60);
    missive::Duration patience = std::chrono::seconds(10); // with work, but no worker
};

class Master : public missive::RpcEndpoint<MasterApi> {
public:
    explicit Master(MasterOptions options) : options_(options) {}

    void onStart() {
        every(options_.workerTimeout, [this] { sweep(); });
    }

    BoundPorts receive(BoundPortsRequest /*request*/) const { return {self().address().port}; }

    std::vector<WorkerSummary> receive(RequestWorkers /*request*/) const {
        std::vector<WorkerSummary> all;
        all.reserve(workers_.size());
        for (const auto& [id, worker] : workers_) {
            all.push_back({id, worker.isAlive});
        }
        return all;
    }

    void receive(const RegisterWorker& request) {
        const auto holder = std::ranges::find_if(workers_, [&](const auto& known) {
            return known.second.isAlive && known.second.ref == request.worker;
        });
        if (holder != workers_.end() && holder->first != request.id) {
            request.worker.send(RegisterWorkerFailed{holder->first + " has the same address"});
            return;
        }
        WorkerInfo& worker = workers_[request.id];
        request.worker.send(RegisteredWorker{self(), options_.workerTimeout, worker.isAlive});
        if (!worker.isAlive) {
            const auto onGone = [this, id = request.id](const auto& why) { lose(id, why.what()); };
            worker = {request.worker, request.cores, true, watch(request.worker, onGone)};
            log("registered ", request.id);
            schedule();
        }
    }

    void receive(const WorkerLatestState& state) const {
        log(state.id, " was counting ", state.running, " files when it registered");
    }

    void receive(const Heartbeat& heartbeat) {
        if (const auto known = workers_.find(heartbeat.id); known == workers_.end()) {
            log("ignored a heartbeat from unknown ", heartbeat.id);
        } else if (WorkerInfo& worker = known->second; worker.isAlive) {
            worker.silentSweeps = 0;
        } else {
            worker.ref.send(ReconnectWorker{});
        }
    }

    void receiveAndReply(CountWords work, missive::RpcCallContext<std::uint64_t> client) {
        waiting_.push_back({std::move(work), std::move(client), ++jobsSeen_});
        schedule();
    }

private:
    static constexpr int sweepsUntilDead = 2; // the first may follow a heartbeat at once
    static constexpr int sweepsUntilForgotten = 17;
    static constexpr int maxAttempts = 4; // in case it is the file that kills the workers

    struct Job {
        CountWords work;
        missive::RpcCallContext<std::uint64_t> client;
        std::uint64_t number = 0;
        int attempts = 0;
    };

    struct WorkerInfo {
        WorkerRef ref;
        std::uint32_t cores = 0;
        bool isAlive = false;
        missive::Timer watch{};
        int silentSweeps = 0;
        std::map<std::uint64_t, missive::Future<std::uint64_t>> running{}; // by job number
    };

    void schedule() {
        bool hasWorkers = false;
        for (auto& [id, worker] : workers_) {
            hasWorkers |= worker.isAlive;
            while (worker.isAlive && worker.running.size() < worker.cores && !waiting_.empty()) {
                assign(id, std::move(waiting_.front()));
                waiting_.pop_front();
            }
        }
        if (hasWorkers || waiting_.empty()) {
            giveUp_.cancel();
            isStarving_ = false;
        } else if (!std::exchange(isStarving_, true)) {
            giveUp_ = after(options_.patience, [this] {
                isStarving_ = false;
                for (Job& job : std::exchange(waiting_, {})) {
                    job.client.sendFailure("the master has no workers; start one");
                }
            });
        }
    }

    void assign(const std::string& id, Job job) {
        WorkerInfo& worker = workers_.at(id);
        const auto& count = worker.running[job.number] = worker.ref.ask(job.work, noTimeout);
        count.then([this, id, job = std::move(job)](missive::Result<std::uint64_t> words) mutable {
            if (words || words.error().code() == missive::Errc::HandlerFailed) {
                workers_.at(id).running.erase(job.number);
                words ? job.client.reply(*words) : job.client.sendFailure(words.error().what());
            } else {
                if (words.error().code() != missive::Errc::Aborted) { // as lose() does
                    lose(id, words.error().what());
                }
                retry(std::move(job));
            }
            schedule();
        });
    }

    void retry(Job job) {
        if (++job.attempts == maxAttempts) {
            job.client.sendFailure("every worker that took the file was lost");
        } else {
            log("rescheduling ", job.work.uri);
            waiting_.push_front(std::move(job));
        }
    }

    void lose(const std::string& id, const char* why) {
        if (WorkerInfo& worker = workers_.at(id); std::exchange(worker.isAlive, false)) {
            log(id, " is dead: ", why);
            worker.watch.cancel();
            for (const auto& [number, count] : std::exchange(worker.running, {})) {
                count.abort();
            }
        }
    }

    void sweep() {
        for (auto& [id, worker] : workers_) {
            if (++worker.silentSweeps >= sweepsUntilDead) {
                lose(id, "it has sent no heartbeat");
            }
        }
        std::erase_if(workers_, [](const auto& known) {
            return known.second.silentSweeps >= sweepsUntilForgotten;
        });
    }

    MasterOptions options_;
    std::map<std::string, WorkerInfo> workers_;
    std::deque<Job> waiting_;
    std::uint64_t jobsSeen_ = 0;
    bool isStarving_ = false;
    missive::Timer giveUp_;
};

} // namespace cluster
