// Destination: a download's outcome, and the names of its file. They are one object so that an
// abort removes the temporary file before the waiter hears of it.
//
// Promises: once it is settled, either it has succeeded and the file is in place, or the temporary
// file is gone and the destination is as it was. A file that it replaces goes only once the new one
// is on the disk.
// Threads: any.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <missive/addons/files/file_access.hpp>
#include <missive/addons/files/file_protocol.hpp>
#include <missive/detail/base/allocation.hpp>

namespace missive::detail {

class Destination final : public Promise {
public:
    Destination(Target& server, const FilePath& path)
        : Promise(server, Purpose::Operation), path_(path.text()),
          temporary_(directoryOf(path_) + ".missive-") {
        appendHex(temporary_, randomNumber(), 16);
    }

    const std::string& path() const noexcept { return path_; }

    File create() {
        hasFileToReplace(); // refuses a directory or a device before anything is fetched
        const auto guard = lockUnlessDiscarded();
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
        succeed();
    }

    // Returns whether this call has ended the download, so that the caller gets to say why.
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

    void assist() override {
        if (onWait) {
            onWait();
        }
    }

    // Set these before the future is handed out.
    Ptr<Cell> writer; // is stopped if the download is given up
    Action onWait;

private:
    enum class State : std::uint8_t { Unborn, Unnamed, Temporary, InPlace, Discarded };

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

    bool withdraw(bool /*recall*/) noexcept override {
        discard();
        // The state does not change after that.
        if (state_ == State::InPlace) {
            succeed();
        } else {
            writer->stop();
        }
        return false;
    }

    std::string path_;
    std::string temporary_;

    std::mutex mutex_; // guards state_
    State state_ = State::Unborn;
};

} // namespace missive::detail
