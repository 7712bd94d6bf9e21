#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include <doctest/doctest.h>

#include <missive/detail/base/retrying_map.hpp>

namespace retrying_map_test {

using missive::detail::RetryingMap;
using missive::detail::SearchTree;

// The height of a subtree, or -1 if a link, a height or a balance in it is wrong.
inline int checkedHeight(const SearchTree::Node* node, const SearchTree::Node* parent) {
    if (node == nullptr) {
        return 0;
    }
    const int left = checkedHeight(node->left, node);
    const int right = checkedHeight(node->right, node);
    const bool isSound = left >= 0 && right >= 0 && std::abs(left - right) <= 1 &&
                         node->parent == parent && node->height == 1 + std::max(left, right);
    return isSound ? node->height : -1;
}

inline bool agree(const RetryingMap<int, int>& map, const std::multimap<int, int>& model) {
    auto each = map.begin();
    const SearchTree::Node* root = each.node;
    while (root != nullptr && root->parent != nullptr) {
        root = root->parent;
    }
    for (const auto& [key, value] : model) {
        if (each == map.end() || each->first != key || each->second != value) {
            return false;
        }
        ++each;
    }
    return each == map.end() && map.size() == model.size() && checkedHeight(root, nullptr) >= 0;
}

TEST_CASE("a map stays balanced, and in the order of a std::multimap, whatever is done to it") {
    std::mt19937 random(1);
    RetryingMap<int, int> map;
    std::multimap<int, int> model;
    for (int step = 1; step <= 6000; ++step) {
        const auto key = static_cast<int>(random() % 100);
        const auto first = model.lower_bound(key);
        const bool isThere = model.contains(key);
        REQUIRE((first == model.end() ? map.lowerBound(key) == map.end()
                                      : map.lowerBound(key)->second == first->second));
        const bool isGrowing = step / 500 % 2 == 0;
        if (random() % 4 >= (isGrowing ? 3U : 1U)) {
            REQUIRE(map.take(key) == (isThere ? model.extract(first).mapped() : 0));
        } else if (random() % 2 == 0) {
            map.append(key, step);
            model.emplace(key, step);
        } else {
            const auto [place, isNew] = map.tryEmplace(key, step);
            REQUIRE(isNew == !isThere);
            REQUIRE(place->second == (isThere ? first : model.emplace(key, step))->second);
        }
        REQUIRE(agree(map, model));
    }
    const auto isOdd = [](const auto& entry) { return entry.second % 2 == 1; };
    CHECK(map.eraseIf(isOdd) == std::erase_if(model, isOdd));
    CHECK(agree(map, model));
    CHECK(map.back().second == model.rbegin()->second);
}

TEST_CASE("a map's entries stay in place when it moves, and are destroyed with it") {
    const auto value = std::make_shared<int>();
    RetryingMap<std::string, std::shared_ptr<int>> from;
    for (const char* const key : {"d", "b", "f", "a", "c", "e", "g"}) {
        from[key] = value;
    }
    const auto* const place = &from.at("c");
    {
        RetryingMap<std::string, std::shared_ptr<int>> to;
        to["replaced"] = value;
        to = std::exchange(from, {});
        CHECK(&to.at("c") == place);
        CHECK(to.erase("d"));
        CHECK_FALSE(to.erase("d"));
        CHECK(value.use_count() == 7);
    }
    CHECK(value.use_count() == 1);
}

} // namespace retrying_map_test
