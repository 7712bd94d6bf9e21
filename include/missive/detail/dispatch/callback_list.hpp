// CallbackList: the pending callbacks of an endpoint. A ring, oldest first.
#pragma once

#include <utility>

#include <missive/detail/dispatch/callback.hpp>

namespace missive::detail {

class CallbackList {
public:
    void add(Callback& callback) noexcept {
        if (first_ == nullptr) {
            first_ = callback.earlier_ = callback.later_ = &callback;
            return;
        }
        callback.later_ = first_;
        callback.earlier_ = std::exchange(first_->earlier_, &callback);
        callback.earlier_->later_ = &callback;
    }

    void remove(Callback& callback) noexcept {
        callback.earlier_->later_ = callback.later_;
        callback.later_->earlier_ = callback.earlier_;
        if (first_ == &callback) {
            first_ = callback.later_ != &callback ? callback.later_ : nullptr;
        }
    }

    Callback* pop() noexcept {
        Callback* const first = first_;
        if (first != nullptr) {
            remove(*first);
        }
        return first;
    }

    // Moves those that travel through the mailbox to a list of their own.
    CallbackList takeMailboxBound() noexcept {
        CallbackList all = std::exchange(*this, {});
        CallbackList taken;
        while (Callback* const callback = all.pop()) {
            (callback->bypassesMailbox ? *this : taken).add(*callback);
        }
        return taken;
    }

private:
    Callback* first_ = nullptr;
};

} // namespace missive::detail
