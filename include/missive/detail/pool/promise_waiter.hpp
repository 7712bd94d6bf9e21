// PromiseWaiter: how a thread spends the time until a promise is settled. It spins first, if its
// recent waits were short.
//
// Threads: each has its own.
#pragma once

#include <thread>

#include <missive/detail/base/spin_wait.hpp>
#include <missive/detail/pool/blocking_wait.hpp>
#include <missive/detail/pool/poll_token.hpp>
#include <missive/detail/pool/spinner.hpp>

namespace missive::detail {

class PromiseWaiter {
public:
    void sleep(Promise& promise, bool maySpin) {
        if (!maySpin || !spinner_.pays() || !spinner_.spin([&] { return promise.isSettled(); })) {
            const BlockingWait wait(promise);
            spinner_.sleep([&] { wait.wait(); });
        }
    }

    // Reads the network meanwhile. The poller is lent to this thread, so its holder soon lets go.
    void poll(Promise& promise, PollToken& token, bool maySpin) {
        for (SpinWait wait; !token.tryTake(); wait.pause()) {
            if (promise.isSettled()) {
                return;
            }
        }
        Poller& poller = *token.poller();
        const auto isAnswered = [&] {
            return promise.isSettled() || (poller.poll() && promise.isSettled());
        };
        if (!maySpin || !spinner_.pays() || !spinner_.spin(isAnswered)) {
            promise.whenSettled([&poller, waiter = std::this_thread::get_id()](Promise& /*done*/) {
                if (std::this_thread::get_id() != waiter) {
                    poller.interrupt();
                }
            });
            spinner_.sleep([&] {
                while (!promise.isSettled() && !promise.failIfInherited()) {
                    poller.wait();
                }
            });
        }
        token.release();
    }

private:
    Spinner spinner_;
};

} // namespace missive::detail
