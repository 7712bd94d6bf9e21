// Two versions of one protocol. The second adds messages, lists them in another order, renames a
// C++ type, widens a number, and appends fields: one to a nested struct, and one to a reply.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include <missive/endpoint.hpp>

namespace support {

struct Rename {
    static constexpr auto wireName = "jobs.Rename";
    std::string name;
    void serialize(auto& ar) { ar(name); }
};

// Its number has become wider.
template <class Number>
struct Resize {
    static constexpr auto wireName = "jobs.Resize";
    using Reply = void;
    Number size = 0;
    void serialize(auto& ar) { ar(size); }
};

// Answered with itself. Its two trips are four steps, of which one may throw.
struct Brittle {
    enum class Step : std::uint8_t { EncodeAsk, DecodeAsk, EncodeReply, DecodeReply, None };

    static constexpr auto wireName = "jobs.Brittle";
    using Reply = Brittle;
    Step breaksAt = Step::None;
    bool isReply = false;

    Brittle reply() const { return {breaksAt, true}; }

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

namespace v1 {

struct Resources {
    std::uint32_t cores = 0;
    void serialize(auto& ar) { ar(cores); }
};
struct Receipt {
    std::string text;
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(text, resources, job); }
};
struct Launch {
    static constexpr auto wireName = "jobs.Launch";
    using Reply = Receipt;
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(resources, job); }
};
using Api = missive::Protocol<Launch, Rename, Resize<std::int32_t>, Brittle>;

struct Worker : missive::RpcEndpoint<Api> {
    void receive(Rename rename) { name = std::move(rename.name); }
    static void receive(Resize<std::int32_t> /*resize*/) {}
    static Brittle receive(Brittle brittle) { return brittle.reply(); }
    Receipt receive(Launch launch) const {
        return {name + " runs job " + std::to_string(launch.job) + " on " +
                    std::to_string(launch.resources.cores) + " cores",
                launch.resources, launch.job};
    }
    std::string name;
};

} // namespace v1

namespace v2 {

struct Resources {
    std::uint32_t cores = 0;
    std::uint32_t gpus = 1;
    void serialize(auto& ar) { ar(cores, gpus); }
};
struct Receipt {
    std::string text;
    Resources resources;
    std::uint32_t job = 0;
    std::int64_t queue = -1;
    void serialize(auto& ar) { ar(text, resources, job, queue); }
};
struct StartJob {
    static constexpr auto wireName = "jobs.Launch";
    using Reply = Receipt;
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(resources, job); }
};
struct Drain {
    static constexpr auto wireName = "jobs.Drain";
    using Reply = void;
    void serialize(auto& /*ar*/) {}
};
struct Pause {
    static constexpr auto wireName = "jobs.Pause";
};
using Api = missive::Protocol<Pause, Brittle, Drain, Resize<std::int64_t>, Rename, StartJob>;

struct Worker : missive::RpcEndpoint<Api> {
    static void receive(Drain /*drain*/) {}
    void receive(Rename rename) { name = std::move(rename.name); }
    static void receive(Pause /*pause*/) {}
    static void receive(Resize<std::int64_t> /*resize*/) {}
    static Brittle receive(Brittle brittle) { return brittle.reply(); }
    Receipt receive(StartJob start) const {
        return {name + " runs job " + std::to_string(start.job) + " on " +
                    std::to_string(start.resources.cores) + " cores and " +
                    std::to_string(start.resources.gpus) + " gpus",
                start.resources, start.job, 3};
    }
    std::string name;
};

} // namespace v2

} // namespace support
