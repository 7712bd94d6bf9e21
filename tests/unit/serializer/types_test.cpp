// cereal's own headers come both before and after ours, which must make no difference.
#include <cereal/types/map.hpp>
#include <cereal/types/memory.hpp>
#include <cereal/types/string.hpp>

#include "codec.hpp"
#include "sampler.hpp"

#include <cereal/types/chrono.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <doctest/doctest.h>

#include <missive/api/address.hpp>
#include <missive/api/serializer_of.hpp>

namespace serializer_test::types {

struct Foreign {
    int x = 0;
};

struct Versioned {
    std::uint32_t seen = 0;
    void serialize(auto&, std::uint32_t version) { seen = version; }
};

struct Inherited {
    int a = 0;
    void serialize(auto& ar) { ar(a); }
};

struct Specialized : Inherited {
    int b = 0;
    void save(auto& ar) const { ar << cereal::base_class<Inherited>(this) << b; }
    void load(auto& ar) { ar >> cereal::base_class<Inherited>(this) >> b; }
};

} // namespace serializer_test::types

namespace cereal {
template <class Archive>
void serialize(Archive& ar, serializer_test::types::Foreign& foreign) {
    ar& CEREAL_NVP(foreign.x);
}
} // namespace cereal

CEREAL_CLASS_VERSION(serializer_test::types::Versioned, 3)
CEREAL_SPECIALIZE_FOR_ALL_ARCHIVES(serializer_test::types::Specialized,
                                   cereal::specialization::member_load_save)

namespace serializer_test::types {

using missive::CerealSerializer;
using missive::JsonSerializer;
using missive::SerializerFor;

struct Empty {};
struct Silent {
    int x[2];
};
struct Shape {
    virtual ~Shape() = default;
    void serialize(auto&) {}
};
struct Ambiguous : Specialized {};
enum Unfixed { Zero };

static_assert(SerializerFor<CerealSerializer, Empty> && SerializerFor<JsonSerializer, Sampler>);
static_assert(SerializerFor<CerealSerializer, missive::RpcEndpointAddress>);
static_assert(!SerializerFor<CerealSerializer, Silent> && !SerializerFor<JsonSerializer, Silent>);
static_assert(!SerializerFor<CerealSerializer, std::map<int, std::optional<Silent>>>);
static_assert(!SerializerFor<CerealSerializer, Ambiguous>);
static_assert(!SerializerFor<CerealSerializer, std::shared_ptr<Shape>>);
static_assert(!SerializerFor<CerealSerializer, std::weak_ptr<int>>);
static_assert(!SerializerFor<CerealSerializer, Unfixed>);
static_assert(!SerializerFor<CerealSerializer, const char*>);
static_assert(!SerializerFor<CerealSerializer, long double>);
static_assert(
    std::same_as<missive::SerializerOf<CerealSerializer::InputArchive>::type, CerealSerializer>);
static_assert(
    std::same_as<missive::SerializerOf<JsonSerializer::OutputArchive>::type, JsonSerializer>);
static_assert(cereal::traits::is_text_archive<JsonSerializer::InputArchive>::value);
static_assert(cereal::traits::is_output_serializable<cereal::BinaryData<int>,
                                                     CerealSerializer::OutputArchive>::value);

TEST_CASE_TEMPLATE("a message with a field of every shape survives", Codec, Binary, Json) {
    const auto copy = Codec::template convert<Sampler>(fullSampler());
    CHECK(Binary::encode(copy) == Binary::encode(fullSampler()));
    CHECK(copy.built->text == fullSampler().built->text);
}

TEST_CASE("numbers and strings travel by themselves") {
    CHECK(Binary::survives(INT64_MIN));
    CHECK(Binary::survives(std::string("a\0\xff", 3)));
    CHECK(Binary::survives(std::wstring(L"wide")));
    CHECK(Binary::survives(std::vector(3, std::byte{200})));
    CHECK(Binary::convert<long long>(std::int64_t{5}) == 5);
    std::vector<double> many(5000);
    many.back() = 1.5;
    CHECK(Binary::survives(many));
}

TEST_CASE("standard containers survive") {
    CHECK(Binary::survives(std::deque<std::string>{"a", "b"}));
    CHECK(Binary::survives(std::list{1, 2}));
    CHECK(Binary::survives(std::forward_list{1, 2}));
    CHECK(Binary::survives(std::set<std::string>{"a", "b"}));
    CHECK(Binary::survives(std::multimap<int, int>{{1, 2}, {1, 1}, {1, 3}}));
    CHECK(Binary::survives(std::unordered_map<int, int>{{1, 2}, {3, 4}}));
    CHECK(Binary::survives(std::stack<int, std::vector<int>>({1, 2})));
    CHECK(Binary::convert<std::priority_queue<int>>(std::vector{1, 3, 2}).top() == 3);
    CHECK(Binary::convert<std::valarray<int>>(std::valarray{1, 2}).sum() == 3);
}

TEST_CASE("the other standard types survive") {
    CHECK(Binary::survives(std::tuple(1, std::pair('a', 2.0F), std::tuple())));
    CHECK(Binary::survives(std::bitset<9>(0x105)));
    CHECK(Binary::survives(std::complex(1.0, -2.0)));
    std::atomic<int> atomic;
    Binary::decodeInto(atomic, Binary::encode(std::atomic(4)));
    CHECK(atomic == 4);
    int grid[2][2] = {{1, 2}, {3, 4}};
    const std::string payload = Binary::encode(grid);
    grid[1][0] = 0;
    Binary::decodeInto(grid, payload);
    CHECK(grid[1][0] == 3);
}

struct Outer {
    struct Inner {
        int x = 1;
        void serialize(auto& ar) { ar(x); }
    };
    std::optional<Inner> maybe;
    std::variant<int, Inner> either;
    void serialize(auto& ar) { ar(maybe, either); }
};

TEST_CASE("a nested struct with member initialisers travels in an optional and a variant") {
    const auto copy = Binary::convert<Outer>(Outer{Outer::Inner{2}, Outer::Inner{3}});
    CHECK(copy.maybe->x + std::get<1>(copy.either).x == 5);
}

class Secret {
public:
    explicit Secret(int value) : value_(value) {}
    int value() const { return value_; }

private:
    friend class cereal::access;
    Secret() = default;
    void serialize(auto& ar) { ar(value_); }
    int value_ = 0;
};

struct Split {
    int x = 0;
    friend void save(auto& ar, const Split& split) { ar(split.x + 1); }
    friend void load(auto& ar, Split& split) { ar(split.x); }
};

struct Minimal {
    std::string text;
    std::string save_minimal(const auto&) const { return text; }
    void load_minimal(const auto&, const std::string& saved) { text = saved; }
};

struct VersionedMinimal {
    int x = 0;
    int save_minimal(const auto&, std::uint32_t) const { return x; }
    void load_minimal(const auto&, const int& saved, std::uint32_t) { x = saved; }
};

enum Level { Low, High };
std::string save_minimal(const auto&, const Level& level) {
    return level == High ? "high" : "low";
}
void load_minimal(const auto&, Level& level, const std::string& saved) {
    level = saved == "high" ? High : Low;
}

TEST_CASE("every kind of cereal function is called") {
    CHECK(Binary::convert<Foreign>(Foreign{1}).x == 1);
    CHECK(Binary::convert<Split>(Split{1}).x == 2);
    CHECK(Binary::convert<Versioned>(Versioned()).seen == 3);
    CHECK(Binary::convert<std::unique_ptr<Secret>>(std::optional(Secret(4)))->value() == 4);
    CHECK(Binary::convert<Minimal>(Minimal{"m"}).text == "m");
    CHECK(Binary::convert<std::string>(Minimal{"m"}) == "m");
    CHECK(Binary::convert<VersionedMinimal>(VersionedMinimal{5}).x == 5);
    CHECK(Binary::convert<std::string>(High) == "high");
    CHECK(Binary::survives(High));
    const auto both = Binary::convert<Specialized>(Specialized{{6}, 7});
    CHECK(both.a * both.b == 42);
}

TEST_CASE("a reader is told the sender's class version, which is 0 if it had none") {
    CHECK(Binary::convert<Versioned>(Empty()).seen == 0);
    CHECK(Json::convert<Versioned>(Versioned()).seen == 3);
    CHECK_FALSE(Binary::refuses<Empty>(Versioned()));
}

struct Root {
    int value = 0;
    int loads = 0;
    void serialize(auto& ar) {
        ar(value);
        ++loads;
    }
};
template <int side>
struct Branch : virtual Root {
    void serialize(auto& ar) { ar(cereal::virtual_base_class<Root>(this)); }
};
struct Diamond : Branch<0>, Branch<1> {
    void serialize(auto& ar) {
        ar(cereal::base_class<Branch<0>>(this), cereal::base_class<Branch<1>>(this));
    }
};

TEST_CASE("a virtual base is loaded once per object") {
    std::vector<Diamond> diamonds(2);
    diamonds[1].value = 9;
    const auto copy = Binary::convert<std::vector<Diamond>>(diamonds);
    CHECK(copy[1].value == 9);
    CHECK(copy[0].loads == 1);
    CHECK(copy[1].loads == 1);
}

struct Blob : std::vector<std::int16_t> {}; // falls to cereal's own functions for its base

TEST_CASE_TEMPLATE("size tags and binary data work", Codec, Binary, Json) {
    CHECK(Codec::survives(Blob{{1, -2}}));
    CHECK(Codec::survives(Blob()));
}

} // namespace serializer_test::types
