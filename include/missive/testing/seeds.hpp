// Seeds: which ones a test runs, and the numbers that follow from one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <vector>

#include <missive/api/error.hpp>
#include <missive/detail/base/parse_number.hpp>
#include <missive/detail/base/text.hpp>

namespace missive {

namespace detail::sim {

// SplitMix64. The standard distributions would give each standard library a different run.
class Random {
public:
    explicit Random(std::uint64_t seed) noexcept : state_(seed) {}

    std::uint64_t next() noexcept {
        std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
        bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
        return bits ^ (bits >> 31U);
    }
    std::uint64_t below(std::uint64_t limit) noexcept { return limit > 1 ? next() % limit : 0; }
    bool oneIn(std::uint64_t count) noexcept { return below(count) == 0; }

private:
    std::uint64_t state_;
};

inline std::optional<std::uint64_t> numberInEnvironment(const char* variable) {
    const char* const text = std::getenv(variable);
    if (text == nullptr || *text == '\0') {
        return std::nullopt;
    }
    if (const auto number = parseNumber<std::uint64_t>(text)) {
        return number;
    }
    throw RpcError(Errc::InvalidConfig,
                   join({variable, " must be a whole number, not \"", printable(text), "\""}));
}

inline std::optional<std::uint64_t> chosenSeed() {
    return numberInEnvironment("MISSIVE_SEED");
}

} // namespace detail::sim

// The seeds from 1 to `count`. MISSIVE_SEED picks one instead; MISSIVE_SEEDS sets the count.
inline std::vector<std::uint64_t> simSeeds(std::size_t count) {
    const auto chosen = detail::sim::chosenSeed();
    std::vector<std::uint64_t> seeds(
        detail::sim::numberInEnvironment("MISSIVE_SEEDS").value_or(chosen ? 1 : count));
    std::iota(seeds.begin(), seeds.end(), chosen.value_or(1));
    return seeds;
}

} // namespace missive
