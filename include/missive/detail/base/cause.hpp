// Cause: why something was not delivered or answered, without saying what or to whom.
#pragma once

#include <string>

#include <missive/api/error.hpp>
#include <missive/detail/base/allocation.hpp>

namespace missive::detail {

struct Cause {
    Errc code;
    Text text;
    bool mayHaveRun = false;

    [[gnu::noinline]] static Cause envStopped() {
        return {Errc::EnvStopped, "the env has shut down"};
    }
    [[gnu::noinline]] static Cause inherited() {
        return {Errc::EnvStopped, "the env belongs to the process that forked this one"};
    }
    [[gnu::noinline]] static Cause waiterStopped() {
        return {Errc::EndpointStopped, "the waiting endpoint has stopped"};
    }
};

} // namespace missive::detail
