// HostLookups: turns host names into IP addresses, without holding up an executor.
//
// A lookup cannot be interrupted, and Asio's resolver runs them in one queue that its io_context
// waits for. Here each name gets a detached thread, up to a limit, that nothing ever waits for.
// Answers are not cached, but those who ask for a name while it is being looked up share one.
// Threads: all of it may be called from any thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <asio/ip/tcp.hpp>

#include <missive/api/result.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/host_names.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/base/system.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/detail/base/thread_state.hpp>
#include <missive/transport/tcp_options.hpp>

namespace missive::detail {

using IpAddresses = RetryingVector<asio::ip::address>;

// Asio's resolver does no more than this, and is slow to compile.
[[gnu::cold]] inline IpAddresses systemAddressesOf(const std::string& host) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
        throw RpcError(Errc::Unreachable, ::gai_strerror(error));
    }
    const struct Owner {
        addrinfo* list;
        ~Owner() { ::freeaddrinfo(list); }
    } owner{found};
    IpAddresses addresses;
    for (; found != nullptr; found = found->ai_next) {
        asio::ip::tcp::endpoint endpoint;
        if (found->ai_addrlen <= endpoint.capacity()) {
            std::memcpy(endpoint.data(), found->ai_addr, found->ai_addrlen);
            addresses.push_back(endpoint.address());
        }
    }
    return addresses;
}

template <class>
std::vector<std::string> askSystemResolver(const std::string& host) {
    std::vector<std::string> texts;
    for (const asio::ip::address& address : systemAddressesOf(host)) {
        texts.push_back(address.to_string());
    }
    return texts;
}

class HostLookups final : public Counted {
public:
    // Called with the lock held, so that it cannot overlap forget(): it should only post.
    using Deliver = Function<void(const Result<IpAddresses>&)>;

    static constexpr std::size_t maxThreads = 64;

    explicit HostLookups(HostResolver resolver) : resolver_(std::move(resolver)) {}

    // The addresses of a literal or of "localhost", which many systems list for one family only.
    [[gnu::cold]] static IpAddresses knownAddresses(const std::string& host) {
        asio::error_code error;
        // Given a string_view, Asio would make this copy inside a noexcept function.
        const auto literal = asio::ip::make_address(std::string(withoutBrackets(host)), error);
        IpAddresses addresses;
        if (!error) {
            addresses.push_back(literal);
        } else if (isLoopbackHost(host)) {
            addresses.emplace_back(asio::ip::address_v4::loopback());
            addresses.emplace_back(asio::ip::address_v6::loopback());
        }
        return addresses;
    }

    // Blocks. Gives at least one address, or Unreachable.
    [[gnu::cold]] Result<IpAddresses> resolve(const std::string& host) const {
        IpAddresses addresses = knownAddresses(host);
        try {
            if (addresses.empty() && !resolver_) {
                addresses = systemAddressesOf(host);
            } else if (addresses.empty()) {
                for (const std::string& text : resolver_(host)) {
                    addresses.push_back(asio::ip::make_address(text));
                }
            }
        } catch (...) {
            return failure(host, textOf(std::current_exception()));
        }
        if (addresses.empty()) {
            return failure(host, "it has no address");
        }
        return addresses;
    }

    [[gnu::cold]] void start(const std::string& host, const void* asker, Deliver deliver) {
        const std::unique_lock lock = lockInThisProcess();
        auto lookup = std::find_if(lookups_.begin(), lookups_.end(),
                                   [&](const Lookup& other) { return other.host == host; });
        if (lookup == lookups_.end()) {
            if (!addThread()) {
                deliver(failure(host, "no thread could be started"));
                return;
            }
            lookup = lookups_.insert(lookup, Lookup{.host = host, .waiters = {}});
        }
        lookup->waiters.push_back({asker, std::move(deliver)});
    }

    // Once this returns, the asker's function has been destroyed and will not be called.
    [[gnu::cold]] void forget(const void* asker) {
        const std::unique_lock lock = lockInThisProcess();
        lookups_.remove_if([&](Lookup& lookup) {
            lookup.waiters.remove_if([&](const Waiter& waiter) { return waiter.asker == asker; });
            return lookup.waiters.empty() && !lookup.isRunning;
        });
    }

private:
    struct Waiter {
        const void* asker;
        Deliver deliver;
    };
    struct Lookup {
        std::string host;
        std::list<Waiter> waiters;
        bool isRunning = false;
    };

    [[gnu::cold]] static RpcError failure(const std::string& host, const std::string& cause) {
        return {Errc::Unreachable, join({"cannot resolve \"", printable(host), "\": ", cause})};
    }

    // A child process may give an inherited transport to a new env, but has none of its threads.
    [[gnu::cold]] std::unique_lock<std::mutex> lockInThisProcess() {
        if (const Locked guard(forkLock); origin_.isInherited()) {
            std::construct_at(&mutex_);
            std::construct_at(&lookups_);
            threads_ = 0;
            origin_ = {};
        }
        return std::unique_lock(mutex_);
    }

    // False only if no thread is left to take the next lookup.
    [[gnu::cold]] bool addThread() {
        try {
            if (threads_ < maxThreads) {
                creator_.startThread([self = Ptr(this)] { self->work(); }).detach();
                ++threads_;
            }
        } catch (const std::system_error&) {
            // Those already running will get to it.
        }
        return threads_ > 0;
    }

    [[gnu::cold]] void work() {
        nameThisThread("missive-dns");
        std::unique_lock lock(mutex_);
        while (true) {
            const auto lookup = std::find_if(lookups_.begin(), lookups_.end(),
                                             [](const Lookup& next) { return !next.isRunning; });
            if (lookup == lookups_.end()) {
                --threads_;
                return;
            }
            lookup->isRunning = true;
            lock.unlock();
            const Result<IpAddresses> answer = retrying([&] { return resolve(lookup->host); });
            lock.lock();
            for (const Waiter& waiter : lookup->waiters) {
                waiter.deliver(answer);
            }
            lookups_.erase(lookup);
        }
    }

    HostResolver resolver_;
    ThreadState creator_; // a lookup starts on whichever thread is doing the I/O
    ProcessStamp origin_; // under forkLock
    std::mutex mutex_;    // guards what follows
    std::list<Lookup> lookups_;
    std::size_t threads_ = 0;
};

} // namespace missive::detail
