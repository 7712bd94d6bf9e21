// Which fields an older sender may leave out: those that have a value all the same.
#include <doctest/doctest.h>

#include <missive/detail/base/footprint.hpp>

#include "codec.hpp"

namespace serializer_test::missing_fields {

struct Empty {};

struct Two {
    int first = 0;
    int second = 0;
    void serialize(auto& ar) { ar(first, second); }
};

template <class T, class Codec = Binary>
bool lacksADefault(const auto& sent) {
    return mentions(Codec::template refusal<T>(Codec::encode(sent)), "mayBeMissing");
}

struct Constructed {
    explicit Constructed(long number) : number(number) {}
    long number;
    int appended = 7;

    void save(auto& ar) const { ar(number, appended); }
    static void load_and_construct(auto& ar, cereal::construct<Constructed>& construct) {
        long number; // NOLINT(cppcoreguidelines-init-variables): as cereal's manual writes it
        ar(number);
        construct(number);
        ar(construct->appended);
    }
};

struct OnlyNumber {
    long number = 0;
    void serialize(auto& ar) { ar(number); }
};

TEST_CASE_TEMPLATE("a local variable is never left to hold what the stack held", Codec, Binary,
                   Json) {
    using Pointer = std::unique_ptr<Constructed>;
    CHECK(lacksADefault<Pointer, Codec>(std::optional(Empty())));
    CHECK(Codec::template convert<Pointer>(std::optional(OnlyNumber{1}))->appended == 7);
}

struct CountedLoop {
    std::vector<int> numbers;

    void serialize(auto& ar) {
        auto count = static_cast<int>(numbers.size());
        ar(count);
        numbers.resize(static_cast<std::size_t>(count));
        for (int& number : numbers) {
            ar(number);
        }
    }
};

TEST_CASE("a counted loop gets all its elements or none") {
    CHECK(lacksADefault<CountedLoop>(Two{4, 7}));
    CHECK(Binary::convert<CountedLoop>(Two{1, 7}).numbers == std::vector{7});
}

struct Bare {
    int first;
    int second;
    std::string note;
    void serialize(auto& ar) { ar(first, second, note); }
};

template <class Local>
struct LoadsALocal {
    void save(auto& ar) const { ar(Local()); }
    void load(auto& ar) {
        Local local;
        ar(local);
    }
};

struct LoadsAMapItem {
    void save(auto&) const {}
    void load(auto& ar) {
        int key = 0;
        Bare value;
        ar(cereal::make_map_item(key, value));
    }
};

template <class T>
struct Holding {
    T held{};
    void serialize(auto& ar) { ar(held); }
};

struct LoadsAPair {
    void save(auto&) const {}
    void load(auto& ar) {
        Bare local;
        ar(std::pair<Bare&, int>(local, 0));
    }
};

struct BareAroundTwo {
    int first;
    Two inner;
    void serialize(auto& ar) { ar(first, inner); }
};

struct NumberAndEmpty {
    int number = 0;
    Empty empty;
    void serialize(auto& ar) { ar(number, empty); }
};

TEST_CASE("nor is a field of a local struct that lacks initialisers") {
    const Holding<Empty> hollow;
    CHECK(lacksADefault<LoadsALocal<Bare>>(hollow));
    CHECK(lacksADefault<LoadsALocal<std::array<Bare, 1>>>(Holding<std::array<Empty, 1>>()));
    CHECK(lacksADefault<LoadsAMapItem>(Holding<std::pair<int, Empty>>()));
    CHECK(lacksADefault<LoadsAPair>(Holding<std::pair<Empty, int>>()));

    CHECK_FALSE(Binary::refuses<LoadsALocal<BareAroundTwo>>(Holding<NumberAndEmpty>()));
    CHECK_FALSE(Binary::refuses<LoadsALocal<Bare>>(Holding<Two>()));
    CHECK_FALSE(Binary::refuses<LoadsALocal<Two>>(hollow));
    CHECK_FALSE(Binary::refuses<LoadsALocal<std::vector<Bare>>>(Holding{std::vector<Empty>(1)}));
    CHECK(Binary::convert<Holding<Bare>>(hollow).held.second == 0);
}

template <bool isMarked>
class Pimpl {
public:
    const Two& inside() const { return *inside_; }

    void serialize(auto& ar) {
        if constexpr (isMarked) {
            ar(inside_->first, missive::mayBeMissing(CEREAL_NVP(inside_->second)));
        } else {
            ar(inside_->first, inside_->second);
        }
    }

private:
    std::unique_ptr<Two> inside_ = std::make_unique<Two>(1, 2);
};

TEST_CASE_TEMPLATE("mayBeMissing lets a field outside the object be appended, with the same bytes",
                   Codec, Binary, Json) {
    const Holding<int> old{5};
    CHECK(lacksADefault<Pimpl<false>, Codec>(old));
    CHECK(Codec::template convert<Pimpl<true>>(old).inside().first == 5);
    CHECK(Codec::template convert<Pimpl<true>>(old).inside().second == 2);
    CHECK(Codec::template convert<Pimpl<true>>(Two{3, 4}).inside().second == 4);
    CHECK(Binary::encode(Pimpl<true>()) == Binary::encode(Pimpl<false>()));
}

struct AppendedList {
    std::vector<char> letters{'a'};

    void serialize(auto& ar) {
        cereal::size_type size = letters.size();
        ar(missive::mayBeMissing(cereal::make_size_tag(size)));
        letters.resize(size);
        ar(cereal::binary_data(letters.data(), letters.size()));
    }
};

TEST_CASE("a size tag that may be missing announces no elements") {
    CHECK(Binary::convert<AppendedList>(Empty()).letters.empty());
}

struct Root {
    int shared = 1;
};
struct Branch : virtual Root {
    void serialize(auto& ar) { ar(shared); }
};
struct Wrapped : Branch, Two {
    std::array<char, 4> raw{'r'};
    int left = 2;
    int right = 3;

    void serialize(auto& ar) {
        ar(cereal::base_class<Branch>(this), cereal::base_class<Two>(this),
           cereal::binary_data(raw.data(), raw.size()), std::tie(left, right));
    }
};

TEST_CASE("a field inside the object may be missing, however it is wrapped") {
    const auto copy = Binary::convert<Wrapped>(Holding<Empty>());
    CHECK(std::tie(copy.shared, copy.raw[0], copy.right) == std::tuple(1, 'r', 3));
}

class Text {
public:
    void serialize(auto& ar) { ar(missive::mayBeMissing(text_)); }

private:
    std::string text_ = std::string(1000, 'x');
};

TEST_CASE("a field that may be missing counts towards a mailbox's bytes") {
    CHECK(missive::detail::heapBytesOf(Text()) >= 1000);
}

} // namespace serializer_test::missing_fields
