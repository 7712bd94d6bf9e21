// What the archives ask of a format. They take C++ types apart; a format only spells the parts.
//
// A value is a number, a run of numbers, a struct (whose trailing fields may be missing or
// skipped), or a group of a stated number of values (which must all be read).
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <cereal/details/helpers.hpp>

#include <missive/api/bytes.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail::archive {

// The numbers travel on the wire: append, never reorder.
enum class Group : std::uint8_t {
    List,
    Tuple,
    Map,
    Optional,
    Variant,
    Duration,
    TimePoint,
    BackReference,
    PriorityQueue
};

inline constexpr auto groupNames =
    std::to_array<std::string_view>({"list", "tuple", "map", "optional", "variant", "duration",
                                     "time_point", "back_reference", "priority_queue"});

constexpr std::string_view nameOf(Group group) {
    return groupNames.at(static_cast<std::size_t>(group));
}

// A struct that is being read.
template <class Position>
struct OpenStruct {
    Position end;
    Position outerEnd;
    std::uint32_t version = 0;
};

// Where a reader was before it went back to an earlier value.
template <class Position>
struct Bookmark {
    Position next;
    Position end;
};

template <class W>
concept FormatWriter = std::constructible_from<W, ByteBuffer&> && requires(W writer, Bytes run) {
    writer.nameNext("name");
    writer.number(1);
    writer.template numbers<int>(run);
    writer.endStruct(writer.beginStruct(std::uint32_t{})); // takes the class version
    { writer.beginGroup(Group::List, std::size_t{}) } -> std::same_as<std::size_t>; // its offset
    writer.endGroup(Group::List);
};

// Every count that a reader returns is at most the size of its input. An offset counts bytes from
// the start of the payload.
template <class R>
concept FormatReader = requires(R reader) {
    { reader.template number<int>() } -> std::same_as<int>;
    { reader.template numbers<int>() } -> std::same_as<Bytes>; // valid until the next call
    reader.endStruct(reader.beginStruct());
    { reader.beginGroup(Group::List) } -> std::same_as<std::size_t>;
    { reader.nextIs(Group::Optional) } -> std::same_as<bool>; // not for a list or a tuple
    { reader.offset() } -> std::same_as<std::size_t>;
    reader.skipTo(std::size_t{});
    reader.resume(
        reader.goBack(std::size_t{}, std::size_t{})); // to a value that ends by the second
    { reader.atEnd() } -> std::same_as<bool>; // of the innermost struct, or else of the input
    { reader.bytesLeft() } -> std::same_as<std::size_t>;
};

[[noreturn, gnu::noinline, gnu::cold]] inline void fail(std::initializer_list<Phrase> cause) {
    throw cereal::Exception(join(cause));
}

// After such an exception the archive stands in the middle of a value, and cannot go on.
[[noreturn, gnu::noinline, gnu::cold]] inline void failOnUnfinishedField() {
    fail({"a field is unfinished: a cereal function has caught its exception and gone on, or a "
          "prologue or epilogue archives values without taking a const struct for saving"});
}

// A bool that holds anything else is undefined behaviour.
inline void checkBools(Bytes run) {
    if (std::any_of(run.begin(), run.end(), [](std::byte byte) { return byte > std::byte{1}; })) {
        fail({"a bool is neither 0 nor 1"});
    }
}

} // namespace missive::detail::archive
