// What the fuzzers of both serializers do.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "unit/serializer/codec.hpp"
#include "unit/serializer/sampler.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

namespace serializer_test {

// Whatever decodes must also encode, to something that decodes to the same.
template <class Codec>
void fuzzPayload(const std::uint8_t* data, std::size_t size) {
    Sampler message;
    try {
        Codec::decodeInto(message, {reinterpret_cast<const char*>(data), size});
    } catch (const cereal::Exception&) {
        return;
    }
    message.copying = {}; // a copy shares less, and so is longer when it is encoded again
    // Only sizes are compared, because a hash table may come back in another order.
    const std::string encoded = Codec::encode(message);
    if (Codec::encode(Codec::template decode<Sampler>(encoded)).size() != encoded.size()) {
        std::abort();
    }
}

// Now and then starts again from a valid payload, so that no corpus has to be kept.
template <class Codec>
std::size_t mutatePayload(std::uint8_t* data, std::size_t size, std::size_t capacity,
                          unsigned seed) {
    static const std::string valid = Codec::encode(tangledSampler());
    if (seed % 64 == 0 && valid.size() <= capacity) {
        std::ranges::copy(valid, data);
        size = valid.size();
    }
    return LLVMFuzzerMutate(data, size, capacity);
}

} // namespace serializer_test
