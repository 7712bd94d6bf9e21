// Recheck: compares the ranges that a reader has received with a second reading by the server.
//
// The second reading begins after the first has ended. If every byte is the same in both, the
// reader has the file as it was in between.
#pragma once

#include <cstdint>

#include <missive/addons/files/file_protocol.hpp>

namespace missive::detail {

class Recheck {
public:
    explicit Recheck(std::uint64_t rangeSize) noexcept : rangeSize_(rangeSize) {}

    // The first reading, a range at a time.
    void addRange(Bytes range) noexcept {
        firstSum_ += HashRanges::hashOf(range, received_);
        received_ += range.size();
    }

    // The second: what to ask for next, and the answer to that.
    ReadRange::Span nextSpan() const noexcept { return {rechecked_, rangeSize_}; }
    void addAnswer(std::uint64_t sum) noexcept {
        secondSum_ += sum;
        rechecked_ += HashRanges::count * rangeSize_;
    }

    bool isComplete() const noexcept { return rechecked_ >= received_; }
    bool agrees() const noexcept { return firstSum_ == secondSum_; }

private:
    std::uint64_t rangeSize_;
    std::uint64_t received_ = 0;
    std::uint64_t rechecked_ = 0;
    std::uint64_t firstSum_ = 0;
    std::uint64_t secondSum_ = 0;
};

} // namespace missive::detail
