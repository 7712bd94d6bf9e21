// RangeReader: reads a served file from start to end, with a few ranges on their way at a time.
//
// It decides which ranges to ask for, and whether what comes back fits. It waits for nothing
// itself. Threads: one at a time. Ownership: it may outlive its env.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <missive/addons/files/file_protocol.hpp>
#include <missive/addons/files/file_recheck.hpp>
#include <missive/addons/files/file_uri.hpp>
#include <missive/api/any_env.hpp>

namespace missive::detail {

template <class Unused = void, class Api = FileApi>
class RangeReader {
public:
    RangeReader(const AnyEnv& env, FileUri uri)
        : env_(env.handle()), uri_(std::move(uri)), rangeSize_(longestRange(env.config())),
          server_(env.lazyEndpointRef<Api>(uri_.address, fileEndpointName)) {}

    const RpcEndpointRef<Api>& server() const noexcept { return server_; }
    bool hasBegun() const noexcept { return received_ > 0 || isAtEnd(); }
    bool isAtEnd() const noexcept { return hasAllRanges() && !recheck_; }
    std::uint64_t received() const noexcept { return received_; }
    std::uint64_t size() const noexcept { return version_->size; }

    // Before the end: the next reply, whose outcome is for accept(). The first call begins the
    // fetch.
    Future<FileRange> next() {
        if (hasAllRanges()) {
            return asks_[0] =
                       server_.template ask<HashRanges>(ReadRange{recheck_->nextSpan(), uri_.path});
        }
        if (asked_ == 0) {
            askFor(0);
            asked_ = rangeSize_;
        }
        return slotOf(received_);
    }

    // Returns the file's next bytes, which last until the next call. There are none while the
    // server reads the file again.
    Bytes accept(Result<FileRange> range) {
        if (!range) {
            throw explain(range.error());
        }
        if (range->produce) { // from this env, so it has not been encoded
            latest_.clear();
            range->produce(latest_);
        } else {
            std::swap(latest_, range->encoded);
        }
        const Bytes payload = checkHeader(latest_.bytes());
        return recheck_ && hasAllRanges() ? acceptHashes(payload) : acceptRange(payload);
    }

    // Gives up the ranges that are on their way.
    void abandon() const noexcept {
        for (const Future<FileRange>& ask : asks_) {
            ask.abort();
        }
    }

    RpcError failure(Errc code, std::string_view cause) const {
        return {code, join({"fetching ", retrying([this] { return uri_.toUrl(); }),
                            " failed: ", printable(cause)})};
    }
    RpcError envStopped() const { return failure(Errc::EnvStopped, "the env has shut down"); }

private:
    bool hasAllRanges() const noexcept { return version_ && received_ == version_->size; }

    Future<FileRange>& slotOf(std::uint64_t offset) {
        return asks_[offset / rangeSize_ % rangesInFlight];
    }

    void askFor(std::uint64_t offset) {
        slotOf(offset) =
            server_.template ask<ReadRange>(ReadRange::Span{offset, rangeSize_}, uri_.path);
    }

    Bytes checkHeader(Bytes encoded) {
        if (!encoded.empty() && load<FileRange::Kind>(encoded.data()) == FileRange::Kind::Refusal) {
            throw failure(Errc::FileNotFound, asText(encoded.subspan(1)));
        }
        if (encoded.size() < FileRange::headerSize) {
            throw failure(Errc::BadMessage, "the server's reply is too short");
        }
        const auto version = load<FileRange::Version>(encoded.data() + 1);
        const Bytes bytes = encoded.subspan(FileRange::headerSize);
        if (!version_) {
            // The server may send less at a time than was asked for.
            version_ = version;
            asked_ = rangeSize_ = std::clamp<std::uint64_t>(bytes.size(), 1, rangeSize_);
            if (load<FileRange::Kind>(encoded.data()) == FileRange::Kind::MayChange && size() > 0) {
                recheck_.emplace(rangeSize_);
            }
        }
        if (version != version_) {
            throw failure(Errc::FileNotFound, fileHasChanged);
        }
        return bytes;
    }

    void checkLength(Bytes payload, std::uint64_t expected) const {
        if (payload.size() != expected) {
            throw failure(Errc::BadMessage, "the server sent a range of the wrong length");
        }
    }

    Bytes acceptRange(Bytes bytes) {
        checkLength(bytes, std::min(rangeSize_, size() - received_));
        received_ += bytes.size();
        for (; asked_ < size() && asked_ - received_ < rangesInFlight * rangeSize_;
             asked_ += rangeSize_) {
            askFor(asked_);
        }
        if (recheck_) {
            recheck_->addRange(bytes);
            if (hasAllRanges()) {
                std::swap(withheld_, latest_);
                return {};
            }
        }
        return bytes;
    }

    Bytes acceptHashes(Bytes sum) {
        checkLength(sum, sizeof(std::uint64_t));
        recheck_->addAnswer(load<std::uint64_t>(sum.data()));
        if (!recheck_->isComplete()) {
            return {};
        }
        if (!recheck_->agrees()) {
            throw failure(Errc::FileNotFound, fileHasChanged);
        }
        recheck_.reset();
        return withheld_.bytes().subspan(FileRange::headerSize);
    }

    RpcError explain(const RpcError& error) const {
        if (env_.isStopping()) {
            return envStopped();
        }
        if (error.code() == Errc::EndpointNotFound) {
            return failure(Errc::FileNotFound, "that env serves no files");
        }
        return failure(error.code(), error.cause());
    }

    EnvHandle env_;
    FileUri uri_;
    std::uint64_t rangeSize_;
    RpcEndpointRef<Api> server_;
    std::optional<FileRange::Version> version_;
    std::uint64_t asked_ = 0;
    std::uint64_t received_ = 0;
    std::array<Future<FileRange>, rangesInFlight> asks_;
    ByteBuffer latest_;
    std::optional<Recheck> recheck_; // of a file that may change, until it has passed
    ByteBuffer withheld_;            // the last range, meanwhile
};

} // namespace missive::detail
