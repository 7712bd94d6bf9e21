// Diagram: a run as a Mermaid sequence diagram, decoded from the bytes that each env reads.
//
// Names are percent-encoded, so none can end a line or pass for Mermaid's own syntax.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <missive/detail/runtime/local_endpoint.hpp>
#include <missive/detail/typed/codecs.hpp>
#include <missive/detail/wire/frame_reader.hpp>
#include <missive/testing/process.hpp>

namespace missive::detail::sim {

inline std::string asLabel(std::string_view name) {
    return percentEncode(name, " ");
}

class Diagram {
public:
    std::string participant(const std::string& name) {
        const auto place = std::ranges::find(names_, name) - names_.begin();
        if (place == std::ssize(names_)) {
            names_.push_back(name);
        }
        return join({"n", place + 1});
    }

    void arrow(const std::string& from, const char* style, const std::string& to,
               const std::string& label) {
        lines_ += join({"    ", participant(from), style, participant(to), ": ", label, "\n"});
    }

    void note(const std::string& first, const std::string& last, std::string_view label) {
        lines_ +=
            join({"    Note over ", participant(first),
                  first == last ? std::string() : "," + participant(last), ": ", label, "\n"});
    }

    std::string text() const {
        std::string head = "sequenceDiagram\n";
        for (std::size_t place = 0; place < names_.size(); ++place) {
            head += join({"    participant n", place + 1, " as ", asLabel(names_[place]), "\n"});
        }
        return head + lines_;
    }

private:
    std::vector<std::string> names_;
    std::string lines_;
};

// Listens to both directions of one connection.
class Tap {
public:
    Tap(Diagram& diagram, std::shared_ptr<Process> dialler, std::shared_ptr<Process> acceptor)
        : diagram_(diagram), sides_{Side(std::move(dialler)), Side(std::move(acceptor))} {}

    void onRead(bool byDialler, Bytes bytes) {
        Side& to = sides_[byDialler ? 0 : 1];
        Side& from = sides_[byDialler ? 1 : 0];
        while (!bytes.empty()) {
            const std::span<std::byte> space = to.reader.space();
            const std::size_t count = std::min(space.size(), bytes.size());
            std::memcpy(space.data(), bytes.data(), count);
            bytes = bytes.subspan(count);
            to.reader.consume(count, [&](Frame&& frame) {
                draw(from, to, frame);
                return true;
            });
        }
    }

private:
    struct Side {
        explicit Side(std::shared_ptr<Process> reading) : process(std::move(reading)) {
            reader.trustPeer();
        }

        std::shared_ptr<Process> process;
        FrameReader reader{0};                     // of a large frame, the header is enough
        std::map<ChannelId, std::string> channels; // to its endpoints
        std::map<std::uint64_t, std::string> asks; // that it has yet to answer
    };

    void draw(Side& from, Side& to, Fields& frame) {
        const auto arrow = [&](const char* style, std::initializer_list<Phrase> label) {
            diagram_.arrow(from.process->name, style, to.process->name, join(label));
        };
        const auto endpoint = [&] { return to.channels[frame.get<ChannelId>()]; };
        const auto answered = [&] {
            const auto ask = from.asks.extract(frame.get<std::uint64_t>());
            return ask ? ask.mapped() : std::string();
        };
        const auto code = [&] { return errcName(Fields::toErrc(frame.get<std::uint8_t>())); };

        switch (frame.kind()) {
        case FrameKind::Claim:
            return arrow("--)", {"connect"});
        case FrameKind::Goodbye:
            return arrow("--)", {"goodbye"});
        case FrameKind::Open: {
            const auto id = frame.get<ChannelId>();
            to.channels[id] = frame.text();
            return;
        }
        case FrameKind::Send:
        case FrameKind::Ask: {
            const bool isAsk = frame.kind() == FrameKind::Ask;
            const std::string target = endpoint();
            const std::string message = nameOf(*to.process, target, frame.get<std::uint64_t>());
            if (isAsk) {
                to.asks[frame.get<std::uint64_t>()] = message;
            }
            return arrow(isAsk ? "->>" : "-)", {message, " to ", asLabel(target)});
        }
        case FrameKind::Reply:
            return arrow("-->>", {"reply to ", answered()});
        case FrameKind::Failure:
            return arrow("--x", {answered(), " failed with ", code()});
        case FrameKind::Reject:
            frame.take(sizeof(ChannelId) + sizeof(std::uint64_t));
            return arrow("--x", {"a send failed with ", code()});
        case FrameKind::Watch:
            return arrow("-)", {"watch ", asLabel(endpoint())});
        case FrameKind::Notice:
            return arrow("--)", {"end of a watch by ", asLabel(endpoint())});
        default:
            return; // heartbeats, credit and the like would drown the story
        }
    }

    // Only a hash of the name travels, but the endpoint that decodes the message knows the rest.
    static std::string nameOf(const Process& reader, const std::string& endpoint,
                              std::uint64_t wireId) {
        const Ptr<LocalEndpoint> cell =
            reader.runtime ? reader.runtime->registry.findOpen(endpoint) : nullptr;
        for (const DecoderTable* table : cell ? cell->decoders() : decltype(cell->decoders())()) {
            for (const DecoderRow& row : table->rows) {
                if (row.type->wireId == wireId) {
                    return asLabel(row.type->name);
                }
            }
        }
        return "an unknown message";
    }

    Diagram& diagram_;
    std::array<Side, 2> sides_;
};

} // namespace missive::detail::sim
