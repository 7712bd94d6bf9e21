// The messages of two builds of one program.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "support/actor.hpp"

namespace behaviour {

struct OldResources {
    std::uint32_t cores = 0;
    void serialize(auto& ar) { ar(cores); }
};

struct NewResources {
    std::uint32_t cores = 0;
    std::uint32_t gpus = 99;
    void serialize(auto& ar) { ar(cores, gpus); }
};

// Answered with itself.
template <class Resources>
struct Launch {
    static constexpr auto wireName = "test.Launch";
    using Reply = Launch;
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(resources, job); }
};

// Its number has become wider.
template <class Number>
struct Resize {
    static constexpr auto wireName = "test.Resize";
    using Reply = void;
    Number size = 0;
    void serialize(auto& ar) { ar(size); }
};

// Answered with itself. Its two trips are four steps, of which one may throw.
struct Brittle {
    enum class Step : std::uint8_t { EncodeAsk, DecodeAsk, EncodeReply, DecodeReply, None };

    static constexpr auto wireName = "test.Brittle";
    using Reply = Brittle;
    Step breaksAt = Step::None;
    bool isReply = false;

    template <class Archive>
    void save(Archive& ar) const {
        ar(breaksAt, isReply);
        pass(isReply ? Step::EncodeReply : Step::EncodeAsk);
    }
    template <class Archive>
    void load(Archive& ar) {
        ar(breaksAt, isReply);
        pass(isReply ? Step::DecodeReply : Step::DecodeAsk);
    }

private:
    void pass(Step step) const {
        if (step == breaksAt) {
            throw std::runtime_error("it cracked");
        }
    }
};

struct NovelSend {
    static constexpr auto wireName = "test.NovelSend";
};

struct NovelAsk {
    static constexpr auto wireName = "test.NovelAsk";
    using Reply = void;
};

using OldApi = missive::Protocol<Launch<OldResources>, Resize<std::int32_t>, Brittle>;
using NewApi =
    missive::Protocol<NovelSend, Brittle, NovelAsk, Resize<std::int64_t>, Launch<NewResources>>;

struct OldBuild : missive::RpcEndpoint<OldApi> {
    static Launch<OldResources> receive(Launch<OldResources> launch) { return launch; }
    static void receive(Resize<std::int32_t> /*resize*/) {}
    static Brittle receive(Brittle brittle) { return {brittle.breaksAt, true}; }
};

} // namespace behaviour
