#include <cereal/archives/binary.hpp>
#include <doctest/doctest.h>

#include <missive/endpoint.hpp>

#include "codec.hpp"

namespace serializer_test::aggregates {

struct Point {
    int x, y;
    bool operator==(const Point&) const = default;
};

struct Tree {
    std::int32_t label = 0;
    std::vector<Tree> children;
};

struct Record {
    static constexpr auto wireName = "test.Record";
    std::string name;
    Point corner{};
    std::optional<Point> maybe;
    std::variant<int, std::string> either;
    std::array<Point, 2> ends{};
    std::map<std::string, std::chrono::seconds> limits;
    double load = 0; // no cereal function, in spite of its name
    bool operator==(const Record&) const = default;
};

struct Spelled : Record {
    void serialize(auto& ar) { ar(name, corner, maybe, either, ends, limits, this->load); }
};

TEST_CASE_TEMPLATE("an aggregate needs no serialize, and has the bytes that one would give", Codec,
                   Binary, Json) {
    const Record record{"a", {1, 2}, Point{3, 4}, "b", {}, {{"c", std::chrono::seconds(5)}}, 0.5};
    CHECK(Codec::survives(record));
    CHECK(Codec::encode(record) == Codec::encode(Spelled{record}));
}

TEST_CASE("an aggregate may contain itself, and fields that cannot be copied") {
    CHECK(Binary::convert<Tree>(Tree{1, {Tree{2, {}}}}).children.at(0).label == 2);

    struct Owning {
        std::unique_ptr<Point> point;
        std::atomic<int> count;
    };
    Owning copy{};
    Binary::decodeInto(copy, Binary::encode(Owning{std::make_unique<Point>(1, 2), 3}));
    CHECK(copy.point->y == 2);
    CHECK(copy.count == 3);
}

TEST_CASE("a field may be appended to an aggregate") {
    struct Solid {
        int x, y;
        int z = 7;
    };
    CHECK(Binary::convert<Solid>(Point{1, 2}).z == 7);
    CHECK(Binary::convert<Point>(Solid{1, 2, 3}) == Point{1, 2});
}

TEST_CASE("an aggregate of the most fields that are supported arrives whole") {
    struct Wide {
        int a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x;
    };
    Wide wide{};
    wide.x = 24;
    CHECK(Binary::convert<Wide>(wide).x == 24);
}

template <class T>
struct Alone {
    T only;
};
template <class T>
struct Around {
    T first;
    int middle;
    T last;
};

template <class... Types>
constexpr bool canAllBeFields =
    ((missive::SerializerFor<missive::CerealSerializer, Alone<Types>> &&
      missive::SerializerFor<missive::CerealSerializer, Around<Types>>) &&
     ...);

struct Explicit {
    explicit Explicit(int number = 0) : number(number) {}
    int number;
};
struct Greedy {
    Greedy() = default;
    template <class T>
    Greedy(T&& /*anything*/) {} // NOLINT(bugprone-forwarding-reference-overload)
};

// Fields are counted by initialising them, which their constructors could upset.
static_assert(canAllBeFields<bool, std::byte, std::string, std::vector<bool>, std::valarray<int>,
                             std::queue<int>, std::priority_queue<int>, std::array<int, 3>,
                             std::bitset<3>, std::pair<int, int>, std::tuple<>, std::tuple<int>,
                             std::complex<float>, std::set<int>, std::unordered_map<int, int>>);
static_assert(canAllBeFields<std::optional<int>, std::optional<std::optional<Point>>,
                             std::optional<std::string>, std::unique_ptr<int>, std::shared_ptr<int>,
                             std::variant<int>, std::variant<std::monostate, Point>, std::monostate,
                             std::atomic<int>, std::chrono::seconds, std::chrono::sys_seconds>);
static_assert(canAllBeFields<Point, Alone<Point>, Spelled, Explicit, Greedy, missive::RpcAddress,
                             missive::RpcEndpointRef<missive::Protocol<Record>>>);

struct WithBase : Point {
    int z;
};
struct WithArray {
    int numbers[2];
};
struct WithBitField {
    int flags : 3;
};
struct WithUnion {
    union {
        int number;
        float fraction;
    };
};
struct TooWide {
    int a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y;
};
struct SavesOnly {
    int x;
    void save(auto& ar) const { ar(x + 1); }
};
struct ForAnotherArchive {
    int x;
    void serialize(cereal::BinaryOutputArchive& ar) { ar(x + 1); }
};

TEST_CASE_TEMPLATE("an aggregate is never taken apart in part, or against its own functions", T,
                   WithBase, WithArray, WithBitField, WithUnion, TooWide, SavesOnly,
                   ForAnotherArchive) {
    CHECK_FALSE(missive::SerializerFor<missive::CerealSerializer, T>);
}

} // namespace serializer_test::aggregates
