// Download: an endpoint that writes ranges to a temporary file, and puts it in place when it is
// whole.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include <missive/addons/files/file_destination.hpp>
#include <missive/addons/files/range_reader.hpp>
#include <missive/detail/dispatch/waiter_first.hpp>

namespace missive::detail {

template <class Reader = RangeReader<>>
class Download : public RpcEndpoint<Protocol<>> {
public:
    static Future<void> start(Router& router, FileUri uri, const FilePath& path,
                              OnProgress onProgress) {
        Reader reader(router, std::move(uri));
        const Future<FileRange> first = reader.next();
        const auto destination = make<Destination>(reader.server(), path);

        // A thread that waits must not run the user's callback, and a worker has no hop to save.
        Driver& driver = *router.runtime().driver;
        const bool waiterMayWork = !onProgress && driver.hasThreads() && !driver.isRunningHere() &&
                                   !reader.server().isLocal();
        const auto runner = waiterMayWork ? std::make_shared<WaiterFirst>(driver) : nullptr;
        const RpcError tooLate = stopped(reader);
        try {
            const auto ref =
                launchForDisk<Download>(router.runtime(), {.runner = runner}, std::move(reader),
                                        destination, std::move(onProgress));
            destination->writer = Ptr(&static_cast<Cell&>(*Access::inside(ref)));
        } catch (const RpcError&) {
            destination->failWith(tooLate);
            return Access::make<Future<void>>(destination);
        }

        // The file is created while the first range is on its way, but wakes no thread for that.
        const auto begin = [&writer = *destination->writer] {
            takeStep(writer, [](Download& self) { self.file(); });
        };
        if (runner) {
            destination->onWait = [runner, begin, &outcome = *destination] {
                runner->workUntil(outcome, begin);
            };
        } else {
            begin();
        }
        await(*destination->writer, first);
        return Access::make<Future<void>>(destination);
    }

    Download(Reader reader, Ptr<Destination> destination, OnProgress onProgress)
        : reader_(std::move(reader)), destination_(std::move(destination)),
          onProgress_(std::move(onProgress)) {}

    void onStop() {
        if (!destination_->isSettled()) {
            fail(stopped(reader_));
        }
        reader_.abandon();
    }

private:
    static RpcError stopped(const Reader& reader) {
        return reader.failure(Errc::EnvStopped, Cause::envStopped().text);
    }

    // From any thread. Until the download stops, a step or the ask before it is always under way.
    template <class Step>
    static void takeStep(Cell& writer, Step step) {
        // An overdue shutdown refuses the step, and may itself be held up by whoever waits.
        writer.notify(errand<IfRefused::StopCell>([step = std::move(step)](Cell& cell) {
            static_cast<Host<Download>&>(cell.behaviour()).endpoint().attempt(step);
        }));
    }

    static void await(Cell& writer, const Future<FileRange>& range) {
        Access::inside(range)->whenSettled([writer = Ptr(&writer)](Promise& ask) {
            takeStep(*writer, [ask = Ptr(&ask)](Download& self) {
                self.write(takeResult<FileRange>(*ask));
            });
        });
    }

    // A worker would write them only after its turn. They should travel while the disk is used.
    static void sendAsks() noexcept { currentCell()->runtime().driver->doOwnChores(); }

    File& file() {
        if (!file_) {
            sendAsks();
            file_ = destination_->create();
        }
        return *file_;
    }

    void write(Result<FileRange> range) {
        // On a virtual machine, larger writes stalled while the kernel cleared pages for its cache.
        constexpr std::size_t longestWrite = std::size_t{64} << 10U;
        File& out = file();
        Bytes bytes = reader_.accept(std::move(range));
        sendAsks();
        const bool hasProgressed = !bytes.empty() || reader_.isAtEnd();
        while (!bytes.empty()) {
            bytes = bytes.subspan(out.writeSome(bytes.first(std::min(bytes.size(), longestWrite))));
        }
        if (hasProgressed) {
            report();
            if (destination_->isInherited()) {
                return; // onProgress has forked, and the file is the parent's
            }
        }
        if (reader_.isAtEnd()) {
            destination_->commit(std::move(out));
            stop();
        } else {
            await(*currentCell(), reader_.next());
        }
    }

    void report() {
        try {
            if (onProgress_ && !destination_->isSettled()) {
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
            step(*this);
        } catch (const RpcError& error) {
            fail(error);
        } catch (const std::exception& error) {
            fail(reader_.failure(Errc::FileNotFound, join({"cannot write \"", destination_->path(),
                                                           "\": ", error.what()})));
        }
    }

    void fail(const RpcError& error) {
        if (!destination_->isInherited() && destination_->discard()) {
            destination_->failWith(error);
        }
        stop();
    }

    Reader reader_;
    Ptr<Destination> destination_;
    OnProgress onProgress_;
    std::optional<File> file_;
};

} // namespace missive::detail
