// Ways of writing cereal functions that must mean here what they mean to cereal's own archives.
#include <stdexcept>

#include <doctest/doctest.h>

#include "account.hpp"
#include "codec.hpp"

namespace serializer_test::idioms {

TEST_CASE_TEMPLATE("a class version that stands in another source file counts", Codec, Binary,
                   Json) {
    CHECK(Codec::template convert<Account>(Account{1, 500}).balance == 500);
}

struct Direction {
    bool isLeastFirst = false;
    bool operator()(int left, int right) const {
        return isLeastFirst ? left > right : left < right;
    }
    void serialize(auto& ar) { ar(isLeastFirst); }
};
using Queue = std::priority_queue<int, std::vector<int>, Direction>;

TEST_CASE_TEMPLATE("a priority queue arrives with the state of its comparator", Codec, Binary,
                   Json) {
    const Queue leastFirst(Direction{true}, {5, 1, 9});
    CHECK(Codec::template convert<Queue>(leastFirst).top() == 1);

    Queue target = leastFirst;
    Codec::decodeInto(target, Codec::encode(Queue(Direction{false}, {5, 1, 9})));
    CHECK(target.top() == 9);
}

TEST_CASE("a priority queue that was stored without its comparator keeps the reader's") {
    Queue target(Direction{true});
    Binary::decodeInto(target, Binary::encode(std::vector{5, 1, 9}));
    CHECK(target.top() == 1);
    CHECK(Binary::encode(std::priority_queue(std::less(), std::vector{5})) ==
          Binary::encode(std::vector{5}));
}

struct Doubled {
    int value = 0;
    int twice = 0;
    void serialize(auto& ar) { ar(value); }
};

template <class Archive>
    requires Archive::is_loading::value
void epilogue(Archive&, const Doubled& loaded) {
    const_cast<Doubled&>(loaded).twice = 2 * loaded.value;
}

TEST_CASE("an epilogue runs wherever its type stands, and adds no bytes") {
    const Doubled sent{21, 0};
    CHECK(Binary::convert<Doubled>(sent).twice == 42);
    CHECK(Binary::convert<std::vector<Doubled>>(std::vector{sent}).at(0).twice == 42);
    CHECK(Binary::convert<std::unique_ptr<Doubled>>(std::optional(sent))->twice == 42);
    CHECK(Binary::encode(sent).size() == 10);
}

struct Sealed {
    int value = 0;
    int opening = 0;
    int seal = 0;
    void serialize(auto& ar) { ar(value); }
};

template <class Archive>
void prologue(Archive& ar, const Sealed& sealed) {
    ar(const_cast<int&>(sealed.opening));
}
template <class Archive>
void epilogue(Archive& ar, const Sealed& sealed) {
    ar(const_cast<int&>(sealed.seal));
}

TEST_CASE_TEMPLATE("the prologue and epilogue of a struct may archive fields", Codec, Binary,
                   Json) {
    const auto copy = Codec::template convert<std::vector<Sealed>>(std::vector(2, Sealed{1, 2, 3}));
    REQUIRE(copy.size() == 2);
    CHECK(std::tie(copy[1].value, copy[1].opening, copy[1].seal) == std::tuple(1, 2, 3));
}

struct Reset {
    int value = 0;
    void serialize(auto& ar) { ar(value); }
};

template <class Archive>
void prologue(Archive&, Reset& reset) {
    reset.value = 0;
}

TEST_CASE("a prologue that changes its value is not given a const one") {
    const std::vector sent{Reset{500}};
    CHECK(Binary::convert<std::vector<Reset>>(sent).at(0).value == 500);
    CHECK(sent[0].value == 500);
}

struct Lopsided {
    int opening = 0;
    int value = 0;
    void serialize(auto& ar) { ar(value); }
};

template <class Archive>
void prologue(Archive& ar, Lopsided& lopsided) {
    ar(lopsided.opening);
}

TEST_CASE("one that a const value would skip may not archive fields") {
    CHECK(mentions(Binary::refusal<Lopsided>(Binary::encode(Lopsided{1, 2})), "prologue"));
}

enum class Suit : std::uint8_t { Hearts, Spades };

template <class Archive>
void epilogue(Archive&, const Suit& suit) {
    if (suit > Suit::Spades) {
        throw std::range_error("there is no such suit");
    }
}

TEST_CASE("the epilogue of an enum runs too, in a container as well") {
    using Bytes = std::vector<std::uint8_t>;
    CHECK(Binary::refusal<Suit>(Binary::encode(std::uint8_t{2})) == "there is no such suit");
    CHECK(Binary::refusal<std::vector<Suit>>(Binary::encode(Bytes{1, 2})) ==
          "there is no such suit");
    CHECK(Binary::convert<Bytes>(std::vector{Suit::Spades, Suit::Hearts}) == Bytes{1, 0});
}

enum class Talkative : std::uint8_t {};

template <class Archive>
void prologue(Archive& ar, const Talkative&) {
    int extra = 0;
    ar(extra);
}

TEST_CASE("a prologue that would put values between those of a container is refused") {
    CHECK_THROWS_WITH(Binary::encode(std::tuple(Talkative(), 1)), doctest::Contains("prologue"));
}

template <class T>
struct Guarded {
    T value{};

    template <class Archive>
    void serialize(Archive& ar) {
        if constexpr (cereal::traits::is_output_serializable<T, Archive>::value ||
                      cereal::traits::is_input_serializable<T, Archive>::value) {
            ar(value);
        }
    }
};

TEST_CASE_TEMPLATE("cereal's traits know what can be archived", Codec, Binary, Json) {
    CHECK(Codec::template convert<Guarded<int>>(Guarded<int>{7}).value == 7);
    using Floats = Guarded<std::valarray<float>>;
    CHECK(Codec::template convert<Floats>(Floats{{1, 2}}).value.size() == 2);
    CHECK(Codec::template convert<Guarded<std::string_view>>(Guarded<int>{7}).value.empty());
}

struct Directed {
    bool wasSaved = false;
    bool wasLoaded = false;

    template <class Archive>
    void serialize(Archive& ar) {
        wasSaved = std::is_base_of_v<cereal::detail::OutputArchiveBase, Archive>;
        ar(wasSaved);
        wasLoaded = std::is_base_of_v<cereal::detail::InputArchiveBase, Archive>;
    }
};

TEST_CASE("an archive's base class says whether it saves or loads") {
    Directed sent;
    const auto copy = Binary::convert<Directed>(sent);
    CHECK(copy.wasSaved);
    CHECK(copy.wasLoaded);
}

struct PackedBits {
    cereal::size_type count = 0;
    std::vector<std::uint8_t> bytes;

    void serialize(auto& ar) {
        ar(cereal::make_size_tag(count));
        bytes.resize((count + 7) / 8);
        ar(cereal::binary_data(bytes.data(), bytes.size()));
    }
};

TEST_CASE_TEMPLATE("a size tag may count bits", Codec, Binary, Json) {
    const PackedBits sent{800, std::vector<std::uint8_t>(100, 1)};
    CHECK(Codec::template convert<PackedBits>(sent).bytes == sent.bytes);
}

struct Picky {
    int first = 0;
    int second = 0;

    void serialize(auto& ar) {
        ar(first);
        if (first < 0) {
            throw std::range_error("negative");
        }
        ar(second);
    }
};

template <bool goesOn>
struct Forgiving {
    Picky picky;
    int next = 0;

    void serialize(auto& ar) {
        try {
            ar(picky);
        } catch (const std::range_error&) {
            picky = {};
        }
        if (goesOn) {
            ar(next);
        }
    }
};

template <class... Parts>
struct Fields {
    std::tuple<Parts...> parts;
    void serialize(auto& ar) { std::apply(ar, parts); }
};

TEST_CASE_TEMPLATE("a function that catches an exception never gets the wrong field", Codec, Binary,
                   Json) {
    const Fields<Fields<int, int>, int> sent{{{{-1, 2}}, 3}};
    CHECK(mentions(Codec::template refusal<Forgiving<true>>(Codec::encode(sent)), "unfinished"));
    CHECK(Codec::template convert<std::pair<Forgiving<false>, int>>(std::pair(sent, 4)).second ==
          4);
    CHECK_THROWS_WITH(Codec::encode(Forgiving<false>{{-1, 2}}), doctest::Contains("unfinished"));
}

} // namespace serializer_test::idioms
