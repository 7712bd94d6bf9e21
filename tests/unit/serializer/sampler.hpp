// Sampler: a message with a field of every shape, for round trips, mutation and fuzzing.
#pragma once

#include <cstddef>
#include <cstdint>

#include <missive/serializer/cereal_serializer.hpp>

namespace serializer_test {

enum class Colour : std::uint8_t { Red, Green };

struct Tree {
    std::int32_t label = 0;
    std::vector<Tree> children;
    void serialize(auto& ar) { ar(label, children); }
    bool operator==(const Tree&) const = default;
};

// Has no default constructor, and a version.
struct Built {
    explicit Built(std::string text) : text(std::move(text)) {}
    std::string text;

    void save(auto& ar, std::uint32_t) const { ar(text, text.size()); }
    static void load_and_construct(auto& ar, cereal::construct<Built>& construct, std::uint32_t) {
        std::string text;
        std::size_t size = 0;
        ar(text);
        construct(text);
        ar(size);
    }
};

// A user's own container, written the way cereal's manual suggests.
struct Words {
    using value_type = std::string;
    std::vector<std::string> words;

    void serialize(auto& ar) {
        cereal::size_type size = words.size();
        ar(cereal::make_size_tag(size));
        words.resize(size);
        for (std::string& word : words) {
            ar(word);
        }
    }
};

// An aggregate without cereal functions.
struct Knot {
    std::string label;
    std::shared_ptr<Knot> left;
    std::shared_ptr<const Knot> right;
};

// Its reader is older than its writer, and skips the field in which a knot first occurs.
struct Skipping {
    std::shared_ptr<Knot> appended;
    void save(auto& ar) const { ar(appended); }
    void load(auto&) {}
};

// Is read as a copy of what was written as a shared pointer.
struct Copying {
    std::shared_ptr<Knot> knot;
    void save(auto& ar) const { ar(knot); }
    void load(auto& ar) {
        std::optional<Knot> copy;
        ar(missive::mayBeMissing(copy));
        knot = copy ? std::make_shared<Knot>(*copy) : nullptr;
    }
};

struct Order {
    bool isReversed = false;
    bool operator()(int left, int right) const { return isReversed ? right < left : left < right; }
};

struct Sampler {
    bool flag = false;
    char letter = 0;
    double fraction = 0;
    Colour colour{};
    std::u16string wide;
    std::array<bool, 2> flags{};
    std::vector<bool> bits;
    std::optional<std::string> maybe;
    std::variant<std::monostate, float, Tree> either;
    std::map<std::string, std::int64_t> counts;
    std::unordered_multiset<std::uint16_t> bag;
    std::shared_ptr<const Built> built;
    std::unique_ptr<Sampler> next;
    std::chrono::sys_seconds time;
    Words words;
    Skipping skipping;
    std::vector<std::shared_ptr<Knot>> knots;
    Copying copying;
    std::shared_ptr<const Built> builtAgain;
    std::priority_queue<int, std::deque<int>, Order> queue;

    void serialize(auto& ar) {
        ar(flag, letter, fraction, colour, wide, flags, bits, maybe, either, counts, bag, built,
           next, time, words, skipping, knots, copying, builtAgain, queue);
    }
};

inline Sampler fullSampler() {
    Sampler sampler;
    sampler.flag = true;
    sampler.letter = '"';
    sampler.fraction = 0.1;
    sampler.colour = Colour::Green;
    sampler.wide = u"wide";
    sampler.flags = {true, false};
    sampler.bits = {false, true, true};
    sampler.maybe = "line\n";
    sampler.either = Tree{.label = 1, .children = {Tree(), Tree()}};
    sampler.counts = {{"a", -1}, {"b", 2}};
    sampler.bag = {7, 7};
    sampler.built = std::make_shared<Built>("long enough to live on the heap");
    sampler.next = std::make_unique<Sampler>();
    sampler.time += std::chrono::seconds(60);
    sampler.words.words = {"x", "y"};
    const auto leaf = std::make_shared<Knot>("leaf", nullptr, nullptr);
    const auto fork = std::make_shared<Knot>("fork", leaf, leaf);
    sampler.knots = {leaf, fork, std::make_shared<Knot>("top", fork, leaf), nullptr, fork};
    sampler.builtAgain = sampler.built;
    sampler.queue.push(3);
    return sampler;
}

// Comes back changed, because some of its back-references lead to what is skipped or copied.
inline Sampler tangledSampler() {
    Sampler sampler = fullSampler();
    sampler.skipping.appended = sampler.knots[1];
    sampler.copying.knot = sampler.knots[2];
    return sampler;
}

} // namespace serializer_test

CEREAL_CLASS_VERSION(serializer_test::Built, 2)
