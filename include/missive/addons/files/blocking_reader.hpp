// BlockingReader: what a FileChannel reads from. It waits for each range.
//
// Threads: one at a time. Ownership: the channel owns it, and it may outlive its env.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

#include <missive/addons/files/file_channel.hpp>
#include <missive/addons/files/range_reader.hpp>

namespace missive::detail {

template <class Unused = void>
class BlockingReader final : public FileSource {
public:
    BlockingReader(const AnyEnv& env, FileUri uri) : reader_(env, std::move(uri)) {}

    std::size_t read(std::span<std::byte> into) override {
        fill();
        const std::size_t count = std::min(into.size(), unread_.size());
        std::copy_n(unread_.begin(), count, into.begin());
        unread_ = unread_.subspan(count);
        return count;
    }

    std::uint64_t size() override {
        if (!reader_.hasBegun()) {
            fill();
        }
        return reader_.size();
    }

private:
    void fill() {
        health_.value();
        while (unread_.empty() && !reader_.isAtEnd()) {
            try {
                unread_ = reader_.accept(reader_.next().result());
            } catch (const RpcError& error) {
                health_ = error;
                throw;
            } catch (const std::bad_alloc&) {
                // The range may have been counted, so reading on would skip it.
                health_ = reader_.failure(Errc::Overloaded, "this process ran out of memory");
                health_.value();
            }
        }
    }

    RangeReader<Unused> reader_;
    Bytes unread_;
    Result<void> health_;
};

} // namespace missive::detail
