// IntrusiveList: a first-in, first-out list that is linked through members of its items, and so
// never allocates. With a `Previous` member, any item can be removed. It owns nothing.
#pragma once

#include <utility>

namespace missive::detail {

template <class T, T* T::* Next, T* T::* Previous = nullptr>
class IntrusiveList {
public:
    bool empty() const noexcept { return head_ == nullptr; }
    T* front() const noexcept { return head_; }
    T* back() const noexcept { return empty() ? nullptr : tail_; }

    void push(T& item) noexcept {
        item.*Next = nullptr;
        if constexpr (isDoublyLinked) {
            item.*Previous = back();
        }
        (empty() ? head_ : tail_->*Next) = &item;
        tail_ = &item;
    }

    T* pop() noexcept {
        T* const first = head_;
        if (first != nullptr) {
            unlink(*first, nullptr);
        }
        return first;
    }

    static constexpr bool isDoublyLinked = Previous != nullptr;

    void remove(T& item) noexcept
        requires isDoublyLinked
    {
        unlink(item, item.*Previous);
    }

    void pushFront(T& item) noexcept
        requires(!isDoublyLinked)
    {
        tail_ = empty() ? &item : tail_;
        item.*Next = std::exchange(head_, &item);
    }

    // `others` must not be used afterwards.
    void append(const IntrusiveList& others) noexcept
        requires(!isDoublyLinked)
    {
        if (!others.empty()) {
            (empty() ? head_ : tail_->*Next) = others.head_;
            tail_ = others.tail_;
        }
    }

    // Empties the list. Returns its first item, from which `Next` still leads to the others.
    T* take() noexcept { return std::exchange(head_, nullptr); }

private:
    void unlink(T& item, T* before) noexcept {
        T* const after = item.*Next;
        (before != nullptr ? before->*Next : head_) = after;
        if (after == nullptr) {
            tail_ = before;
        } else if constexpr (isDoublyLinked) {
            after->*Previous = before;
        }
    }

    T* head_ = nullptr;
    T* tail_ = nullptr;
};

} // namespace missive::detail
