// TlsSession: one side of a TLS connection, with no socket. Bytes go in and bytes come out.
//
// It runs asio::ssl::stream over memory. On a socket, that class would make a system call for each
// record and could write only on its executor.
// Threads: none of its own; one caller at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <asio/ip/address.hpp>
#include <asio/ssl/stream.hpp>

#include <missive/api/bytes.hpp>
#include <missive/api/result.hpp>
#include <missive/transport/tls_context.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

// What asio::ssl::stream takes for its socket.
struct Ciphertext {
    using executor_type = IoExecutor;
    using lowest_layer_type = Ciphertext;

    IoExecutor executor;
    Bytes incoming{};
    ByteBuffer outgoing{};

    // NOLINTBEGIN(readability-identifier-naming): Asio's names
    IoExecutor get_executor() const { return executor; }
    Ciphertext& lowest_layer() { return *this; }

    std::size_t read_some(asio::mutable_buffer into, asio::error_code& error) {
        error = incoming.empty() ? asio::error::would_block : asio::error_code();
        const std::size_t count =
            asio::buffer_copy(into, asio::buffer(incoming.data(), incoming.size()));
        incoming = incoming.subspan(count);
        return count;
    }

    std::size_t write_some(asio::const_buffer from, asio::error_code& error) {
        error.clear();
        outgoing.append(Bytes(static_cast<const std::byte*>(from.data()), from.size()));
        return from.size();
    }
    // NOLINTEND(readability-identifier-naming)
};

class TlsSession {
public:
    // `dialledHost` is what the peer's certificate must name; none on the side that accepted.
    TlsSession(const IoExecutor& executor, std::shared_ptr<TlsContext> context,
               std::optional<std::string> dialledHost)
        : context_(std::move(context)), ssl_(Ciphertext{executor}, context_->asioContext()),
          dialledHost_(std::move(dialledHost)) {
        if (!dialledHost_) {
            // OpenSSL takes a pre-shared key for a resumed session, which an acceptor that
            // verifies its peers allows only under a context id. Any will do.
            const unsigned char id = 0;
            SSL_set_session_id_context(ssl_.native_handle(), &id, sizeof id);
        } else if (context_->verifiesHostName() && !expectHost(*dialledHost_)) {
            fail(join({"no certificate can name the host \"", printable(*dialledHost_), "\""}));
        }
    }

    // Takes bytes from the peer, once the last have been used up. They must stay valid until then.
    void receive(Bytes ciphertext) {
        ssl_.next_layer().incoming = ciphertext;
        if (!std::exchange(hasHeardPeer_, true) && !startsLikeTls(ciphertext)) {
            refusePlainPeer();
        }
    }

    // Bytes for the peer. The caller removes what it takes.
    ByteBuffer& outgoing() { return ssl_.next_layer().outgoing; }

    // Goes as far as it can, and returns whether the handshake has succeeded.
    bool handshake() {
        if (failure_) {
            return false;
        }
        asio::error_code error;
        ssl_.handshake(isDialler() ? Ssl::client : Ssl::server, error);
        // In TLS 1.3 the dialler finishes before the acceptor has judged its certificate.
        isAccepted_ = !error && (!isDialler() || context_->usesSecret());
        return succeeded(error);
    }

    // Fills `into` as far as it can. Returns 0 if it needs more from the peer, or has ended.
    std::size_t decrypt(std::span<std::byte> into) {
        std::size_t count = 0;
        asio::error_code error;
        while (count < into.size() && !hasEnded() && !error) {
            count += ssl_.read_some(asio::buffer(into.data(), into.size()) + count, error);
            isAccepted_ = isAccepted_ || count > 0;
            succeeded(error);
        }
        return count;
    }

    // Moves up to `limit` bytes to outgoing(), and returns how many.
    std::size_t encrypt(std::span<const Bytes> pieces, std::size_t limit) {
        std::size_t count = 0;
        for (Bytes piece : pieces) {
            piece = piece.first(std::min(piece.size(), limit - count));
            while (!piece.empty() && !failure_) {
                asio::error_code error;
                const std::size_t taken =
                    ssl_.write_some(asio::buffer(piece.data(), piece.size()), error);
                if (error) {
                    fail(explain(error));
                }
                piece = piece.subspan(taken);
                count += taken;
            }
        }
        return count;
    }

    bool isDialler() const noexcept { return dialledHost_.has_value(); }
    // Whether both sides are known to have accepted each other.
    bool isAccepted() const noexcept { return isAccepted_; }
    bool hasEnded() const noexcept { return peerHasClosed_ || failure_; }
    const std::optional<RpcError>& failure() const noexcept { return failure_; }

private:
    using Ssl = asio::ssl::stream<Ciphertext>;

    bool expectHost(const std::string& host) {
        SSL* ssl = ssl_.native_handle();
        X509_VERIFY_PARAM* checks = SSL_get0_param(ssl);
        std::string name(withoutBrackets(host));
        name.resize(std::min(name.size(), name.find('%'))); // an IPv6 zone
        if (X509_VERIFY_PARAM_set1_ip_asc(checks, name.c_str()) == 1) {
            return true;
        }
        if (name.ends_with('.')) {
            name.pop_back();
        }
        // RFC 9525: only alternative names count, and a wildcard stands for a whole label.
        X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        // To OpenSSL an empty name matches every host, and a leading dot every subdomain.
        return !name.empty() && !name.starts_with('.') &&
               X509_VERIFY_PARAM_set1_host(checks, name.data(), name.size()) == 1 &&
               SSL_set_tlsext_host_name(ssl, name.c_str()) == 1;
    }

    static bool startsLikeTls(Bytes first) {
        return first[0] == std::byte{SSL3_RT_HANDSHAKE} || first[0] == std::byte{SSL3_RT_ALERT};
    }

    // OpenSSL would hang up on such a peer without a word. An alert tells it that this is TLS.
    void refusePlainPeer() {
        constexpr std::array<unsigned char, 7> alert{
            SSL3_RT_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, SSL_AD_PROTOCOL_VERSION};
        if (!isDialler()) {
            outgoing().append(std::as_bytes(std::span(alert)));
        }
        fail("the peer does not speak TLS: both sides must use TlsTransport");
    }

    // Records any error that is more than a wait for the peer.
    bool succeeded(const asio::error_code& error) {
        if (error == asio::error::eof && isAccepted_) {
            peerHasClosed_ = true;
        } else if (error && error != asio::error::would_block) {
            fail(explain(error));
        }
        return !error;
    }

    // Asio takes only the first error off the thread's queue. The rest would make the
    // application's next SSL_get_error() on this thread report a failure.
    void fail(const std::string& cause) {
        ERR_clear_error();
        failure_.emplace(isAccepted_ ? Errc::ConnectionLost : Errc::AuthFailed, cause);
    }

    std::string explain(const asio::error_code& error) {
        const auto code = static_cast<unsigned long>(error.value());
        const bool isFromSsl = error.category() == asio::error::get_ssl_category();
        int reason = isFromSsl ? ERR_GET_REASON(code) : 0;
        const char* text = isFromSsl ? ERR_reason_error_string(code) : nullptr;
        std::string details = text != nullptr ? text : error.message();
        // The error alone does not tell: for a bad signature it is that of the lowest layer.
        const long result = SSL_get_verify_result(ssl_.native_handle());
        if (result != X509_V_OK && !context_->usesSecret()) {
            reason = SSL_R_CERTIFICATE_VERIFY_FAILED;
            details = X509_verify_cert_error_string(result);
            details += result == X509_V_ERR_HOSTNAME_MISMATCH ? " in its subjectAltName" : "";
        }
        return join({isAccepted_ ? "TLS failed" : meaningOf(reason), " (", details, ")"});
    }

    // Why a handshake failed, as far as OpenSSL's reason code tells.
    std::string_view meaningOf(int reason) const {
        const bool secret = context_->usesSecret();
        switch (reason) {
        case SSL_R_CERTIFICATE_VERIFY_FAILED:
            return secret ? "the peer has a certificate, but this side uses a shared secret"
                          : "the peer's certificate was refused";
        case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
            return "the peer has no certificate";
        case SSL_R_UNSUPPORTED_PROTOCOL:
        case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
            return "the peer does not speak TLS 1.3";
        case SSL_R_BINDER_DOES_NOT_VERIFY:
        case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
        case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
            return secret ? "the peer has a different secret" : "the peer refused the handshake";
        case SSL_R_NO_SHARED_CIPHER:
        case SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS:
        case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
            return secret ? "the peer offered no shared secret" : "the TLS handshake failed";
        case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
            return secret ? "the peer refused the handshake"
                          : "the peer refused the handshake; it may expect a shared secret";
        case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
        case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
            return "the peer refused this side's certificate";
        default:
            return "the TLS handshake failed";
        }
    }

    std::shared_ptr<TlsContext> context_;
    Ssl ssl_;
    std::optional<std::string> dialledHost_;
    std::optional<RpcError> failure_;
    bool hasHeardPeer_ = false;
    bool isAccepted_ = false;
    bool peerHasClosed_ = false;
};

} // namespace missive::detail
