#include "payload_fuzzer.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    serializer_test::fuzzPayload<serializer_test::Binary>(data, size);
    return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t capacity, unsigned seed) {
    return serializer_test::mutatePayload<serializer_test::Binary>(data, size, capacity, seed);
}
