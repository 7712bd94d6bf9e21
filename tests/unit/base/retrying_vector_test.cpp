#include <memory>
#include <string>
#include <utility>

#include <doctest/doctest.h>

#include <missive/detail/base/retrying_vector.hpp>

namespace retrying_vector_test {

using Words = missive::detail::RetryingVector<std::shared_ptr<std::string>>;

inline std::string sentenceOf(const Words& words) {
    std::string sentence;
    for (const auto& word : words) {
        sentence += *word;
    }
    return sentence;
}

TEST_CASE("a vector keeps its order as it grows and shrinks, and destroys each item once") {
    const auto a = std::make_shared<std::string>("a");
    Words words;
    words.push_back(a);
    for (const char* const word : {"b", "c", "d"}) {
        words.push_back(words.front()); // which growing moves
        words.emplace_back(std::make_shared<std::string>(word));
    }
    CHECK(sentenceOf(words) == "aabacad");
    words.erase(words.begin() + 1);
    words.pop_back();
    CHECK(sentenceOf(words) == "abaca");

    Words copy = words;
    CHECK(a.use_count() == 7);
    words = std::exchange(copy, {});
    CHECK(copy.empty());
    CHECK(sentenceOf(words) == "abaca");
    words.clear();
    CHECK(a.use_count() == 1);
}

} // namespace retrying_vector_test
