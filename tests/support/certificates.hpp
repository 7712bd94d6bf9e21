// Authority: a throwaway certificate authority, whose PEM files last as long as it does.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <missive/transport/tls_context.hpp>

#include "support/temp_dir.hpp"

namespace support {

struct CertificateRequest {
    std::string names = "DNS:localhost,IP:127.0.0.1,IP:::1"; // none if empty
    long validForDays = 1;                                   // negative for one that has expired
    std::string commonName{};
};

class Authority {
public:
    // With a parent this is an intermediate: it trusts the parent's root, and its chains lead
    // there.
    explicit Authority(const std::string& name = "test authority",
                       const Authority* parent = nullptr)
        : certificate_(draft(name, key_, 1)) {
        extend(certificate_, NID_basic_constraints, "critical,CA:TRUE");
        (parent != nullptr ? parent : this)->sign(certificate_);
        chain_ = parent != nullptr ? pemOf(certificate_) + parent->chain_ : "";
        caFile_ = parent != nullptr ? parent->caFile_ : files_.write("ca.pem", pemOf(certificate_));
    }

    const std::string& caFile() const { return caFile_; }

    // A file with this authority's certificate alone, even if it is an intermediate.
    std::string ownFile() const { return files_.write("own.pem", pemOf(certificate_)); }

    // Options with a new certificate from this authority, trusting only its root.
    missive::TlsOptions issue(const CertificateRequest& request = {}) {
        const std::string name = "node" + std::to_string(++issued_);
        const Key key = makeKey();
        const Certificate certificate = draft(
            request.commonName.empty() ? name : request.commonName, key, request.validForDays);
        if (!request.names.empty()) {
            extend(certificate, NID_subject_alt_name, request.names);
        }
        sign(certificate);
        return {.caFile = caFile_,
                .certificateFile = files_.write(name + ".pem", pemOf(certificate) + chain_),
                .keyFile = files_.write(name + ".key", pemOf(key))};
    }

private:
    using Key = std::shared_ptr<EVP_PKEY>;
    using Certificate = std::shared_ptr<X509>;

    static void require(bool succeeded) {
        if (!succeeded) {
            throw std::runtime_error("OpenSSL could not make a test certificate");
        }
    }

    static Key makeKey() { return {EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free}; }

    static Certificate draft(const std::string& name, const Key& key, long validForDays) {
        constexpr long day = 24L * 60 * 60;
        Certificate certificate(X509_new(), X509_free);
        X509* draft = certificate.get();
        X509_set_version(draft, X509_VERSION_3);
        ASN1_INTEGER_set(X509_get_serialNumber(draft), 1);
        X509_gmtime_adj(X509_getm_notBefore(draft), -30 * day);
        X509_gmtime_adj(X509_getm_notAfter(draft), validForDays * day);
        const std::unique_ptr<X509_NAME, decltype(&X509_NAME_free)> subject(X509_NAME_new(),
                                                                            X509_NAME_free);
        X509_NAME_add_entry_by_txt(subject.get(), "CN", MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
        require(X509_set_subject_name(draft, subject.get()) == 1);
        require(X509_set_pubkey(draft, key.get()) == 1);
        return certificate;
    }

    static void extend(const Certificate& certificate, int kind, const std::string& value) {
        X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str());
        require(extension != nullptr && X509_add_ext(certificate.get(), extension, -1) == 1);
        X509_EXTENSION_free(extension);
    }

    void sign(const Certificate& certificate) const {
        X509_set_issuer_name(certificate.get(), X509_get_subject_name(certificate_.get()));
        require(X509_sign(certificate.get(), key_.get(), nullptr) > 0);
    }

    static std::string captured(auto writeTo) {
        const std::shared_ptr<BIO> memory(BIO_new(BIO_s_mem()), BIO_free);
        require(writeTo(memory.get()) == 1);
        std::string text(BIO_ctrl_pending(memory.get()), '\0');
        BIO_read(memory.get(), text.data(), static_cast<int>(text.size()));
        return text;
    }

    static std::string pemOf(const Certificate& certificate) {
        return captured([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
    }

    static std::string pemOf(const Key& key) {
        return captured([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
        });
    }

    TempDir files_;
    Key key_ = makeKey();
    Certificate certificate_;
    std::string chain_;
    std::string caFile_;
    int issued_ = 0;
};

} // namespace support
