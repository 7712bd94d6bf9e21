// ThreadGroup: the threads of one env, which come and go, and are all waited for at its end.
//
// A thread outlasts its function by the destructors of its thread_local objects, and those may use
// the env. So nobody who has work to do joins one: a thread that ends joins the one that ended
// before it, and join() the last.
//
// Threads: any, except that join() is for one at a time that is not in the group.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/system.hpp>
#include <missive/detail/base/thread_state.hpp>

namespace missive::detail {

[[gnu::visibility("default")]] inline constinit thread_local const void* currentThreadGroup =
    nullptr;

class ThreadGroup {
public:
    // Without `state`, the thread inherits the caller's. Throws std::system_error.
    [[gnu::cold]] void start(std::string name, Action body, const ThreadState* state = nullptr) {
        std::list<std::thread> started(1);
        Action main = [members = members_, self = started.begin(), name = std::move(name),
                       body = std::move(body)] {
            nameThisThread(name);
            currentThreadGroup = members.get();
            const ProcessStamp origin;
            body();
            if (!origin.isInherited()) {
                members->leave(self);
            }
        };
        const std::lock_guard guard(members_->mutex);
        started.front() =
            state != nullptr ? state->startThread(std::move(main)) : std::thread(std::move(main));
        members_->running.splice(members_->running.end(), started);
    }

    // Also true in the destructors of a member's thread_local objects.
    bool hasThisThread() const noexcept { return currentThreadGroup == members_.get(); }

    [[gnu::cold]] bool isEmpty() const {
        const std::lock_guard guard(members_->mutex);
        return members_->running.empty() && !members_->lastEnded.joinable();
    }

    [[gnu::cold]] void join() {
        std::unique_lock guard(members_->mutex);
        members_->changed.wait(guard, [&] { return members_->running.empty(); });
        members_->replaceLastEnded({}, guard);
    }

private:
    struct Members final : Counted {
        // A thread that was started too late to be waited for ends by itself.
        ~Members() override {
            if (lastEnded.joinable()) {
                lastEnded.detach();
            }
        }

        [[gnu::cold]] void leave(std::list<std::thread>::iterator member) {
            std::unique_lock guard(mutex);
            std::thread thread = std::move(*member);
            running.erase(member);
            changed.notify_all();
            replaceLastEnded(std::move(thread), guard);
        }

        void replaceLastEnded(std::thread thread, std::unique_lock<std::mutex>& guard) {
            lastEnded.swap(thread);
            guard.unlock();
            if (thread.joinable()) {
                thread.join();
            }
        }

        std::mutex mutex; // guards the rest
        std::condition_variable changed;
        std::list<std::thread> running;
        std::thread lastEnded;
    };

    Ptr<Members> members_ = make<Members>();
};

} // namespace missive::detail
