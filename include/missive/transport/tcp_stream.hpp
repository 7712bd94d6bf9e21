// TcpStream: an AsioStream that dials a host by name, trying each of its addresses in turn.
//
// Threads: as for Stream.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/transport/asio_stream.hpp>
#include <missive/transport/host_lookups.hpp>

namespace missive::detail {

using TcpSocket = asio::ip::tcp::socket;

// One attempt to reach a host. Its pending operations own it, so it ends with the io_context at
// the latest, and an open connection pays nothing for it.
class TcpDial : public std::enable_shared_from_this<TcpDial> {
public:
    using Done = Function<void(const Result<void>&, TcpSocket&)>;

    [[gnu::cold]] TcpDial(const IoExecutor& executor, Ptr<HostLookups> lookups,
                          Duration addressTimeout, Done done)
        : socket_(executor), timer_(executor), lookups_(std::move(lookups)),
          addressTimeout_(addressTimeout), done_(std::move(done)) {}
    TcpDial(const TcpDial&) = delete;
    TcpDial& operator=(const TcpDial&) = delete;
    [[gnu::cold]] ~TcpDial() { lookups_->forget(this); }

    [[gnu::cold]] void start(const RpcAddress& target) {
        port_ = target.port;
        addresses_ = HostLookups::knownAddresses(target.host);
        if (!addresses_.empty()) {
            tryNextAddress();
            return;
        }
        // The wait keeps this alive and the executor busy until the answer, or cancel(), ends it.
        startTimer(Duration::max(), &TcpDial::onLookupEnded);
        lookups_->start(target.host, this,
                        [weak = weak_from_this(),
                         executor = timer_.get_executor()](const Result<IpAddresses>& answer) {
                            retrying([&] {
                                postTo(executor, [weak, answer] {
                                    if (const auto self = weak.lock()) {
                                        self->proceed([&] { self->onResolved(answer); });
                                    }
                                });
                            });
                        });
    }

    [[gnu::cold]] void cancel() {
        isCancelled_ = true;
        timer_.cancel();
        closeSocket();
    }

    // Ends the dial without calling back.
    [[gnu::cold]] void abandon() {
        done_ = {};
        cancel();
    }

private:
    // Takes the next step, unless the dial has ended.
    template <std::invocable Step>
    [[gnu::cold]] void proceed(const Step& step) {
        if (done_ && ranOutOfMemory(step)) {
            cancel();
            finish(outOfMemory(Errc::Unreachable));
        }
    }

    // `attempt` is how many addresses had been tried when the operation began.
    using Handler = void (TcpDial::*)(std::size_t attempt, asio::error_code error);

    [[gnu::cold]] OnEvent bind(Handler handler) {
        return [self = shared_from_this(), handler, attempt = tried_](asio::error_code error) {
            self->proceed([&] { (*self.*handler)(attempt, error); });
        };
    }

    // The handler is called when the time is up or the timer is cancelled.
    [[gnu::cold]] void startTimer(Duration time, Handler handler) {
        timer_.expires_after(time);
        timer_.async_wait(bind(handler));
    }

    [[gnu::cold]] void onResolved(const Result<IpAddresses>& answer) {
        if (answer) {
            addresses_ = *answer;
        } else {
            causes_ = answer.error().what();
        }
        timer_.cancel();
    }

    [[gnu::cold]] void onLookupEnded(std::size_t /*attempt*/, asio::error_code /*error*/) {
        tryNextAddress();
    }

    [[gnu::cold]] void tryNextAddress() {
        if (isCancelled_ || tried_ == addresses_.size()) {
            finish(RpcError(Errc::Unreachable,
                            isCancelled_ ? causeOf(asio::error::operation_aborted) : causes_));
            return;
        }
        connectSocket(socket_, {addresses_[tried_], port_}, bind(&TcpDial::onConnected));
        if (tried_ + 1 < addresses_.size()) {
            startTimer(addressTimeout_, &TcpDial::onAddressTimeout);
        }
    }

    [[gnu::cold]] void onAddressTimeout(std::size_t attempt, asio::error_code /*error*/) {
        if (attempt == tried_) {
            closeSocket();
        }
    }

    [[gnu::cold]] void onConnected(std::size_t attempt, asio::error_code error) {
        const asio::ip::tcp::endpoint target(addresses_[attempt], port_);
        error = checkConnected(socket_, error);
        ++tried_;
        timer_.cancel();
        if (!error) {
            finish({});
            return;
        }
        if (error == asio::error::operation_aborted) {
            error = asio::error::timed_out;
        }
        causes_ +=
            join({causes_.empty() ? "" : ", ", error.message(), " (", nameOfEndpoint(target), ")"});
        closeSocket();
        tryNextAddress();
    }

    [[gnu::cold, gnu::noinline]] void closeSocket() {
        asio::error_code ignored;
        socket_.close(ignored);
    }

    void finish(const Result<void>& outcome) { std::exchange(done_, {})(outcome, socket_); }

    TcpSocket socket_;
    asio::steady_timer timer_;
    Ptr<HostLookups> lookups_;
    Duration addressTimeout_;
    Done done_;
    IpAddresses addresses_;
    std::size_t tried_ = 0;
    std::string causes_;
    std::uint16_t port_ = 0;
    bool isCancelled_ = false;
};

class TcpStream final : public AsioStream<TcpSocket> {
public:
    TcpStream(const IoExecutor& executor, RpcAddress target, Ptr<HostLookups> lookups,
              Duration addressTimeout)
        : AsioStream(executor, Endpoint()), target_(std::move(target)),
          lookups_(std::move(lookups)), addressTimeout_(addressTimeout) {}
    [[gnu::cold]] ~TcpStream() override = default;

    [[gnu::cold]] void open(Opened done) override {
        if (isClosed()) {
            AsioStream::open(std::move(done));
            return;
        }
        const auto dial = std::make_shared<TcpDial>(
            socket().get_executor(), lookups_, addressTimeout_,
            [this, done = std::move(done)](const Result<void>& outcome, TcpSocket& connected) {
                if (outcome) {
                    adopt(std::move(connected));
                }
                dial_.reset();
                done(outcome);
            });
        dial_ = dial;
        try {
            dial->start(target_);
        } catch (...) {
            dial->abandon();
            throw;
        }
    }

    [[gnu::cold]] void close() override {
        AsioStream::close();
        if (const auto dial = dial_.lock()) {
            dial->cancel();
        }
    }

    [[gnu::cold]] std::string remoteName() const override { return printable(target_.hostPort()); }

private:
    RpcAddress target_;
    Ptr<HostLookups> lookups_;
    Duration addressTimeout_;
    std::weak_ptr<TcpDial> dial_;
};

} // namespace missive::detail
