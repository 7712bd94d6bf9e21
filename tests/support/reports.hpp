// What an env tells about itself: through its hooks, and in its metrics.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <missive/api/config.hpp>
#include <missive/api/metrics.hpp>

#include "support/failures.hpp"
#include "support/waiting.hpp"

namespace support {

struct Reports {
    missive::RpcEnvConfig hookedInto(missive::RpcEnvConfig config) const {
        config.onDeadLetter = [letters = deadLetters](const missive::DeadLetter& letter) {
            letters.add(letter);
        };
        config.onLog = [lines = log, grave = warnings](missive::LogLevel level,
                                                       std::string_view line) {
            if (level == missive::LogLevel::Warning) {
                grave.add(std::string(line));
            }
            lines.add(std::string(line));
        };
        return config;
    }

    std::size_t lostSends() const {
        std::size_t count = 0;
        for (const missive::DeadLetter& letter : deadLetters.entries()) {
            count += letter.count;
        }
        return count;
    }

    void awaitLine(const std::string& phrase) const {
        for (std::size_t lines = 0; !mentions(log.text(lines), phrase);) {
            ++lines;
        }
    }

    Journal<missive::DeadLetter> deadLetters;
    Diary log;
    Diary warnings; // those lines of the log
};

// How many messages the endpoint has been given, handled or not.
inline std::size_t acceptedBy(const std::string& name, const missive::Metrics& metrics) {
    for (const missive::EndpointMetrics& row : metrics.endpoints) {
        if (row.name == name) {
            return row.mailboxDepth + row.messagesHandled;
        }
    }
    return 0;
}

} // namespace support
