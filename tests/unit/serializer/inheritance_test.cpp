// A class that inherits a cereal function travels only if that function sees all of it.
#include <cereal/types/vector.hpp>
#include <doctest/doctest.h>

#include "codec.hpp"

namespace serializer_test::inheritance {

struct Member {
    std::int64_t wide = 0;
    std::int32_t narrow = 0; // leaves padding that a derived class can use
    void serialize(auto& ar) { ar(wide, narrow); }
};
struct Split {
    int x = 0;
    void save(auto& ar, std::uint32_t) const { ar(x); }
    void load(auto& ar, std::uint32_t) { ar(x); }
};
struct Minimal {
    int x = 0;
    int save_minimal(const auto&) const { return x; }
    void load_minimal(const auto&, const int& saved) { x = saved; }
};
struct Free {
    int x = 0;
};
void serialize(auto& ar, Free& free) {
    ar(free.x);
}
struct FreeSplit {
    int x = 0;
    friend void save(auto& ar, const FreeSplit& split, std::uint32_t) { ar(split.x); }
    friend void load(auto& ar, FreeSplit& split, std::uint32_t) { ar(split.x); }
};
class Private {
    friend class cereal::access;
    void serialize(auto& ar) { ar(x_); }
    int x_ = 0;
};
struct Hollow {
    void serialize(auto&) {}
};

template <class Base>
struct Adds : Base {
    char added = 0;
};
template <class Base>
struct AddsLast final : Base {
    char added = 0;
};
template <class Base>
struct AddsNothing : Base {};
template <class Base>
struct AddsNothingLast final : Base {};
template <class Base>
struct AddsAndArchives : Base {
    char added = 0;
    void serialize(auto& ar) { ar(cereal::base_class<Base>(this), added); }
};

struct LabelledList : std::vector<int> {
    LabelledList() {} // NOLINT(modernize-use-equals-default): so that it is no aggregate
    int label = 0;
};

template <class T>
constexpr bool travels = missive::SerializerFor<missive::CerealSerializer, T>;

TEST_CASE_TEMPLATE("a class that adds a field cannot inherit its base's function", Base, Member,
                   Split, Minimal, Free, FreeSplit, Private, Hollow) {
    CHECK_FALSE(travels<Adds<Base>>);
    CHECK_FALSE(travels<AddsNothing<Adds<Base>>>);
    CHECK_FALSE(travels<AddsLast<Base>>);
    CHECK(travels<AddsNothing<Base>>);
    CHECK(travels<AddsNothingLast<Base>>);
}

TEST_CASE("nor can one that adds a field to a standard container") {
    CHECK_FALSE(travels<LabelledList>);
    CHECK_FALSE(travels<Adds<std::vector<int>>>);
    CHECK(travels<AddsNothing<std::vector<int>>>);
}

template <class Derived, int = 0>
struct ArchivesDerived {
    int id = 0;
    void serialize(auto& ar) { ar(id, static_cast<Derived*>(this)->own); }
};
struct Curious : ArchivesDerived<Curious> {
    int own = 0;
};

struct OwnFree : Free {
    int own = 0;
};
void serialize(auto& ar, OwnFree& free) {
    ar(free.x, free.own);
}

struct OwnPrivate : Private {
    int own = 0;

private:
    friend class cereal::access;
    void serialize(auto& ar) { ar(cereal::base_class<Private>(this), own); }
};

TEST_CASE("a function that sees the added fields is used") {
    CHECK(Binary::convert<Curious>(Curious{{1}, 2}).own == 2);
    CHECK_FALSE(travels<Adds<Curious>>);
    CHECK(Binary::convert<OwnPrivate>(OwnPrivate{{}, 2}).own == 2);
    CHECK(Binary::convert<OwnFree>(OwnFree{{1}, 2}).own == 2);
    CHECK(Binary::convert<AddsNothing<OwnFree>>(AddsNothing<OwnFree>{{{1}, 2}}).own == 2);
    CHECK(Binary::convert<AddsAndArchives<Member>>(AddsAndArchives<Member>{{}, 'a'}).added == 'a');
}

} // namespace serializer_test::inheritance
