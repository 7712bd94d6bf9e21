// ServiceApi: the messages of support::Actor that can travel.
#pragma once

#include <cstddef>
#include <string>

#include <missive/endpoint.hpp>

namespace support {

struct Note;
struct Echo;
struct Query;
struct Swap;
struct Meet;
struct Ack;
using ServiceApi = missive::Protocol<Note, Echo, Query, Swap, Meet, Ack>;
using ServiceRef = missive::RpcEndpointRef<ServiceApi>;

// Given to the script, or else written into the diary.
struct Note {
    static constexpr auto wireName = "test.Note";
    std::string text{};
    int number = 0;
    void serialize(auto& ar) { ar(text, number); }
};

// Answered with its text, and `padding` dots after it.
struct Echo {
    static constexpr auto wireName = "test.Echo";
    using Reply = std::string;
    std::string text{};
    int number = 0;
    std::size_t padding = 0;
};

// Answered by the script, or else put aside for the test to answer.
struct Query {
    static constexpr auto wireName = "test.Query";
    using Reply = std::string;
    std::string text{};
    void serialize(auto& ar) { ar(text); }
};

// The actor keeps this ref, and answers with the one that it kept before.
struct Swap {
    static constexpr auto wireName = "test.Swap";
    using Reply = ServiceRef;
    ServiceRef ref{};
    void serialize(auto& ar) { ar(ref); }
};

// Gives a ref to the script, with no answer.
struct Meet {
    static constexpr auto wireName = "test.Meet";
    ServiceRef ref{};
    void serialize(auto& ar) { ar(ref); }
};

// Written into the diary, and acknowledged.
struct Ack {
    static constexpr auto wireName = "test.Ack";
    using Reply = void;
    std::string text = "ack";
    void serialize(auto& ar) { ar(text); }
};

} // namespace support
