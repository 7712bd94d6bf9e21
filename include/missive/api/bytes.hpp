// ByteBuffer, which serializers append to, and little-endian access to raw bytes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include <missive/detail/base/large_blocks.hpp>
#include <missive/detail/base/pooled.hpp>
#include <missive/detail/base/size_limit.hpp>

namespace missive {

namespace detail {
class LimitedGrowth;
} // namespace detail

using Bytes = std::span<const std::byte>;

// A growable run of bytes. Unlike std::vector, it does not zero what is about to be overwritten.
class ByteBuffer {
public:
    ByteBuffer() = default;
    ByteBuffer(ByteBuffer&& other) noexcept { swap(other); }
    ByteBuffer& operator=(ByteBuffer&& other) noexcept {
        ByteBuffer(std::move(other)).swap(*this);
        return *this;
    }
    ByteBuffer(const ByteBuffer&) = delete;
    ByteBuffer& operator=(const ByteBuffer&) = delete;
    ~ByteBuffer() {
        if (data_ != nullptr) {
            deallocate();
        }
    }

    std::byte* data() noexcept { return data_; }
    const std::byte* data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    std::size_t capacity() const noexcept { return capacity_; }
    bool empty() const noexcept { return size_ == 0; }
    Bytes bytes() const noexcept { return {data(), size_}; }

    // Adds `count` bytes for the caller to fill. Earlier pointers into the buffer become invalid.
    [[gnu::always_inline]] std::byte* extend(std::size_t count) {
        if (count > capacity_ - size_) [[unlikely]] {
            grow(count);
        }
        return data() + std::exchange(size_, size_ + count);
    }

    void append(Bytes more) {
        if (!more.empty()) {
            std::memcpy(extend(more.size()), more.data(), more.size());
        }
    }
    void append(std::string_view text) { append(std::as_bytes(std::span(text))); }

    void truncate(std::size_t size) noexcept { size_ = std::min(size, size_); }
    void clear() noexcept { size_ = 0; }

    [[gnu::noinline]] void reserve(std::size_t capacity) {
        if (capacity > capacity_) {
            if (limit_ != nullptr) {
                limit_->check(0, capacity);
            }
            moveTo(capacity);
        }
    }

    void swap(ByteBuffer& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        std::swap(capacity_, other.capacity_);
    }

private:
    friend detail::LimitedGrowth;

    static constexpr std::size_t smallest = 256;

    [[gnu::noinline]] void moveTo(std::size_t capacity) {
        ByteBuffer grown;
        grown.allocate(capacity);
        grown.size_ = size_;
        std::copy_n(data_, size_, grown.data_);
        swap(grown);
    }

    [[gnu::always_inline]] void allocate(std::size_t capacity) {
        const std::span<std::byte> block =
            capacity >= detail::LargeBlocks::smallest
                ? detail::LargeBlocks::allocate(capacity)
                : std::span(static_cast<std::byte*>(detail::BlockPool::allocate(capacity)),
                            capacity);
        data_ = block.data();
        capacity_ = block.size();
    }

    [[gnu::noinline]] void deallocate() noexcept {
        if (capacity_ >= detail::LargeBlocks::smallest) {
            detail::LargeBlocks::deallocate({data_, capacity_});
        } else {
            detail::BlockPool::deallocate(data_, capacity_);
        }
    }

    // Most buffers only ever need their first block.
    [[gnu::noinline]] void grow(std::size_t count) {
        (data_ == nullptr && count <= smallest) ? allocate(smallest) : growFurther(count);
    }

    // The slack lets a few small fields follow a large one without another copy.
    [[gnu::noinline]] void growFurther(std::size_t count) {
        std::size_t doubled = 2 * capacity_;
        if (limit_ != nullptr) {
            limit_->check(size_, count);
            doubled = std::min(doubled, limit_->most());
        }
        moveTo(std::max(size_ + count + smallest, doubled));
    }

    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    std::size_t capacity_ = 0;
    detail::SizeLimit* limit_ = nullptr; // stays with this object when the bytes move
};

inline std::string_view asText(Bytes bytes) noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

namespace detail {

// While this lives, the buffer may grow by about `bytes`. Only growing looks at the limit, so
// appending costs what it always does, and the caller checks the exact size at the end.
class LimitedGrowth : public SizeLimit {
public:
    LimitedGrowth(ByteBuffer& buffer, std::size_t bytes) noexcept
        : SizeLimit(buffer.size() + bytes), buffer_(buffer) {
        buffer_.limit_ = this;
    }
    LimitedGrowth(const LimitedGrowth&) = delete;
    LimitedGrowth& operator=(const LimitedGrowth&) = delete;
    ~LimitedGrowth() { buffer_.limit_ = nullptr; }

private:
    ByteBuffer& buffer_;
};

static_assert(std::endian::native == std::endian::little,
              "missive's wire format is little-endian, and so must the machine be.");

template <class T>
    requires std::is_trivially_copyable_v<T>
void store(std::byte* to, const T& value) noexcept {
    std::memcpy(to, &value, sizeof value);
}

template <class T>
    requires std::is_trivially_copyable_v<T>
T load(const std::byte* from) noexcept {
    T value;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    std::memcpy(static_cast<void*>(&value), from, sizeof value);
    return value;
}

} // namespace detail
} // namespace missive
