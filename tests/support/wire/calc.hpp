// The endpoints that the tests of the wire format, and its fuzzer, talk to.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include <cereal/types/string.hpp>

#include <missive/missive.hpp>

#include "frames.hpp"

namespace wire_test {

inline std::atomic<std::size_t> largestNote{0};

// Shows what decoding asked for, even if it was freed again at once.
template <class T>
struct Recording {
    using value_type = T;

    T* allocate(std::size_t count) {
        largestNote = std::max(largestNote.load(), count);
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T* block, std::size_t count) { std::allocator<T>().deallocate(block, count); }
    bool operator==(const Recording&) const = default;
};

struct Add {
    static constexpr auto wireName = "calc.Add";
    using Reply = std::int64_t;
    std::int64_t a = 0, b = 0;
    void serialize(auto& ar) { ar(a, b); }
};

struct Note {
    static constexpr auto wireName = "calc.Note";
    std::basic_string<char, std::char_traits<char>, Recording<char>> text;
    void serialize(auto& ar) { ar(text); }
};

// A small request for a large reply.
struct Fill {
    static constexpr auto wireName = "calc.Fill";
    using Reply = std::string;
    std::int64_t size = 0;
    void serialize(auto& ar) { ar(size); }
};

struct Swap;
using CalcApi = missive::Protocol<Add, Note, Fill, Swap>;

// The endpoint sends a Note to the ref, and answers with its own.
struct Swap {
    static constexpr auto wireName = "calc.Swap";
    using Reply = missive::RpcEndpointRef<CalcApi>;
    missive::RpcEndpointRef<missive::Protocol<Note>> ref;
    void serialize(auto& ar) { ar(ref); }
};

struct Calc : missive::RpcEndpoint<CalcApi> {
    static std::int64_t receive(Add add) {
        return static_cast<std::int64_t>(static_cast<std::uint64_t>(add.a) +
                                         static_cast<std::uint64_t>(add.b));
    }
    static void receive(const Note& /*note*/) {}
    static std::string receive(Fill fill) {
        const auto size = static_cast<std::uint64_t>(fill.size);
        if (size > mib) {
            throw std::length_error("too much");
        }
        std::string filling(size, 'x');
        return filling;
    }
    Swap::Reply receive(const Swap& swap) {
        swap.ref.send(Note{"hi"});
        return self();
    }
};

// It never gets to its messages, so their credit never returns.
struct Stuck : Calc {
    missive::Task<> onStart() { co_await delay(std::chrono::hours(24)); }
};

inline std::string askAdd(std::uint32_t channel, std::uint64_t id, std::uint64_t a,
                          std::uint64_t b) {
    return askFrame(channel, Add::wireName, id, structOf(int64Of(a) + int64Of(b)));
}

inline std::string askFill(std::uint32_t channel, std::uint64_t id, std::size_t size) {
    return askFrame(channel, Fill::wireName, id, structOf(int64Of(size)));
}

inline std::string sendNote(std::uint32_t channel, const std::string& text = "") {
    return sendFrame(channel, Note::wireName, structOf(stringOf(text)));
}

} // namespace wire_test
