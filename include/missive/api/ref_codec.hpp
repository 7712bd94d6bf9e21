// Refs inside messages, as a serializer meets them. ref_text.hpp has their form.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include <missive/api/ref.hpp>
#include <missive/detail/typed/codecs.hpp>

namespace missive {

namespace detail {

// Seams; see src.hpp.
template <class = void>
std::string writeRef(Target* target, const DecoderTable& decoders);
template <class = void>
Ptr<Target> readRef(std::string_view text, std::span<const EncoderRow> encoders);

template <class S, class P>
struct RefCodec {
    static std::string write(Target* target) {
        encodersFor<S>(P()); // only to refuse a protocol that cannot travel
        return writeRef(target, decodersFor<S>(P()));
    }
    static Ptr<Target> read(std::string_view text) { return readRef(text, encodersFor<S>(P())); }
};

} // namespace detail

// For a serializer of your own: a ref as text and back, inside its encode() and decode().
template <Serializer S, AnyProtocol P>
std::string encodeRef(const RpcEndpointRef<P>& ref) {
    return detail::RefCodec<S, P>::write(detail::Access::inside(ref).get());
}

template <Serializer S, AnyProtocol P>
RpcEndpointRef<P> decodeRef(std::string_view text) {
    return detail::Access::make<RpcEndpointRef<P>>(detail::RefCodec<S, P>::read(text));
}

} // namespace missive
