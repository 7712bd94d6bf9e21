// RetryingVector: a vector that waits for memory when there is none. See allocation.hpp.
//
// It is the part of std::vector that the engine needs, which g++ compiles in a quarter of the time.
// Moving a T must not throw.
//
// Threads: one at a time.
#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include <missive/detail/base/allocation.hpp>

namespace missive::detail {

template <class T>
class RetryingVector {
public:
    RetryingVector() = default;
    RetryingVector(const RetryingVector& other) : RetryingVector() {
        for (const T& item : other) {
            push_back(item);
        }
    }
    RetryingVector(RetryingVector&& other) noexcept { take(other); }
    RetryingVector& operator=(RetryingVector other) noexcept {
        release();
        take(other);
        return *this;
    }
    ~RetryingVector() { release(); }

    bool empty() const noexcept { return end_ == begin_; }
    std::size_t size() const noexcept { return static_cast<std::size_t>(end_ - begin_); }

    // Like a span, it gives write access even if it is const.
    T* begin() const noexcept { return begin_; }
    T* end() const noexcept { return end_; }
    T& front() const noexcept { return *begin_; }
    T& back() const noexcept { return end_[-1]; }
    T& operator[](std::size_t index) const noexcept { return begin_[index]; }

    void push_back(T item) {
        if (end_ == limit_) [[unlikely]] {
            grow();
        }
        ::new (static_cast<void*>(end_++)) T(std::move(item));
    }
    template <class... Args>
    T& emplace_back(Args&&... args) {
        push_back(T(std::forward<Args>(args)...));
        return back();
    }
    void pop_back() noexcept { (--end_)->~T(); }

    // It keeps the order of the others.
    void erase(T* place) noexcept {
        for (; place + 1 != end_; ++place) {
            *place = std::move(place[1]);
        }
        pop_back();
    }

    // It keeps its memory.
    void clear() noexcept {
        while (!empty()) {
            pop_back();
        }
    }

private:
    void take(RetryingVector& other) noexcept {
        begin_ = other.begin_;
        end_ = other.end_;
        limit_ = other.limit_;
        other.begin_ = other.end_ = other.limit_ = nullptr;
    }

    [[gnu::noinline]] void release() noexcept {
        clear();
        ::operator delete(static_cast<void*>(begin_));
    }

    [[gnu::noinline]] void grow() {
        static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
        const std::size_t capacity = 2 * size() + 1;
        // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
        T* const larger = static_cast<T*>(allocateOrWait(capacity * sizeof(T)));
        T* filled = larger;
        for (T& item : *this) {
            ::new (static_cast<void*>(filled++)) T(std::move(item));
        }
        release();
        begin_ = larger;
        end_ = filled;
        limit_ = larger + capacity;
    }

    T* begin_ = nullptr;
    T* end_ = nullptr;
    T* limit_ = nullptr;
};

} // namespace missive::detail
