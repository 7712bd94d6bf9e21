// SelfEncoding: a message or a reply that writes and reads its own bytes.
//
// It bypasses the env's serializer, so it has the same bytes beside any of them.
// Threads: writeBytes() runs on the thread that sends or replies, readBytes() on one of the env's.
#pragma once

#include <missive/api/bytes.hpp>

namespace missive {

// `writeBytes` appends to the buffer. `readBytes` fills a value-initialised T from exactly those
// bytes, which come from a peer and last only for the call. A throw fails that message alone.
template <class T>
concept SelfEncoding = requires(const T& value, T& target, ByteBuffer& out, Bytes in) {
    value.writeBytes(out);
    target.readBytes(in);
};

} // namespace missive
