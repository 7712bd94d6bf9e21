// Poller: the I/O that idle workers wait in. The pool lets one thread at a time poll or wait.
#pragma once

namespace missive::detail {

class Poller {
public:
    Poller() = default;
    Poller(const Poller&) = delete;
    Poller& operator=(const Poller&) = delete;
    virtual ~Poller() = default;

    // Deals with one event, if there is one. Returns whether there was.
    virtual bool poll() noexcept = 0;

    // Sleeps until there is an event, and deals with it.
    virtual void wait() noexcept = 0;

    // Any thread: ends the current or the next wait().
    virtual void interrupt() noexcept = 0;
};

} // namespace missive::detail
