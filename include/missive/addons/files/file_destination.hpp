// PartialFile: a download's outcome, and the names of its file. They are one object so that an
// abort removes the temporary file before the waiter hears of it.
//
// Promises: once it has ended, either it has succeeded and the file is in place, or the temporary
// file is gone and the destination is as it was. A file that it replaces goes only once the new one
// is on the disk.
// Threads: any.
// Ownership: the Download owns it. An abort borrows it for a moment.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <missive/addons/files/file_access.hpp>
#include <missive/api/promise.hpp>
#include <missive/api/rpc_endpoint.hpp>

namespace missive::detail {

template <class Unused = void>
class PartialFile {
public:
    static std::shared_ptr<PartialFile>
    start(EnvHandle env, const RpcEndpointRef<Protocol<>>& server, const std::string& path) {
        auto destination = std::make_shared<PartialFile>(std::move(env), path);
        // Weak, since the promise keeps its hook, and the destination its promise.
        destination->outcome_ = Outcome(server, [weak = std::weak_ptr(destination)] {
            if (const auto alive = weak.lock()) {
                alive->abort();
            }
        });
        return destination;
    }

    PartialFile(EnvHandle env, const std::string& path)
        : env_(std::move(env)), path_(path), temporary_(directoryOf(path) + ".missive-") {
        appendHex(temporary_, randomNameBits(), 16);
    }

    Future<void> future() const { return outcome_.future(); }
    bool hasEnded() const { return outcome_.hasOutcome(); }
    const std::string& path() const noexcept { return path_; }

    // `writer` is stopped if the download is aborted.
    File create(RpcEndpointRef<Protocol<>> writer) {
        hasFileToReplace(); // refuses a directory or a device before anything is fetched
        const auto guard = lockUnlessDiscarded();
        writer_ = std::move(writer);
        std::optional<File> unnamed = File::createUnnamed(path_);
        File file = unnamed ? std::move(*unnamed) : File::create(temporary_, path_);
        state_ = unnamed ? State::Unnamed : State::Temporary;
        return file;
    }

    // Takes the file from create(), once it is whole.
    void commit(File file) {
        if (!linkInPlace(file)) {
            renameInPlace(file);
        }
        file = {}; // the waiter may run it at once, which fails while it is open for writing
        outcome_.setValue();
    }

    // Does nothing if the download has ended.
    void fail(const RpcError& error) {
        if (!env_.isInherited() && discard()) {
            outcome_.setError(error);
        }
    }

private:
    using Outcome = missive::Promise<void>;

    enum class State : std::uint8_t { NoFile, Unnamed, Temporary, InPlace, Discarded };

    // Returns whether this call has ended the download.
    bool discard() noexcept {
        const std::lock_guard guard(mutex_);
        if (state_ == State::InPlace || state_ == State::Discarded) {
            return false;
        }
        if (state_ == State::Temporary) {
            removeFile(temporary_);
        }
        state_ = State::Discarded;
        return true;
    }

    void abort() {
        discard();
        // Neither state_ nor writer_ changes after that.
        if (state_ == State::InPlace) {
            outcome_.setValue();
        } else if (writer_) {
            env_.stop(writer_);
        }
    }

    std::unique_lock<std::mutex> lockUnlessDiscarded() {
        std::unique_lock guard(mutex_);
        demand(state_ != State::Discarded, "it was given up");
        return guard;
    }

    bool hasFileToReplace() const {
        const FileKind old = kindAt(path_);
        demand(old == FileKind::Missing || old == FileKind::Regular, notRegular);
        return old == FileKind::Regular;
    }

    // The short way, for an unnamed file whose name is free.
    bool linkInPlace(const File& file) {
        const auto guard = lockUnlessDiscarded();
        if (state_ == State::Unnamed && file.link(path_)) {
            state_ = State::InPlace;
        }
        return state_ == State::InPlace;
    }

    void renameInPlace(File& file) {
        if (hasFileToReplace()) {
            copyAccess(path_, file);
            file.sync(); // slow, so an abort must not have to wait for it
        }
        const auto guard = lockUnlessDiscarded();
        if (state_ == State::Unnamed) {
            demand(file.link(temporary_), "its temporary name is taken");
            state_ = State::Temporary;
        }
        file.close();
        renameOver(temporary_, path_);
        state_ = State::InPlace;
    }

    const EnvHandle env_;
    const std::string path_;
    std::string temporary_;
    Outcome outcome_;

    std::mutex mutex_; // guards the rest
    State state_ = State::NoFile;
    RpcEndpointRef<Protocol<>> writer_;
};

} // namespace missive::detail
