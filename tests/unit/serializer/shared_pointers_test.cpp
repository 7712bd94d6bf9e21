#include <doctest/doctest.h>

#include "codec.hpp"
#include "forging.hpp"

namespace serializer_test::shared_pointers {

using std::make_shared, std::shared_ptr;

struct Node {
    shared_ptr<Node> left;
    shared_ptr<Node> right;
    void serialize(auto& ar) { ar(left, right); }
};

// Each node points twice to the next.
inline shared_ptr<Node> ladder(int nodes) {
    shared_ptr<Node> top;
    while (nodes-- > 0) {
        top = make_shared<Node>(top, top);
    }
    return top;
}

inline std::string backReference(std::uint64_t offset) {
    return header(backReferenceMark, 1) + Binary::encode(offset);
}

TEST_CASE_TEMPLATE("pointers to one object arrive as pointers to one object", Codec, Binary, Json) {
    using Pointers = std::tuple<shared_ptr<int>, shared_ptr<const int>, shared_ptr<int>>;
    const auto one = make_shared<int>(1);
    const auto [first, second, other] =
        Codec::template convert<Pointers>(Pointers(one, one, make_shared<int>(1)));
    CHECK(first.get() == second.get());
    CHECK(first.get() != other.get());
    CHECK(first.use_count() == 2);
}

TEST_CASE("a graph takes bytes for its nodes, and not for its paths") {
    const std::string payload = Binary::encode(ladder(21));
    CHECK(payload.size() < 1000);
    int nodes = 0;
    for (auto node = Binary::decode<shared_ptr<Node>>(payload); node; node = node->left) {
        REQUIRE(node->left.get() == node->right.get());
        ++nodes;
    }
    CHECK(nodes == 21);
}

TEST_CASE("a first occurrence is an optional, and a repeat names its offset in the payload") {
    const auto one = make_shared<char>('a');
    missive::ByteBuffer frame;
    frame.append("a frame's header");
    missive::CerealSerializer::encode(std::pair(one, one), frame);
    CHECK(missive::asText(frame.bytes().subspan(16)) ==
          header(tupleMark, 2) + Binary::encode(std::optional('a')) + backReference(5));
}

struct Empty {};

template <class T>
struct Holding {
    T held;
    void serialize(auto& ar) { ar(held); }
};

TEST_CASE_TEMPLATE("a repeat finds an object in a field that the reader skipped", Codec, Binary,
                   Json) {
    using Nodes = std::vector<shared_ptr<Node>>;
    const auto top = ladder(3);
    const std::pair sent(Holding{top}, Nodes{top->left->left, top, top->left, top});
    const Nodes nodes = Codec::template convert<std::pair<Empty, Nodes>>(sent).second;
    CHECK(nodes.at(1).get() == nodes.at(3).get());
    CHECK(nodes.at(1)->right.get() == nodes.at(2).get());
    CHECK(nodes.at(2)->left.get() == nodes.at(0).get());
}

TEST_CASE_TEMPLATE("a reader that has an optional or a unique_ptr gets a copy of a repeat", Codec,
                   Binary, Json) {
    using Mixed =
        std::tuple<std::optional<int>, std::unique_ptr<int>, shared_ptr<int>, std::optional<int>>;
    const auto five = make_shared<int>(5);
    const auto [a, b, c, d] = Codec::template convert<Mixed>(std::tuple(five, five, five, five));
    CHECK(std::tie(*a, *b, *c, *d) == std::tuple(5, 5, 5, 5));
}

struct Temporaries {
    void save(auto& ar) const {
        ar(make_shared<int>(1));
        ar(make_shared<int>(2));
    }
};
struct TwoPointers {
    shared_ptr<int> first;
    shared_ptr<int> second;
    void serialize(auto& ar) { ar(first, second); }
};

TEST_CASE("objects that merely have one address stay apart") {
    CHECK(*Binary::convert<TwoPointers>(Temporaries()).second == 2);

    using Pointers = std::pair<shared_ptr<Holding<int>>, shared_ptr<int>>;
    const auto whole = make_shared<Holding<int>>(3);
    CHECK(*Binary::convert<Pointers>(Pointers(whole, {whole, &whole->held})).second == 3);
}

struct Aware : std::enable_shared_from_this<Aware> {
    std::weak_ptr<Aware> self;
    void serialize(auto&) { self = weak_from_this(); }
};

struct AwareAndBuilt : std::enable_shared_from_this<AwareAndBuilt> {
    std::weak_ptr<AwareAndBuilt> self;

    void save(auto&) const {}
    static void load_and_construct(auto&, cereal::construct<AwareAndBuilt>& construct) {
        construct();
        construct->self = construct->weak_from_this();
    }
};

TEST_CASE_TEMPLATE("a shared object knows its owners while it is being loaded", T, Aware,
                   AwareAndBuilt) {
    const auto copy = Binary::convert<shared_ptr<const T>>(make_shared<T>());
    CHECK(copy->self.lock().get() == copy.get());
}

TEST_CASE("a cycle of pointers fails to encode") {
    const auto last = make_shared<Node>();
    const auto first = make_shared<Node>(make_shared<Node>(last, nullptr), nullptr);
    CHECK_NOTHROW(Binary::encode(first));
    last->right = first->left;
    CHECK_THROWS_WITH(Binary::encode(first), "the message holds a cycle of shared_ptr");
    last->right = nullptr;
}

TEST_CASE("a back-reference cannot make one object pass for another type") {
    const std::string payload =
        header(tupleMark, 2) + Binary::encode(std::optional(1)) + backReference(5);
    CHECK(Binary::refusal<std::pair<shared_ptr<int>, shared_ptr<int>>>(payload).empty());
    CHECK(mentions(Binary::refusal<std::pair<shared_ptr<int>, shared_ptr<std::string>>>(payload),
                   "another type"));
}

TEST_CASE("a back-reference names only a pointer that has ended before it") {
    const auto nodeWith = [](const std::string& field) {
        return header(optionalMark, 1) + header(structMark, field.size()) + field;
    };
    for (const std::uint64_t offset : {0UL, 1UL, 5UL, 9UL, 10UL, 11UL, 1000UL, ~0UL}) {
        INFO(offset);
        CHECK_FALSE(Binary::refusal<shared_ptr<Node>>(nodeWith(backReference(offset))).empty());
    }
    for (const char* offset : {"0", "1", "13", "14", "19", "1000"}) {
        INFO(offset);
        const std::string text =
            std::string(R"({"$optional":[{"a":{"$back_reference":[)") + offset + "]}}]}";
        CHECK(mentions(Json::refusal<shared_ptr<Node>>(text), " byte "));
    }
}

TEST_CASE_TEMPLATE("back-references cannot build a chain deeper than maxNesting", Codec, Binary,
                   Json) {
    using Nodes = std::vector<shared_ptr<Node>>;
    Nodes tailFirst{make_shared<Node>()};
    while (tailFirst.size() < 10) {
        tailFirst.push_back(make_shared<Node>(tailFirst.back(), nullptr));
    }
    const std::string payload = Codec::encode(tailFirst);
    CHECK(Codec::template refusal<Nodes>(payload, {10, 64}).empty());
    CHECK(mentions(Codec::template refusal<Nodes>(payload, {9, 64}), "maxNesting (9)"));
}

struct Branching {
    std::unique_ptr<Branching> left;
    std::unique_ptr<Branching> right;
    void serialize(auto& ar) { ar(left, right); }
};

TEST_CASE("copies made from back-references stay within maxDecodeExpansion") {
    CHECK(mentions(Binary::refusal<std::unique_ptr<Branching>>(Binary::encode(ladder(60))),
                   "maxDecodeExpansion"));

    const std::vector texts(1000, make_shared<std::string>(100'000, 'x'));
    CHECK(mentions(Binary::refusal<std::vector<std::optional<std::string>>>(Binary::encode(texts)),
                   "maxDecodeExpansion"));
    CHECK_FALSE(Binary::refuses<std::vector<shared_ptr<std::string>>>(texts));
}

struct Discarding {
    void save(auto&) const {}
    void load(auto& ar) {
        std::array<char, 10'000> page{};
        ar(page);
    }
};

TEST_CASE("so does the work of reading the same bytes again") {
    const std::vector pages(10'000, make_shared<Holding<std::array<char, 10'000>>>());
    CHECK(mentions(Binary::refusal<std::vector<std::optional<Discarding>>>(Binary::encode(pages)),
                   "work on back-references"));
}

} // namespace serializer_test::shared_pointers
