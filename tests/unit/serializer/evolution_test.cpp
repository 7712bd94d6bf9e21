#include <doctest/doctest.h>

#include "codec.hpp"
#include "sampler.hpp"

namespace serializer_test::evolution {

struct OldResources {
    std::uint32_t cores = 0;
    void serialize(auto& ar) { ar(cores); }
};

struct NewResources {
    std::uint32_t cores = 0;
    std::uint32_t gpus = 1;
    std::vector<std::string> labels{"any"};
    void save(auto& ar) const { ar(cores, gpus, labels); }
    void load(auto& ar) { ar(cores, CEREAL_NVP(gpus), labels); }
};

template <class Resources>
struct Launch {
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(resources, job); }
};

TEST_CASE_TEMPLATE("a field appended to a nested struct is skipped or keeps its default", Codec,
                   Binary, Json) {
    const Launch<NewResources> fresh{{.cores = 4, .gpus = 7}, 42};
    const auto old = Codec::template convert<Launch<OldResources>>(fresh);
    CHECK(old.resources.cores == 4);
    CHECK(old.job == 42);

    const auto back = Codec::template convert<Launch<NewResources>>(old);
    CHECK(back.resources.gpus == 1);
    CHECK(back.resources.labels.size() == 1);
    CHECK(back.job == 42);
}

template <class Resources>
struct Derived : Resources {
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(cereal::base_class<Resources>(this), job); }
};

struct MoreResources : OldResources {
    std::uint32_t gpus = 7;
    void serialize(auto& ar) { ar(cores, gpus); }
};

TEST_CASE("fields may be appended to base classes and to elements") {
    CHECK(Binary::convert<Derived<OldResources>>(Derived<MoreResources>{{}, 42}).job == 42);
    CHECK(Binary::convert<Derived<MoreResources>>(Derived<OldResources>{{}, 42}).gpus == 7);
    const std::vector<MoreResources> list{{{1}}, {{2}}};
    CHECK(Binary::convert<std::vector<OldResources>>(list).at(1).cores == 2);
}

struct Defaults {
    std::vector<std::string> names{"a", "b"};
    std::vector<int> numbers{1, 2};
    std::map<std::string, std::int64_t> counts{{"a", 1}};
    std::optional<std::string> maybe = "a";
    void serialize(auto& ar) { ar(names, numbers, counts, maybe); }
    bool operator==(const Defaults&) const = default;
};

TEST_CASE("what arrives replaces a default and is never added to it") {
    CHECK(Binary::survives(Defaults{{}, {}, {}, {}}));
    CHECK(Binary::survives(Defaults{{"c"}, {3}, {{"b", 2}}, "c"}));
}

TEST_CASE_TEMPLATE("a value of another kind is refused", Codec, Binary, Json) {
    using std::chrono::milliseconds, std::chrono::seconds;
    CHECK(Codec::template refuses<double>(std::int64_t{1}));
    CHECK(Codec::template refuses<std::int64_t>(1.0));
    CHECK(Codec::template refuses<bool>(std::uint8_t{1}));
    CHECK(Codec::template refuses<std::uint32_t>(-1));
    CHECK(Codec::template refuses<std::int32_t>(INT64_MAX));
    CHECK(Codec::template refuses<std::string>(1));
    CHECK(Codec::template refuses<std::optional<std::string>>(std::string()));
    CHECK(Codec::template refuses<std::string>(std::optional<std::string>("a")));
    CHECK(Codec::template refuses<OldResources>(std::optional<std::string>()));
    CHECK(Codec::template refuses<std::uint32_t>(OldResources()));
    CHECK(Codec::template refuses<seconds>(milliseconds(1000)));
    CHECK(Codec::template refuses<std::int64_t>(seconds(1)));
    CHECK(Codec::template refuses<std::chrono::sys_seconds>(
        std::chrono::time_point<std::chrono::steady_clock, seconds>()));
}

TEST_CASE("a number of another width is refused, and the error names both") {
    CHECK(Binary::refusal<std::int64_t>(Binary::encode(1)) ==
          "expected int64 at byte 0 but found int32");
    CHECK(Binary::refuses<double>(1.0F));
    CHECK(Binary::refuses<std::vector<int>>(std::vector<double>()));
}

TEST_CASE("an array, tuple or bitset of another length is refused") {
    CHECK(Binary::refuses<std::array<int, 3>>(std::array{1, 2}));
    CHECK(Binary::refuses<std::array<int, 3>>(std::array{1, 2, 3, 4}));
    CHECK(Binary::refuses<std::array<std::string, 2>>(std::vector<std::string>(1)));
    CHECK(Binary::refuses<std::pair<int, int>>(std::tuple(1, 2, 3)));
    CHECK(Binary::refuses<std::bitset<8>>(std::bitset<7>()));
}

TEST_CASE("an alternative appended to a variant is refused only when it is sent") {
    using Old = std::variant<int>;
    using New = std::variant<int, bool>;
    CHECK(std::get<0>(Binary::convert<Old>(New(5))) == 5);
    CHECK(Binary::refusal<Old>(Binary::encode(New(true))) ==
          "a variant of 1 alternatives has no index 1");
}

TEST_CASE("a list with repeats is refused as a set") {
    CHECK(Binary::convert<std::set<int>>(std::vector{2, 1}).size() == 2);
    CHECK(Binary::refuses<std::set<int>>(std::vector{1, 1}));
}

struct ShortOfWords {
    void serialize(auto& ar) { ar(cereal::make_size_tag(2), std::string("only one")); }
};

TEST_CASE("elements that a size tag announced are not taken for missing fields") {
    CHECK(
        mentions(Binary::refusal<Words>(Binary::encode(ShortOfWords())), "short of its size tag"));
}

struct Frozen {
    std::int16_t number = -2;
    bool flag = true;
    std::string text = "hi";
    std::vector<float> run{1.0F};
    std::optional<Colour> maybe = Colour::Green;
    std::map<char, std::uint8_t> map{{'k', 9}};
    std::variant<int, std::monostate> either = std::monostate();
    std::chrono::sys_time<std::chrono::milliseconds> time{std::chrono::milliseconds(5)};
    std::vector<Built> list{Built("")};
    void serialize(auto& ar) { ar(number, flag, text, run, maybe, map, either, time, list); }
};

TEST_CASE("the bytes of a payload never change") {
    // clang-format off
    const std::vector<std::uint8_t> bytes{
        0x40, 124, 0, 0, 0,
        0x11, 0xfe, 0xff,
        0x1a, 1,
        0x2b, 2, 0, 0, 0, 'h', 'i',
        0x28, 1, 0, 0, 0, 0, 0, 0x80, 0x3f,
        0x33, 1, 0, 0, 0, 0x14, 1,
        0x32, 1, 0, 0, 0, 0x31, 2, 0, 0, 0, 0x1b, 'k', 0x14, 9,
        0x34, 2, 0, 0, 0, 0x16, 1, 0, 0, 0, 0x40, 0, 0, 0, 0,
        0x36, 2, 0, 0, 0, 0x14, 1,
        0x35, 3, 0, 0, 0, 0x13, 1, 0, 0, 0, 0, 0, 0, 0, 0x13, 0xe8, 3, 0, 0, 0, 0, 0, 0,
                          0x13, 5, 0, 0, 0, 0, 0, 0, 0,
        0x30, 1, 0, 0, 0, 0x41, 18, 0, 0, 0, 2, 0, 0, 0, 0x2b, 0, 0, 0, 0,
                          0x17, 0, 0, 0, 0, 0, 0, 0, 0};
    // clang-format on
    CHECK(Binary::encode(Frozen()) == std::string(bytes.begin(), bytes.end()));
}

} // namespace serializer_test::evolution
