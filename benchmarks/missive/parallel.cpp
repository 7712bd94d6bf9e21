// missive on programs that may or may not have work for a second core.
#include "actors/big.hpp"
#include "actors/chameneos.hpp"
#include "actors/philosophers.hpp"
#include "actors/sieve.hpp"
#include "actors/tree.hpp"
#include "harness/program.hpp"
#include "long_handlers.hpp"

namespace bench {

Workloads workloads() {
    using namespace actors;
    using namespace long_handlers;
    return {
        {"fibonacci", {run<tree<fibonacci>>}},
        {"skynet", {run<tree<skynet>>}},
        {"big", {run<big>}},
        {"chameneos", {run<chameneos>}},
        {"philosophers", {run<philosophers>}},
        {"sieve", {run<sieve>}},
        {"loop", {plainLoop}},
        {"farm", {ledBy<Feeder, 1>}},
        {"pipeline", {ledBy<Feeder, 2>}},
        {"rounds", {ledBy<Forker, false>}},
        {"send-then-work", {ledBy<Forker, true>}},
    };
}

} // namespace bench
