// The socket calls that Asio lacks, and so the only part of TCP and TLS that depends on the system.
//
// Asio leaves its sockets open across exec, and setting the flag afterwards would leave a window
// for another thread's fork. Its synchronous send reads state that other operations write.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

#include <asio/error.hpp>
#include <asio/socket_base.hpp>

#include <missive/api/bytes.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/transport/private_sockets.hpp>

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
#endif

namespace missive::detail {

inline constexpr std::size_t maxPiecesPerWrite = 32;

#if defined(_WIN32)

// There SO_REUSEADDR would take a port in use, and a port just closed is free without it.
inline constexpr bool needsReuseAddress = false;
inline constexpr int addressNotAvailable = WSAEADDRNOTAVAIL;

template <class Socket>
asio::error_code keepFromChildren(Socket& socket, const asio::error_code& error) {
    if (!error) {
        const SOCKET handle = socket.native_handle();
        ::SetHandleInformation(reinterpret_cast<HANDLE>(handle), HANDLE_FLAG_INHERIT, 0);
    }
    return error;
}

template <class Socket>
[[gnu::cold]] asio::error_code openSocket(Socket& socket,
                                          const typename Socket::protocol_type& protocol) {
    asio::error_code error;
    socket.open(protocol, error);
    return keepFromChildren(socket, error);
}

// There Asio waits for readiness by reading no bytes, which a listening socket refuses.
template <class Acceptor, class Socket, class Done>
void awaitConnection(Acceptor& acceptor, Socket& socket, Done done) {
    acceptor.async_accept(socket, std::move(done));
}

template <class Acceptor, class Socket>
[[gnu::cold]] asio::error_code finishAccept(Acceptor& /*acceptor*/,
                                            const typename Socket::protocol_type& /*protocol*/,
                                            Socket& socket) {
    return keepFromChildren(socket, {});
}

inline std::size_t sendNow(SOCKET /*handle*/, std::span<const Bytes> /*pieces*/) noexcept {
    return 0;
}

#else

inline constexpr bool needsReuseAddress = true;
inline constexpr int addressNotAvailable = EADDRNOTAVAIL;

inline asio::error_code lastSystemError() noexcept {
    return {errno, asio::error::get_system_category()};
}

// Gives `socket` the outcome of a call that returns a new descriptor.
template <class Socket>
[[gnu::cold]] asio::error_code
adoptDescriptor(Socket& socket, const typename Socket::protocol_type& protocol, int descriptor) {
    if (descriptor < 0) {
        return lastSystemError();
    }
#if !defined(SOCK_CLOEXEC)
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
#endif
#if defined(SO_NOSIGPIPE)
    const int on = 1;
    ::setsockopt(descriptor, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
    asio::error_code error;
    if (ranOutOfMemory([&] { socket.assign(protocol, descriptor, error); })) {
        error = asio::error::no_memory;
    }
    if (error) {
        ::close(descriptor);
    }
    return error;
}

template <class Socket>
[[gnu::cold]] asio::error_code openSocket(Socket& socket,
                                          const typename Socket::protocol_type& protocol) {
#if defined(SOCK_CLOEXEC)
    const int type = protocol.type() | SOCK_CLOEXEC;
#else
    const int type = protocol.type();
#endif
    return adoptDescriptor(socket, protocol, PrivateSockets::add([&] {
                               return ::socket(protocol.family(), type, protocol.protocol());
                           }));
}

// Once `done` has had no error, call finishAccept() to get the connection into `socket`.
template <class Acceptor, class Socket, class Done>
void awaitConnection(Acceptor& acceptor, Socket& /*socket*/, Done done) {
    acceptor.async_wait(Acceptor::wait_read, std::move(done));
}

template <class Acceptor, class Socket>
[[gnu::cold]] asio::error_code
finishAccept(Acceptor& acceptor, const typename Socket::protocol_type& protocol, Socket& socket) {
    const int descriptor = PrivateSockets::add([&] {
#if defined(SOCK_CLOEXEC)
        return ::accept4(acceptor.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
#else
        return ::accept(acceptor.native_handle(), nullptr, nullptr);
#endif
    });
    return adoptDescriptor(socket, protocol, descriptor);
}

// One system call that neither waits nor raises SIGPIPE. Returns 0 on any error.
inline std::size_t sendNow(int descriptor, std::span<const Bytes> pieces) noexcept {
#if defined(MSG_NOSIGNAL)
    constexpr int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
#else
    constexpr int flags = MSG_DONTWAIT;
#endif
    ssize_t sent = 0;
    if (pieces.size() == 1) {
        sent = ::send(descriptor, pieces[0].data(), pieces[0].size(), flags);
    } else {
        std::array<iovec, maxPiecesPerWrite> vectors;
        msghdr message{};
        message.msg_iov = vectors.data();
        for (const Bytes piece : pieces.first(std::min(pieces.size(), vectors.size()))) {
            vectors[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), piece.size()};
        }
        sent = ::sendmsg(descriptor, &message, flags);
    }
    return sent > 0 ? static_cast<std::size_t>(sent) : 0;
}

#endif

} // namespace missive::detail
