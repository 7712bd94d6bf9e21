// Intrusive reference counts: one word per handle, and no atomic operation for the last one.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <missive/detail/base/fork.hpp>

namespace missive::detail {

// Born with one reference, which `make` or `Ptr::adopt` takes over. One that a child process has
// inherited is never destroyed there.
class Counted {
public:
    Counted() = default;
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    virtual ~Counted() = default;

    [[gnu::always_inline]] bool isInherited() const noexcept { return origin_.isInherited(); }

    // Relaxed: the caller already holds a reference, so there is nothing new to see.
    void retain(std::uint32_t references = 1) noexcept {
        count_.fetch_add(references, std::memory_order_relaxed);
    }

    // For an object that no other thread has seen yet.
    void retainUnshared() noexcept {
        count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }

    // Out of line: it is everywhere, and g++ would warn of a use after free.
    [[gnu::noinline]] void release(std::uint32_t references = 1) noexcept {
        // Each release publishes its holder's writes, and whoever finds itself last acquires them.
        if ((count_.load(std::memory_order_acquire) == references ||
             count_.fetch_sub(references, std::memory_order_acq_rel) == references) &&
            !isInherited()) {
            delete this;
        }
    }

private:
    std::atomic<std::uint32_t> count_{1};
    ProcessStamp origin_;
};

template <class T>
class Ptr {
public:
    Ptr() = default;
    Ptr(std::nullptr_t) noexcept {}
    explicit Ptr(T* object) noexcept : object_(object) {
        if (object_ != nullptr) {
            object_->retain();
        }
    }
    Ptr(const Ptr& other) noexcept : Ptr(other.object_) {}
    Ptr(Ptr&& other) noexcept : object_(other.leak()) {}
    template <std::derived_from<T> U>
    Ptr(Ptr<U> other) noexcept : object_(other.leak()) {}
    Ptr& operator=(Ptr other) noexcept {
        T* const old = object_;
        object_ = other.object_;
        other.object_ = old;
        return *this;
    }
    [[gnu::always_inline]] ~Ptr() {
        if (object_ != nullptr) {
            object_->release();
        }
    }

    static Ptr adopt(T* object) noexcept {
        Ptr handle;
        handle.object_ = object;
        return handle;
    }
    T* leak() noexcept {
        T* const object = object_;
        object_ = nullptr;
        return object;
    }

    T* get() const noexcept { return object_; }
    T& operator*() const noexcept { return *object_; }
    T* operator->() const noexcept { return object_; }
    explicit operator bool() const noexcept { return object_ != nullptr; }
    bool operator==(const Ptr&) const = default;

private:
    T* object_ = nullptr;
};

template <std::derived_from<Counted> T, class... Args>
Ptr<T> make(Args&&... args) {
    return Ptr<T>::adopt(new T(std::forward<Args>(args)...));
}

} // namespace missive::detail
