#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include <doctest/doctest.h>

#include <missive/addons/files/xx_hash.hpp>

namespace xx_hash_test {

// The values are libxxhash's, for the bytes 128, 129, ... and their count as the seed.
TEST_CASE("the checksum of a file's ranges is XXH64") {
    const std::map<std::size_t, std::uint64_t> known{
        {0, 0xef46db3751d8e999U},  {3, 0xc9de2f5a4fe9312bU},  {4, 0x8d3f315c8ddeb642U},
        {8, 0x5abc97ed833ab3cfU},  {31, 0xdec473224dbef93eU}, {32, 0x504bd72e5b5b0ba2U},
        {111, 0xc5d9332eac2ee798U}};
    for (const auto& [size, hash] : known) {
        std::vector<std::byte> bytes;
        while (bytes.size() < size) {
            bytes.push_back(static_cast<std::byte>(128 + bytes.size()));
        }
        CHECK(missive::detail::xxHash(bytes, size) == hash);
    }
}

} // namespace xx_hash_test
