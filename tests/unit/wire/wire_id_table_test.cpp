// WireIdTable finds what was added and nothing else.
#include <array>
#include <cstdint>

#include <doctest/doctest.h>

#include <missive/detail/wire/wire_id_table.hpp>

namespace wire_test::wire_id_table {

TEST_CASE("ids are found as the table grows, also zero and those that want one slot") {
    for (const std::uint64_t step : {std::uint64_t{1}, std::uint64_t{1} << 32U}) {
        CAPTURE(step);
        const std::array<int, 20> values{};
        missive::detail::WireIdTable<int> table;
        // Counting down from zero fills the slots from their end.
        const auto idOf = [&](std::uint64_t index) { return 0 - (index * step); };
        for (std::uint64_t count = 0; count < values.size(); ++count) {
            REQUIRE(table.find(idOf(count)) == nullptr);
            table.add(idOf(count), values.at(count));
            REQUIRE(table.size() == count + 1);
            for (std::uint64_t index = 0; index <= count; ++index) {
                REQUIRE(table.find(idOf(index)) == &values.at(index));
            }
        }
    }
}

} // namespace wire_test::wire_id_table
