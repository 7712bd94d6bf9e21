// TlsContext: the OpenSSL set-up that TlsOptions stand for.
//
// Promises: TLS 1.3 only. Each side proves itself, with a certificate or with the shared secret,
// and neither way falls back to the other. No error text holds the secret.
// Threads: a context never changes once made, so any number of streams may share it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>

#include <asio/ssl/context.hpp>
#include <asio/ssl/error.hpp>

#include <missive/api/error.hpp>
#include <missive/detail/base/host_names.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/transport/openssl_lifetime.hpp>
#include <missive/transport/tls_options.hpp>

namespace missive::detail {

class TlsContext {
public:
    static constexpr std::size_t shortestSecret = 32;

    // Throws InvalidConfig.
    explicit TlsContext(const TlsOptions& options)
        : usesSecret_(!options.secret.empty()),
          verifiesHostName_(options.verifyHostName && !usesSecret_) {
        SSL_CTX* context = context_.native_handle();
        require(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1,
                "this OpenSSL has no TLS 1.3");
        // Every connection proves itself afresh: there are no sessions to resume.
        SSL_CTX_set_num_tickets(context, 0);
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        // With a secret no authority is trusted, so this refuses every certificate.
        context_.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
        if (usesSecret_) {
            useSecret(options);
        } else {
            useCertificates(options);
        }
    }
    TlsContext(const TlsContext&) = delete;
    TlsContext& operator=(const TlsContext&) = delete;
    ~TlsContext() { OPENSSL_cleanse(key_.data(), key_.size()); }

    asio::ssl::context& asioContext() noexcept { return context_; }
    bool usesSecret() const noexcept { return usesSecret_; }
    bool verifiesHostName() const noexcept { return verifiesHostName_; }

private:
    static constexpr const char* identity = "missive";

    static void require(bool condition, std::string_view problem) {
        if (!condition) {
            ERR_clear_error();
            throw RpcError(Errc::InvalidConfig, join({"TLS: ", problem}));
        }
    }

    void useCertificates(const TlsOptions& options) {
        require(!options.caFile.empty() && !options.certificateFile.empty() &&
                    !options.keyFile.empty(),
                "set either TlsOptions::secret, or caFile, certificateFile and keyFile");
        SSL_CTX* context = context_.native_handle();
        // Otherwise an encrypted key makes OpenSSL prompt on the terminal.
        SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
        // Otherwise only an authority that has signed its own certificate can end a chain.
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
        ERR_clear_error();
        requireLoaded(SSL_CTX_load_verify_locations(context, options.caFile.c_str(), nullptr),
                      "caFile", options.caFile);
        requireLoaded(
            SSL_CTX_use_PrivateKey_file(context, options.keyFile.c_str(), SSL_FILETYPE_PEM),
            "keyFile", options.keyFile);
        requireLoaded(SSL_CTX_use_certificate_chain_file(context, options.certificateFile.c_str()),
                      "certificateFile", options.certificateFile);
        const bool matches = SSL_CTX_check_private_key(context) == 1;
        ERR_clear_error();
        require(matches,
                join({"keyFile ", printable(options.keyFile), " is not the key of certificateFile ",
                      printable(options.certificateFile)}));
    }

    static void requireLoaded(int outcome, std::string_view setting, const std::string& path) {
        if (outcome == 1) {
            return;
        }
        const unsigned long error = ERR_get_error();
        const char* reason = ERR_reason_error_string(error);
        const std::string cause =
            ERR_GET_LIB(error) == ERR_LIB_SYS
                ? std::generic_category().message(ERR_GET_REASON(error))
                : join({"it must be unencrypted PEM (", reason != nullptr ? reason : "?", ")"});
        require(false, join({"cannot load ", setting, " ", printable(path), ": ", cause}));
    }

    void useSecret(const TlsOptions& options) {
        require(options.caFile.empty() && options.certificateFile.empty() &&
                    options.keyFile.empty(),
                "set either TlsOptions::secret or the certificate files, not both");
        const std::string_view secret = trimmed(options.secret);
        require(secret.size() >= shortestSecret,
                join({"the secret must have at least ", shortestSecret,
                      " characters; `openssl rand -hex 32` makes a good one"}));
        // Hashing fits a secret of any length to the key size. The suites must use the same hash.
        SSL_CTX* context = context_.native_handle();
        require(EVP_Digest(secret.data(), secret.size(), key_.data(), nullptr, EVP_sha256(),
                           nullptr) == 1 &&
                    SSL_CTX_set_ciphersuites(
                        context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256") == 1 &&
                    SSL_CTX_set_ex_data(context, keySlot(), &key_) == 1,
                "this OpenSSL cannot use a pre-shared key");
        SSL_CTX_set_psk_client_callback(context, offerKey);
        SSL_CTX_set_psk_server_callback(context, findKey);
    }

    using Key = std::array<unsigned char, 32>;

    // Asio keeps the context's app data for itself.
    static int keySlot() {
        static const int slot = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
        return slot;
    }

    static unsigned findKey(SSL* ssl, const char* name, unsigned char* out, unsigned room) {
        const auto* key = static_cast<Key*>(SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), keySlot()));
        if (std::string_view(name) != identity || room < key->size()) {
            return 0;
        }
        std::copy(key->begin(), key->end(), out);
        return static_cast<unsigned>(key->size());
    }

    static unsigned offerKey(SSL* ssl, const char* /*hint*/, char* name, unsigned nameRoom,
                             unsigned char* out, unsigned room) {
        static_cast<void>(std::snprintf(name, nameRoom, "%s", identity));
        return findKey(ssl, name, out, room);
    }

    asio::ssl::context context_{asio::ssl::context::tls};
    Key key_{};
    bool usesSecret_;
    bool verifiesHostName_;
};

} // namespace missive::detail
