#include <random>

#include <doctest/doctest.h>

#include "codec.hpp"
#include "forging.hpp"
#include "sampler.hpp"
#include "support/heap.hpp"

namespace serializer_test::hostile_input {

struct Empty {};

struct Page {
    std::array<char, 4096> bytes;
    void serialize(auto& ar) { ar(bytes); }
};

TEST_CASE("a count that the payload cannot hold is refused before anything is allocated") {
    CHECK(Binary::refusal<std::string>(header(stringMark, 64 << 20) + "abcd") ==
          "a value needs 67108864 bytes at byte 5 but only 4 are left");
    const std::string huge = header(listMark, 1 << 30);
    CHECK(mentions(Binary::refusal<std::list<std::string>>(huge), "are left"));
    CHECK(mentions(Binary::refusal<std::vector<Empty>>(huge), "are left"));
    CHECK(mentions(Binary::refusal<std::map<int, Empty>>(header(mapMark, 1 << 30)), "are left"));
}

struct Announces {
    std::uint64_t count;
    void serialize(auto& ar) { ar(cereal::make_size_tag(count)); }
};

TEST_CASE_TEMPLATE("so is a size tag in a user's own container", Codec, Binary, Json) {
    CHECK(mentions(Codec::template refusal<Words>(Codec::encode(Announces{1 << 30})), "size tag"));
}

struct CountsForItself {
    std::uint64_t count = 0;
    void save(auto& ar) const { ar(count); }
    void load(auto& ar) {
        ar(count);
        for (int element = 0; count > 0; --count) {
            ar(missive::mayBeMissing(element));
        }
    }
};

TEST_CASE("a user's loop over a huge count ends although missing fields are allowed") {
    CHECK(Binary::refuses<CountsForItself>(CountsForItself{UINT64_MAX}));
}

TEST_CASE("small values cannot stand for large ones beyond maxDecodeExpansion") {
    const std::string list = Binary::encode(std::vector<Empty>(10'000));
    CHECK(mentions(Binary::refusal<std::vector<Page>>(list), "maxDecodeExpansion (64)"));
    CHECK(
        Binary::refusal<std::vector<Page>>(list, {.maxNesting = 1, .maxDecodeExpansion = SIZE_MAX})
            .empty());
    const std::string pointers = Binary::encode(std::vector(10'000, std::optional(Empty())));
    CHECK(mentions(Binary::refusal<std::vector<std::unique_ptr<Page>>>(pointers),
                   "maxDecodeExpansion"));
}

struct WithQueue {
    std::queue<int> queue;
    void serialize(auto& ar) { ar(queue); }
};

template <class Inner>
struct Holding {
    Inner inner;
    void serialize(auto& ar) { ar(inner); }
};

struct QueueFromVersionOne {
    std::queue<int> queue;
    void serialize(auto& ar, std::uint32_t version) {
        if (version >= 1) {
            ar(queue);
        }
    }
};

class Opaque {
public:
    void serialize(auto& ar) { ar(numbers_); }

private:
    std::deque<int> numbers_;
};

template <class Element>
struct OwnList {
    using value_type = Element;
    std::vector<Element> elements;

    void serialize(auto& ar) {
        cereal::size_type size = elements.size();
        ar(cereal::make_size_tag(size));
        elements.resize(size);
        for (Element& element : elements) {
            ar(element);
        }
    }
};

// Whether it decodes or not, what the target holds afterwards is within the limit.
template <class T>
void checkExpansion(const auto& sent) {
    const std::string payload = Binary::encode(sent);
    T target;
    const wire_test::HeapGrowth growth;
    try {
        Binary::decodeInto(target, payload);
    } catch (const cereal::Exception& error) {
        CHECK(mentions(error.what(), "maxDecodeExpansion"));
    }
    CHECK(growth.bytes() <= defaultLimits().memoryFor(payload.size()));
}

TEST_CASE("what containers allocate when they are empty counts against maxDecodeExpansion") {
    constexpr std::size_t count = 30'000;
    const std::vector<std::vector<int>> emptyLists(count);
    checkExpansion<std::vector<std::deque<int>>>(emptyLists);
    checkExpansion<std::forward_list<std::stack<int>>>(emptyLists);
    checkExpansion<OwnList<std::deque<int>>>(OwnList<std::vector<int>>{emptyLists});

    const std::vector<Empty> emptyStructs(count);
    checkExpansion<std::vector<WithQueue>>(emptyStructs);
    checkExpansion<std::vector<Holding<WithQueue>>>(emptyStructs);
    checkExpansion<std::vector<Opaque>>(emptyStructs);
    checkExpansion<std::vector<QueueFromVersionOne>>(emptyStructs);

    CHECK(Binary::survives(std::vector(200, std::deque{1, 2, 3})));
}

struct Unlabelled {
    std::vector<std::string> words;

    void serialize(auto& ar) {
        cereal::size_type size = words.size();
        ar(cereal::make_size_tag(size));
        words.resize(size);
    }
};

struct Padded {
    std::string padding = std::string(100'000, ' ');
    void serialize(auto& ar) { ar(cereal::make_size_tag(8 * padding.size()), padding); }
};

TEST_CASE("a size tag cannot count bits where its elements may be large") {
    CHECK(mentions(Binary::refusal<Unlabelled>(Binary::encode(Padded())), "size tag"));
}

struct Branches {
    std::vector<Branches> branches;
    void serialize(auto& ar) { ar(branches); }
};

struct Chain {
    std::shared_ptr<Chain> next;
    void serialize(auto& ar) { ar(next); }
};

TEST_CASE("nested lists cannot each claim the same bytes") {
    const std::string padding(100'000, '\0');
    std::string payload;
    for (std::size_t depth = 500; depth > 0; --depth) {
        payload += header(structMark, (depth * 10) - 5 + padding.size()) + header(listMark, 50'000);
    }
    CHECK(mentions(Binary::refusal<Branches>(payload + padding), "maxDecodeExpansion"));
}

TEST_CASE("nesting ends at maxNesting") {
    CHECK(mentions(Binary::refusal<Branches>(nested(20'000, header(listMark, 1))),
                   "maxNesting (1024)"));
    CHECK(mentions(Binary::refusal<Chain>(nested(20'000, header(optionalMark, 1))),
                   "maxNesting (1024)"));
    const missive::DecodeLimits three{.maxNesting = 3, .maxDecodeExpansion = 64};
    CHECK(Binary::refusal<Chain>(nested(2, header(optionalMark, 1)), three).empty());
    CHECK(Binary::refusal<Chain>(nested(3, header(optionalMark, 1)), three) ==
          "structs are nested deeper than maxNesting (3) allows");
}

// Its keys are decoded on the stack.
struct Heavy {
    std::set<Heavy> keys;
    std::array<char, 100'000> bytes;
    void serialize(auto& ar) { ar(keys, bytes); }
    bool operator<(const Heavy& other) const { return bytes < other.bytes; }
};

TEST_CASE("a few levels of large objects cannot exhaust the stack") {
    const missive::DecodeLimits roomy{.maxNesting = 1024, .maxDecodeExpansion = SIZE_MAX};
    const std::string payload = nested(200, header(listMark, 1));
    std::string refusal;
    try {
        Binary::decodeInto(*std::make_unique<Heavy>(), payload, roomy);
    } catch (const std::exception& error) {
        refusal = error.what();
    }
    CHECK(mentions(refusal, "bytes of stack"));
}

TEST_CASE_TEMPLATE("data that users really bring passes the default limits", Codec, Binary, Json) {
    Tree tree;
    for (int depth = 0; depth < 200; ++depth) {
        Tree parent;
        parent.children.push_back(std::move(tree));
        tree = std::move(parent);
    }
    CHECK(Codec::survives(tree));
    // Far past the floor of the budget, so that larger counts pass too.
    CHECK(Codec::survives(std::vector<std::string>(100'000)));
    CHECK(Codec::survives(std::vector<std::optional<std::array<double, 32>>>(20'000)));
}

struct RawFlags {
    bool flags[2];
    void serialize(auto& ar) { ar(cereal::binary_data(flags, sizeof flags)); }
};

template <class T>
std::string refusalOfTwoAsLastByte(const T& value) {
    std::string payload = Binary::encode(value);
    payload.back() = 2;
    return Binary::refusal<T>(payload);
}

TEST_CASE("a bool that is neither 0 nor 1 is refused") {
    CHECK(mentions(refusalOfTwoAsLastByte(true), "neither 0 nor 1"));
    CHECK(mentions(refusalOfTwoAsLastByte(std::array<bool, 2>{}), "neither 0 nor 1"));
    CHECK(mentions(refusalOfTwoAsLastByte(RawFlags()), "neither 0 nor 1"));
}

TEST_CASE("keys chosen to collide cannot make a hash table slow") {
    std::unordered_set<std::uint64_t> table;
    table.reserve(20'000);
    std::vector<std::uint64_t> colliding;
    std::vector<std::uint64_t> ordinary;
    for (std::uint64_t i = 0; i < 20'000; ++i) {
        colliding.push_back(i * table.bucket_count());
        ordinary.push_back(i * 4096);
    }
    CHECK(mentions(Binary::refusal<decltype(table)>(Binary::encode(colliding)), "colliding"));
    CHECK_FALSE(Binary::refuses<decltype(table)>(ordinary));
    CHECK_FALSE(Binary::refuses<std::unordered_multiset<std::uint16_t>>(
        std::vector<std::uint16_t>(20'000)));
}

TEST_CASE_TEMPLATE("a payload that is cut short or runs on is refused", Codec, Binary, Json) {
    const std::string payload = Codec::encode(fullSampler());
    for (std::size_t size = 0; size < payload.size(); ++size) {
        REQUIRE_FALSE(Codec::template refusal<Sampler>(payload.substr(0, size)).empty());
    }
    CHECK_FALSE(Codec::template refusal<Sampler>(payload + '0').empty());
}

TEST_CASE_TEMPLATE("a damaged payload is refused or gives a valid message", Codec, Binary, Json) {
    const std::string intact = Codec::encode(tangledSampler());
    std::mt19937 random(1);
    int accepted = 0;
    for (int round = 0; round < 1500; ++round) {
        std::string payload = intact;
        for (auto changes = 1 + (random() % 3); changes > 0; --changes) {
            const char donor = intact[random() % intact.size()];
            payload[random() % payload.size()] =
                random() % 2 == 0 ? donor : static_cast<char>(random());
        }
        if (Codec::template refusal<Sampler>(payload).empty()) {
            ++accepted;
            REQUIRE_FALSE(
                Codec::template refuses<Sampler>(Codec::template decode<Sampler>(payload)));
        }
    }
    CHECK(accepted > 0);
}

} // namespace serializer_test::hostile_input
