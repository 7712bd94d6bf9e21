// Tells written frames in a line of text, so that a table can say what is expected.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <missive/api/bytes.hpp>

#include "support/wire/frames.hpp"

namespace wire_test {

// Such as "Open 1 a, Send 1, Credit 7 2 60". After the kind come its channel or id, and the name or
// the amounts if it has any.
inline std::string storyOf(std::string_view bytes) {
    constexpr std::array kinds{"",       "Hello",  "Claim",  "Welcome", "Goodbye", "Ping",
                               "Pong",   "Open",   "Close",  "Send",    "Ask",     "Watch",
                               "Notice", "Credit", "Reject", "Reply",   "Failure", "Unwatch",
                               "Probe",  "Chunk",  "Debt",   "Window"};
    std::string story;
    while (!bytes.empty()) {
        const std::string_view one = bytes.substr(0, numberIn(bytes.substr(0, 4)));
        bytes.remove_prefix(one.size());
        const auto number = [&](std::size_t at, std::size_t width) {
            story += ' ';
            story += std::to_string(numberIn(one.substr(at, width)));
        };
        const std::size_t kind = numberIn(one.substr(4, 1));
        story += story.empty() ? "" : ", ";
        story += kinds.at(kind);
        if (kind >= Open) {
            number(5, 4);
        }
        if (kind == Open) {
            (story += ' ') += one.substr(9);
        } else if (kind == Ask) {
            number(17, 8);
        } else if (kind == Credit || kind == Debt) {
            number(9, 8);
            number(17, 8);
        }
    }
    return story;
}

inline missive::ByteBuffer bufferOf(std::string_view bytes) {
    missive::ByteBuffer buffer;
    buffer.append(bytes);
    return buffer;
}

} // namespace wire_test
