// The endpoint that both timed files define.
#pragma once

#include <cstdint>
#include <string>

#include <missive/endpoint.hpp>

struct Add {
    static constexpr auto wireName = "calc.Add";
    using Reply = std::int64_t;
    std::int64_t a = 0;
    std::int64_t b = 0;
    void serialize(auto& archive) { archive(a, b); }
};

struct Note {
    static constexpr auto wireName = "calc.Note";
    std::string text;
    void serialize(auto& archive) { archive(text); }
};

using CalcApi = missive::Protocol<Add, Note>;

struct Calc : missive::RpcEndpoint<CalcApi> {
    std::int64_t receive(Add add) { return add.a + add.b; }
    void receive(const Note& note) { lastNote = note.text; }
    std::string lastNote;
};
