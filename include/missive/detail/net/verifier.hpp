// Verifier: every listening env has an `endpoint-verifier`, which says whether a name exists.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include <missive/detail/net/ref_text.hpp>
#include <missive/detail/typed/launch.hpp>

namespace missive::detail {

inline constexpr std::string_view verifierName = "endpoint-verifier";

struct Existence {
    bool exists = false;

    void writeBytes(ByteBuffer& out) const { store(out.extend(1), exists); }
    void readBytes(Bytes in) {
        if (in.size() != 1) {
            throw std::invalid_argument("it is not one byte long");
        }
        exists = in[0] != std::byte{0};
    }
};

struct CheckExistence {
    static constexpr auto wireName = "missive.CheckExistence";
    using Reply = Existence;
    std::string name;

    void writeBytes(ByteBuffer& out) const { out.append(name); }
    void readBytes(Bytes in) { name = asText(in); }
};

using VerifierApi = Protocol<CheckExistence>;

class Verifier : public RpcEndpoint<VerifierApi> {
public:
    explicit Verifier(Runtime& runtime) : runtime_(runtime) {}

    Existence receive(const CheckExistence& check) const {
        return {static_cast<bool>(runtime_.registry.findOpen(check.name))};
    }

    // A template only so that it is compiled where an env is made.
    template <class = void>
    [[gnu::cold]] static void setUp(Runtime& runtime) {
        launch<Verifier>(
            runtime,
            {.name = std::string(verifierName), .decoders = &decodersFor<OwnBytes>(VerifierApi())},
            runtime);
    }

private:
    Runtime& runtime_;
};

} // namespace missive::detail
