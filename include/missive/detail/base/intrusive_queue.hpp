// IntrusiveQueue: first in, first out, linked through the `Next` member of what it holds.
#pragma once

#include <utility>

namespace missive::detail {

template <class T, T* T::* Next>
class IntrusiveQueue {
public:
    bool empty() const noexcept { return head_ == nullptr; }

    void push(T& item) noexcept {
        item.*Next = nullptr;
        (empty() ? head_ : tail_->*Next) = &item;
        tail_ = &item;
    }
    void pushFront(T& item) noexcept {
        tail_ = empty() ? &item : tail_;
        item.*Next = std::exchange(head_, &item);
    }

    // `others` is left with links into this queue, so it must not be used again.
    void append(const IntrusiveQueue& others) noexcept {
        if (!others.empty()) {
            (empty() ? head_ : tail_->*Next) = others.head_;
            tail_ = others.tail_;
        }
    }

    T* pop() noexcept { return empty() ? nullptr : std::exchange(head_, head_->*Next); }

    // The first that matches. There must be one.
    template <class Matches>
    T* popFirst(const Matches& matches) noexcept {
        if (matches(*head_)) {
            return pop();
        }
        T* before = head_;
        while (!matches(*(before->*Next))) {
            before = before->*Next;
        }
        T* const found = std::exchange(before->*Next, before->*Next->*Next);
        tail_ = tail_ == found ? before : tail_;
        return found;
    }

    // Empties the queue into a chain, with `rest` behind it.
    T* take(T* rest = nullptr) noexcept {
        if (empty()) {
            return rest;
        }
        if (rest != nullptr) {
            tail_->*Next = rest;
        }
        return std::exchange(head_, nullptr);
    }

private:
    T* head_ = nullptr;
    T* tail_ = nullptr;
};

} // namespace missive::detail
