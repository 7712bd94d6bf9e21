// A download: an endpoint that writes ranges to a temporary file, and renames it when it is whole.
//
// Promises: by the time the future has ended, either it has succeeded and the file is in place, or
// the temporary file is gone and the destination is as it was. That holds for abort() too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include <missive/remote/file_channel.hpp>

namespace missive {

// Called after each range, one call at a time. If it throws, the download fails with Aborted.
using OnProgress = std::function<void(std::uint64_t received, std::uint64_t size)>;

namespace detail {

// The names of a download's file. It is the target of the future, which is how it hears of an
// abort before the waiter does.
//
// Threads: any.
class Destination final : public Target {
public:
    Destination(Target& server, const FilePath& path)
        : Target(server.runtime(), false), server_(&server), path_(path.text()),
          temporary_(path_.substr(0, path.nameStart()) + ".missive-") {
        appendHex(temporary_, randomNumber(), 16);
    }

    const std::string& path() const noexcept { return path_; }

    // `writer` is stopped if the download is given up.
    File create(Cell& writer) {
        const FileKind old = kindAt(path_);
        demand(old == FileKind::Missing || old == FileKind::Regular, notRegular);
        const std::lock_guard guard(mutex_);
        demand(state_ == State::Unborn, "it was given up");
        File file = File::create(temporary_, path_);
        state_ = State::Partial;
        writer_ = Ptr(&writer);
        return file;
    }

    void commit() {
        const std::lock_guard guard(mutex_);
        demand(state_ == State::Partial, "it was given up");
        renameOver(temporary_, path_);
        state_ = State::InPlace;
    }

    // Returns whether this call has ended the download, so that the caller gets to say why.
    bool discard() noexcept {
        const std::lock_guard guard(mutex_);
        if (state_ == State::Partial) {
            removeFile(temporary_);
        } else if (state_ != State::Unborn) {
            return false;
        }
        state_ = State::Discarded;
        return true;
    }

    bool withdraw(Promise& promise, bool /*recall*/) noexcept override {
        discard();
        // Neither member changes after that.
        if (state_ == State::InPlace) {
            promise.succeed();
        } else if (writer_) {
            writer_->stop();
        }
        return false;
    }

    Identity identity() const override { return server_->identity(); }
    Peer peer() const override { return server_->peer(); }

    // Nothing is sent to it.
    bool hasRoom() override { return true; }
    std::uint64_t progress() override { return 0; }
    void awaitRoom(Promise& /*promise*/) override {}
    void awaitStop(Promise& /*promise*/, const std::string& /*watcher*/) override {}
    Ptr<Target> inspect(Probe& /*probe*/) override { return nullptr; }

private:
    enum class State : std::uint8_t { Unborn, Partial, InPlace, Discarded };

    Ptr<Target> server_;
    std::string path_;
    std::string temporary_;

    std::mutex mutex_; // guards the rest
    State state_ = State::Unborn;
    Ptr<Cell> writer_;
};

template <class Reader = RangeReader<>>
class Download : public RpcEndpoint<Protocol<>> {
public:
    static Future<void> start(Router& router, FileUri uri, const FilePath& path,
                              OnProgress onProgress) {
        Reader reader(router, std::move(uri));
        const auto destination = make<Destination>(reader.server(), path);
        const auto outcome = make<Promise>(*destination, Purpose::Operation);
        const RpcError tooLate = stopped(reader);
        try {
            launchForDisk<Download>(router.runtime(), {}, std::move(reader), *destination, outcome,
                                    std::move(onProgress));
        } catch (const RpcError&) {
            outcome->failWith(tooLate);
        }
        return Access::make<Future<void>>(outcome);
    }

    // The first range is on its way while the file is being created.
    Download(Reader reader, Destination& destination, Ptr<Promise> outcome, OnProgress onProgress)
        : reader_(std::move(reader)), first_(reader_.next()), destination_(destination),
          outcome_(std::move(outcome)), onProgress_(std::move(onProgress)) {}

    void onStart() {
        attempt([&] {
            file_ = destination_.create(*currentCell());
            await(std::move(first_));
        });
    }

    void onStop() { fail(stopped(reader_)); }

private:
    static RpcError stopped(const Reader& reader) {
        return reader.failure(Errc::EnvStopped, Cause::envStopped().text);
    }

    void await(Future<FileRange> range) {
        std::move(range).then([this](Result<FileRange> arrived) {
            attempt([&] { write(reader_.accept(std::move(arrived))); });
        });
    }

    void write(Bytes bytes) {
        // On a virtual machine, larger writes stalled while the kernel cleared pages for its cache.
        constexpr std::size_t longestWrite = std::size_t{64} << 10U;
        while (!bytes.empty()) {
            bytes =
                bytes.subspan(file_.writeSome(bytes.first(std::min(bytes.size(), longestWrite))));
        }
        report();
        if (reader_.isAtEnd()) {
            file_.close();
            destination_.commit();
            outcome_->succeed();
            stop();
        } else {
            await(reader_.next());
        }
    }

    void report() {
        try {
            if (onProgress_ && !outcome_->isSettled()) {
                onProgress_(reader_.received(), reader_.size());
            }
        } catch (...) {
            throw reader_.failure(Errc::Aborted,
                                  "onProgress threw: " + textOf(std::current_exception()));
        }
    }

    template <class Step>
    void attempt(const Step& step) {
        try {
            step();
        } catch (const RpcError& error) {
            fail(error);
        } catch (const std::exception& error) {
            fail(reader_.failure(Errc::FileNotFound, join({"cannot write \"", destination_.path(),
                                                           "\": ", error.what()})));
        }
    }

    void fail(const RpcError& error) {
        if (destination_.discard()) {
            outcome_->failWith(error);
        }
        stop();
    }

    Reader reader_;
    Future<FileRange> first_;
    Destination& destination_; // kept alive by outcome_
    Ptr<Promise> outcome_;
    OnProgress onProgress_;
    File file_;
};

} // namespace detail
} // namespace missive
