// Destination: a download's outcome, and the names of its file. They are one object so that an
// abort removes the temporary file before the waiter hears of it.
//
// Promises: once it is settled, either it has succeeded and the file is in place, or the temporary
// file is gone and the destination is as it was.
// Threads: any.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include <missive/core/allocation.hpp>
#include <missive/remote/file_protocol.hpp>

namespace missive::detail {

class Destination final : public Promise {
public:
    Destination(Target& server, const FilePath& path)
        : Promise(server, Purpose::Operation), path_(path.text()),
          temporary_(path_.substr(0, path.nameStart()) + ".missive-") {
        appendHex(temporary_, randomNumber(), 16);
    }

    const std::string& path() const noexcept { return path_; }

    File create() {
        const FileKind old = kindAt(path_);
        demand(old == FileKind::Missing || old == FileKind::Regular, notRegular);
        const std::lock_guard guard(mutex_);
        demand(state_ == State::Unborn, "it was given up");
        File file = File::create(temporary_, path_);
        state_ = State::Partial;
        return file;
    }

    void commit() {
        std::unique_lock guard(mutex_);
        demand(state_ == State::Partial, "it was given up");
        renameOver(temporary_, path_);
        state_ = State::InPlace;
        guard.unlock();
        succeed();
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

    void assist() override {
        if (onWait) {
            onWait();
        }
    }

    // Set these before the future is handed out.
    Ptr<Cell> writer; // is stopped if the download is given up
    Action onWait;

private:
    enum class State : std::uint8_t { Unborn, Partial, InPlace, Discarded };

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
