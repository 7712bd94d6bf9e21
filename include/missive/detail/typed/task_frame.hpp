// TaskFrame: a Task's place in a chain of tasks that await each other.
//
// A chain may be deeper than the stack, and compilers make tail calls only when they optimise. So
// no task resumes or destroys another by a nested call: a loop does both.
//
// Threads: one at a time, except for the end of the outermost task.
#pragma once

#include <atomic>
#include <concepts>
#include <coroutine>
#include <utility>

#include <missive/detail/base/suspension.hpp>

namespace missive::detail {

class TaskFrame {
public:
    Suspension suspension() const noexcept { return {self_, handler_}; }
    bool hasStarted() const noexcept { return hasStarted_; }

    // Runs the first task of a chain. Returns whether `caller` must wait for it.
    bool startOutermost(const Suspension& caller) noexcept {
        hasStarted_ = true;
        caller_ = caller.coroutine;
        handler_ = caller.handler;
        runLoop(*this);
        return !arrive();
    }

    // `owner` is the Task's pointer to this frame.
    void startWithin(TaskFrame& parent, TaskFrame*& owner) noexcept {
        hasStarted_ = true;
        handler_ = parent.handler_;
        owner_ = &owner;
        parent_ = &parent;
        parent.child_ = this;
        parent.transferTo(*this);
    }

    // Returns the coroutine to go on with.
    std::coroutine_handle<> finish() noexcept {
        if (parent_ == nullptr) {
            return arrive() ? caller_ : std::noop_coroutine();
        }
        parent_->child_ = nullptr;
        transferTo(*std::exchange(parent_, nullptr));
        return std::noop_coroutine();
    }

    // Hands this suspended frame to something outside the chain, which may resume it on any thread.
    // `suspend` returns false, or throws, if it has not taken the frame after all.
    template <std::predicate Suspend>
    bool leaveLoop(const Suspend& suspend) {
        TaskFrame** const loop = std::exchange(loop_, nullptr);
        try {
            if (suspend()) {
                return true;
            }
        } catch (...) {
            loop_ = loop;
            throw;
        }
        loop_ = loop;
        return false;
    }

    // This frame is suspended, and `next` is to run. Either may be gone when this returns.
    void transferTo(TaskFrame& next) noexcept {
        if (TaskFrame** const loop = std::exchange(loop_, nullptr)) {
            *loop = &next;
        } else {
            runLoop(next);
        }
    }

    // A frame may also own tasks that it is not awaiting, such as its parameters. Those are
    // destroyed by nested calls up to a depth, and beyond it one after the other.
    void destroy() noexcept {
        constexpr unsigned deepestNesting = 32;
        static constinit thread_local unsigned nesting = 0;
        static constinit thread_local TaskFrame* putOff = nullptr; // linked through parent_
        if (parent_ != nullptr) {
            parent_->child_ = nullptr;
        }
        if (nesting == deepestNesting) {
            parent_ = std::exchange(putOff, this);
            return;
        }
        ++nesting;
        destroyChain();
        while (putOff != nullptr) {
            std::exchange(putOff, putOff->parent_)->destroyChain();
        }
        --nesting;
    }

protected:
    void attach(std::coroutine_handle<> self) noexcept { self_ = self; }

private:
    static void runLoop(TaskFrame& first) noexcept {
        for (TaskFrame* next = &first; next != nullptr;) {
            TaskFrame& frame = *std::exchange(next, nullptr);
            frame.loop_ = &next;
            frame.self_.resume();
        }
    }

    // The task's end and its caller's suspension meet here, and the second goes on with the
    // caller. So a task that ends at once returns like a function. Acquire and release hand over
    // the result.
    bool arrive() noexcept { return oneHasArrived_.exchange(true, std::memory_order_acq_rel); }

    // Innermost first, as a stack unwinds.
    void destroyChain() noexcept {
        TaskFrame* frame = this;
        while (frame->child_ != nullptr) {
            frame = frame->child_;
        }
        for (bool isLast = false; !isLast;) {
            isLast = frame == this;
            if (!isLast) {
                *frame->owner_ = nullptr;
            }
            const std::coroutine_handle<> doomed = std::exchange(frame, frame->parent_)->self_;
            doomed.destroy();
        }
    }

    std::coroutine_handle<> self_;
    std::coroutine_handle<> caller_; // of the outermost task
    const CoroutineHandler* handler_ = nullptr;
    TaskFrame* parent_ = nullptr; // while it awaits this one
    TaskFrame* child_ = nullptr;
    TaskFrame** owner_ = nullptr;
    TaskFrame** loop_ = nullptr; // where the loop that resumed this frame looks for the next
    std::atomic<bool> oneHasArrived_{false};
    bool hasStarted_ = false;
};

} // namespace missive::detail
