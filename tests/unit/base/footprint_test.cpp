#include <any>
#include <array>
#include <atomic>
#include <cstddef>
#include <forward_list>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <cereal/cereal.hpp>
#include <doctest/doctest.h>

#include <missive/detail/base/footprint.hpp>

namespace footprint_test {
namespace {

using missive::detail::heapBytesOf;

constexpr std::size_t large = 100'000;

std::string text() {
    std::string letters(large, 'x');
    return letters;
}

// How many large strings the estimate amounts to.
std::size_t textsIn(const auto& message) {
    return (heapBytesOf(message) + (large / 2)) / large;
}

TEST_CASE("what owns no heap counts as nothing") {
    const std::string owner = text();
    CHECK(heapBytesOf(42) == 0);
    CHECK(heapBytesOf(std::span(owner)) == 0);
    CHECK(heapBytesOf(std::string("short")) == 0);
    CHECK(heapBytesOf(std::tie(owner)) == 0);
    CHECK(heapBytesOf(std::optional<std::string>()) == 0);
}

TEST_CASE("standard types are measured through") {
    CHECK(heapBytesOf(std::vector<double>(1000)) == 8000);
    CHECK(heapBytesOf(std::vector<bool>(8000)) == 1000);
    CHECK(textsIn(std::optional(text())) == 1);
    CHECK(textsIn(std::variant<int, std::string>(text())) == 1);
    CHECK(textsIn(std::tuple(1, text(), std::pair(text(), 2))) == 2);
    CHECK(textsIn(std::array{text(), text()}) == 2);
    CHECK(textsIn(std::forward_list{text(), text()}) == 2);
    CHECK(textsIn(std::map<int, std::string>{{1, text()}, {2, text()}}) == 2);
    CHECK(textsIn(std::make_unique<std::string>(text())) == 1);
    CHECK(textsIn(std::make_shared<std::string>(text())) == 1);
}

TEST_CASE("shared data is split among its owners, and left unread while they may change it") {
    const auto constant = std::make_shared<const std::string>(2 * large, 'x');
    CHECK(textsIn(std::optional(constant)) == 1);
    const auto changing = std::make_shared<std::string>(text());
    CHECK(heapBytesOf(std::optional(changing)) == 0);
}

TEST_CASE("long ranges are extrapolated, but not from one outlier") {
    CHECK(textsIn(std::vector(50, text())) == 50);
    std::vector<std::string> sparse(1000);
    sparse.front() = text();
    CHECK(textsIn(sparse) == 1);
}

struct Counted {
    int* calls;
    std::size_t heapBytes() const { return ++*calls > 0 ? large : 0; }
};

TEST_CASE("heapBytes overrides the estimate, and is asked a bounded number of times") {
    int calls = 0;
    const std::vector cube(30, std::vector(30, std::vector(30, Counted{&calls})));
    CHECK(textsIn(cube) / 100 == 270);
    CHECK(calls <= 256);
}

struct Tree {
    std::string label;
    std::vector<Tree> children;
    std::shared_ptr<const Tree> link;
};

TEST_CASE("recursive and cyclic messages are measured in bounded time") {
    const auto root = std::make_shared<Tree>();
    root->children.emplace_back().label = text();
    CHECK(textsIn(*root) == 1);
    root->link = root;
    CHECK(textsIn(*root) >= 1);
    root->link = nullptr;
}

struct Opaque;
struct NoDefault {
    explicit NoDefault(int) {}
};

struct Awkward {
    std::any anything;
    NoDefault noDefault{1};
    std::optional<std::string> maybe;
    unsigned bits : 3 = 0;
    std::atomic<int> atomic;
    std::mutex mutex;
    std::function<void()> callback;
    std::shared_ptr<Opaque> opaque;
    std::shared_ptr<void> erased;
    std::unique_ptr<int[]> numbers;
    std::variant<int, std::string> either;
    const std::string body = text();
};

struct Single {
    std::optional<std::string> only;
};

struct Borrower {
    const std::string& borrowed;
    std::string owned;
};

TEST_CASE("aggregates are measured field by field, without what they only refer to") {
    const Awkward awkward;
    CHECK(textsIn(awkward) == 1);
    CHECK(textsIn(Single{text()}) == 1);
    CHECK(textsIn(Borrower{awkward.body, text()}) == 1);
}

struct Base {
    std::string inherited = text();
};

class Private : public Base {
public:
    template <class Archive>
    void serialize(Archive& ar) {
        ar(cereal::base_class<Base>(this), CEREAL_NVP(named_)) & plain_;
        if (Archive::is_loading::value) {
            plain_.clear();
        }
    }

private:
    std::string named_ = text();
    std::string plain_ = text();
};

struct Throwing : Base {
    void serialize(auto&) { throw std::runtime_error("not now"); }
};

TEST_CASE("other classes are measured through their serialize function") {
    CHECK(textsIn(Private()) == 3);
    CHECK(heapBytesOf(Throwing()) == 0);
}

struct Derived : Base {
    std::string own;
};
struct OnlyInherits : std::any {
    int own = 0;
};
struct WithArray {
    std::string body;
    int numbers[3];
};
struct WithUnion {
    std::string body;
    union {
        int whole;
        float fraction;
    };
};
struct UnionFirst {
    union {
        int whole;
        float fraction;
    };
    std::string body;
};
struct OnlyUnion {
    union {
        int whole;
        float fraction;
    };
    ~OnlyUnion() { whole = 0; }
};
int counter = 0;
struct WithReference {
    std::string body;
    int& count = counter;
};

TEST_CASE("aggregates whose fields cannot be counted still compile") {
    CHECK(heapBytesOf(Derived()) == 0);
    CHECK(heapBytesOf(OnlyInherits()) == 0);
    CHECK(heapBytesOf(WithArray()) == 0);
    CHECK(heapBytesOf(WithUnion()) == 0);
    CHECK(heapBytesOf(UnionFirst()) == 0);
    CHECK(heapBytesOf(OnlyUnion()) == 0);
    CHECK(heapBytesOf(WithReference()) == 0);
}

} // namespace
} // namespace footprint_test
