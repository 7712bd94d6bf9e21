// Download: an endpoint that writes ranges to a temporary file, and puts it in place when it is
// whole.
//
// Threads: its own turns. Until it stops, it always waits for one reply of the server.
// Ownership: the env owns it, and it stops itself when the download has ended.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <utility>

#include <missive/addons/files/file_destination.hpp>
#include <missive/addons/files/files.hpp>
#include <missive/addons/files/range_reader.hpp>

namespace missive::detail {

template <class Unused = void>
class Download : public RpcEndpoint<Protocol<>> {
    using Reader = RangeReader<Unused>;

public:
    static Future<void> start(const AnyEnv& env, FileUri uri, const std::string& path,
                              OnProgress onProgress) {
        Reader reader(env, std::move(uri));
        reader.next(); // the first range travels while the endpoint starts and creates the file
        const auto destination = PartialFile<Unused>::start(env.handle(), reader.server(), path);
        const RpcError tooLate = reader.envStopped();
        try {
            if (env.hasWorkers()) {
                env.spawn<Download>(std::move(reader), destination, std::move(onProgress));
            } else {
                env.spawn<Download>(Isolated(), std::move(reader), destination,
                                    std::move(onProgress));
            }
        } catch (const RpcError&) {
            destination->fail(tooLate);
        }
        return destination->future();
    }

    Download(Reader reader, std::shared_ptr<PartialFile<Unused>> destination, OnProgress onProgress)
        : reader_(std::move(reader)), destination_(std::move(destination)),
          onProgress_(std::move(onProgress)) {}

    void onStart() {
        try {
            file_ = destination_->create(self());
            awaitNext();
        } catch (...) {
            failWithCurrentException();
        }
    }

    void onStop() {
        if (!destination_->hasEnded()) {
            destination_->fail(reader_.envStopped());
        }
        reader_.abandon();
    }

private:
    void awaitNext() {
        reader_.next().then([this](Result<FileRange> range) {
            try {
                write(std::move(range));
            } catch (...) {
                failWithCurrentException();
            }
        });
    }

    void write(Result<FileRange> range) {
        Bytes bytes = reader_.accept(std::move(range));
        const bool hasProgressed = !bytes.empty() || reader_.isAtEnd();
        while (!bytes.empty()) {
            bytes = bytes.subspan(file_.writeSome(bytes));
        }
        if (hasProgressed) {
            report();
            if (env().isInherited()) {
                return; // onProgress has forked, and the file is the parent's
            }
        }
        if (reader_.isAtEnd()) {
            destination_->commit(std::move(file_));
            stop();
        } else {
            awaitNext();
        }
    }

    void report() {
        try {
            if (onProgress_ && !destination_->hasEnded()) {
                onProgress_(reader_.received(), reader_.size());
            }
        } catch (...) {
            throw reader_.failure(Errc::Aborted,
                                  join({"onProgress threw: ", textOf(std::current_exception())}));
        }
    }

    void failWithCurrentException() {
        try {
            throw;
        } catch (const RpcError& error) {
            destination_->fail(error);
        } catch (const std::exception& error) {
            destination_->fail(reader_.failure(
                Errc::FileNotFound,
                join({"cannot write \"", destination_->path(), "\": ", error.what()})));
        }
        stop();
    }

    Reader reader_;
    std::shared_ptr<PartialFile<Unused>> destination_;
    OnProgress onProgress_;
    File file_;
};

} // namespace missive::detail
