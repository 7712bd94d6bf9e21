// The binary format of docs/payload-format.md: each value is a one-byte mark, then its bytes.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <missive/api/bytes.hpp>
#include <missive/api/serializer.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/serializer/archive/format.hpp>

namespace missive::detail::archive {

// The high half of a mark says what follows; the low half, which number or group it is.
enum class Mark : std::uint8_t {
    Number = 0x10,
    Run = 0x20,
    Group = 0x30,
    Struct = 0x40,
    VersionedStruct = 0x41,
};

constexpr Mark operator+(Mark family, unsigned member) noexcept {
    return Mark{static_cast<std::uint8_t>(static_cast<unsigned>(family) + member)};
}

constexpr Mark markOf(Group group) noexcept {
    return Mark::Group + static_cast<unsigned>(group);
}

inline constexpr auto numberNames =
    std::to_array<std::string_view>({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
                                     "uint64", "float32", "float64", "bool", "char"});

template <class T>
consteval unsigned numberCode() {
    const auto width = static_cast<unsigned>(std::countr_zero(sizeof(T)));
    if (std::is_same_v<T, bool> || std::is_same_v<T, char>) {
        return std::is_same_v<T, bool> ? 10 : 11;
    }
    if (std::is_floating_point_v<T>) {
        return 6 + width;
    }
    return (std::is_signed_v<T> ? 0 : 4) + width;
}

inline std::string describe(Mark mark) {
    const unsigned member = static_cast<unsigned>(mark) & 0xfU;
    if (mark == Mark::Run + numberCode<char>()) {
        return "string";
    }
    if (member < numberNames.size() &&
        (mark == Mark::Number + member || mark == Mark::Run + member)) {
        return join({mark == Mark::Run + member ? "list of " : "", numberNames[member]});
    }
    if (member < groupNames.size() && mark == Mark::Group + member) {
        return std::string(groupNames[member]);
    }
    if (mark == Mark::Struct || mark == Mark::VersionedStruct) {
        return "struct";
    }
    return join({"the unknown mark ", static_cast<unsigned>(mark)});
}

using Length = std::uint32_t;

class BinaryWriter {
public:
    explicit BinaryWriter(ByteBuffer& out) noexcept : out_(out), start_(out.size()) {}

    static void nameNext(const char*) noexcept {}

    template <class T>
    void number(T value) {
        put(Mark::Number + numberCode<T>(), value);
    }

    template <class T>
    void numbers(Bytes run) {
        std::byte* const to =
            put(Mark::Run + numberCode<T>(), lengthOf(run.size() / sizeof(T)), run.size());
        if (!run.empty()) {
            std::memcpy(to, run.data(), run.size());
        }
    }

    // Returns an offset, since the buffer may move before the length is known.
    std::size_t beginStruct(std::uint32_t version) {
        const std::size_t start = out_.size() + 1 + sizeof(Length);
        if (version == 0) {
            put(Mark::Struct, Length{0});
        } else {
            detail::store(put(Mark::VersionedStruct, Length{0}, sizeof version), version);
        }
        return start;
    }

    void endStruct(std::size_t start) {
        detail::store(out_.data() + start - sizeof(Length), lengthOf(out_.size() - start));
    }

    std::size_t beginGroup(Group group, std::size_t count) {
        const std::size_t offset = out_.size() - start_;
        put(markOf(group), lengthOf(count));
        return offset;
    }
    static void endGroup(Group) noexcept {}

private:
    static Length lengthOf(std::size_t size) {
        if (size > std::numeric_limits<Length>::max()) [[unlikely]] {
            failOnLength();
        }
        return static_cast<Length>(size);
    }

    [[noreturn, gnu::noinline, gnu::cold]] static void failOnLength() {
        fail({"a struct or container is longer than the 4294967295 that the format can hold"});
    }

    // Returns room for `extra` more bytes.
    template <class T>
    std::byte* put(Mark mark, T value, std::size_t extra = 0) {
        std::byte* const to = out_.extend(1 + sizeof value + extra);
        detail::store(to, mark);
        detail::store(to + 1, value);
        return to + 1 + sizeof value;
    }

    ByteBuffer& out_;
    std::size_t start_;
};

class BinaryReader {
public:
    BinaryReader(Bytes in, const DecodeLimits&) noexcept
        : start_(in.data()), next_(start_), end_(start_ + in.size()) {}

    bool atEnd() const noexcept { return next_ == end_; }
    std::size_t bytesLeft() const noexcept { return static_cast<std::size_t>(end_ - next_); }
    std::size_t offset() const noexcept { return static_cast<std::size_t>(next_ - start_); }

    bool nextIs(Group group) const noexcept { return nextIs(markOf(group)); }

    void skipTo(std::size_t later) {
        if (later - offset() > bytesLeft()) {
            failOnLength(later - offset());
        }
        next_ = start_ + later;
    }

    // Both offsets must have been passed, and be in order.
    Bookmark<const std::byte*> goBack(std::size_t from, std::size_t to) noexcept {
        return {std::exchange(next_, start_ + from), std::exchange(end_, start_ + to)};
    }
    void resume(const Bookmark<const std::byte*>& bookmark) noexcept {
        next_ = bookmark.next;
        end_ = bookmark.end;
    }

    template <class T>
    T number() {
        const std::byte* const from = takeMarked(Mark::Number + numberCode<T>(), sizeof(T));
        if constexpr (std::is_same_v<T, bool>) {
            checkBools({from, 1});
        }
        return detail::load<T>(from);
    }

    template <class T>
    Bytes numbers() {
        const std::size_t size = takeLength(Mark::Run + numberCode<T>(), sizeof(T)) * sizeof(T);
        const Bytes run(std::exchange(next_, next_ + size), size);
        if constexpr (std::is_same_v<T, bool>) {
            checkBools(run);
        }
        return run;
    }

    OpenStruct<const std::byte*> beginStruct() {
        const bool isVersioned = nextIs(Mark::VersionedStruct);
        const std::size_t length =
            takeLength(isVersioned ? Mark::VersionedStruct : Mark::Struct, 1);
        OpenStruct<const std::byte*> open{.end = next_ + length, .outerEnd = end_};
        end_ = open.end;
        if (isVersioned) {
            if (length < sizeof open.version) {
                failOnLength(sizeof open.version);
            }
            open.version = detail::load<std::uint32_t>(next_);
            next_ += sizeof open.version;
        }
        return open;
    }

    void endStruct(const OpenStruct<const std::byte*>& open) noexcept {
        resume({open.end, open.outerEnd});
    }

    std::size_t beginGroup(Group group) {
        constexpr std::size_t smallestValue = 2;
        return takeLength(markOf(group), smallestValue);
    }

private:
    bool nextIs(Mark mark) const noexcept { return !atEnd() && detail::load<Mark>(next_) == mark; }

    const std::byte* takeMarked(Mark mark, std::size_t size) {
        if (bytesLeft() <= size || detail::load<Mark>(next_) != mark) [[unlikely]] {
            failOnMark(mark);
        }
        return std::exchange(next_, next_ + 1 + size) + 1;
    }

    // A count of things that take at least `bytesEach`, and can all be there.
    std::size_t takeLength(Mark mark, std::size_t bytesEach) {
        const std::uint64_t count = detail::load<Length>(takeMarked(mark, sizeof(Length)));
        if (count * bytesEach > bytesLeft()) [[unlikely]] {
            failOnLength(count * bytesEach);
        }
        return static_cast<std::size_t>(count);
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnMark(Mark expected) const {
        const bool isCutOff = atEnd() || nextIs(expected);
        fail({"expected ", describe(expected), " at byte ", offset(), " but found ",
              isCutOff ? "too few bytes" : describe(detail::load<Mark>(next_))});
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnLength(std::uint64_t needed) const {
        fail({"a value needs ", needed, " bytes at byte ", offset(), " but only ", bytesLeft(),
              " are left"});
    }

    const std::byte* start_;
    const std::byte* next_;
    const std::byte* end_; // of the innermost struct
};

} // namespace missive::detail::archive
