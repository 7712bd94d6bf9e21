// A type whose class version stands in a source file of its own, where its users cannot see it.
#pragma once

#include <cstdint>

namespace serializer_test {

struct Account {
    int id = 0;
    int balance = 0;

    void serialize(auto& ar, std::uint32_t version) {
        ar(id);
        if (version >= 2) {
            ar(balance);
        }
    }
};

} // namespace serializer_test
