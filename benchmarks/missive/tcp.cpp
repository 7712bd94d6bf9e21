// missive between two processes, with its default serializer and transport.
#include "remote.hpp"

namespace bench {
namespace {

void stream(const Options& options) {
    auto env = makeDefaultEnv(options);
    const auto sink = lookUp<Collect, Parcel>(env, options);
    measureStream<Parcel>(options, sink, [&](const Parcel& parcel) { sink.send(parcel); });
}

} // namespace

Workloads workloads() {
    return {
        {"ask", asking<makeDefaultEnv>},
        {"ask-await", asking<makeDefaultEnv, ByAwait>},
        {"ask-sync", asking<makeDefaultEnv, ByAskSync>},
        {"stream", {stream, serveStream<Parcel>}},
    };
}

} // namespace bench
