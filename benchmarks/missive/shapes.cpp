// missive with messages of other shapes: deeply structured, of many kinds, or costly to decode.
#include <array>
#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <cereal/types/map.hpp>
#include <cereal/types/vector.hpp>

#include "remote.hpp"

namespace bench {
namespace {

struct Series {
    std::string name;
    std::map<std::string, Count> labels;
    std::vector<double> values;
    void serialize(auto& archive) { archive(name, labels, values); }
};

struct Report {
    static constexpr auto wireName = "bench.Report";
    using Reply = Count;
    Count a = 0;
    Count b = 0;
    std::vector<Series> series;

    Count digest() const {
        Count sum = 0;
        for (const Series& each : series) {
            sum += bench::digest(each.name) + each.labels.at("zone") +
                   static_cast<Count>(each.values.at(each.values.size() - 1));
        }
        return sum;
    }
    void fill(const Options& options) {
        const Series about512Bytes{.name = "requests.per.second",
                                   .labels = {{"host", 1}, {"rack", 2}, {"zone", 3}},
                                   .values = std::vector(56, 4.0)};
        series.assign(options.bytes / 512, about512Bytes);
    }
    void serialize(auto& archive) { archive(a, b, series); }
};

template <std::size_t number>
struct Kind : Parcel {
    static constexpr std::array<char, 2> digits{'0' + (number / 10), '0' + (number % 10)};
    static constexpr std::string_view wireName{digits.data(), digits.size()};
};

template <std::size_t... numbers>
void streamKinds(const Options& options) {
    auto env = makeDefaultEnv(options);
    const auto sink = lookUp<Collect, Kind<numbers>...>(env, options);
    std::tuple kinds{sampleOf<Kind<numbers>>(options)...};
    using Send = void (*)(decltype(sink)&, decltype(kinds)&, Pair);
    const std::array<Send, sizeof...(numbers)> sends{[](auto& to, auto& samples, Pair pair) {
        to.send(renumber(std::get<numbers>(samples), pair));
    }...};
    measureStream<Parcel>(options, sink, [&](const Parcel& parcel) {
        sends[parcel.a % sends.size()](sink, kinds, {.a = parcel.a, .b = parcel.b});
    });
}

template <std::size_t... numbers>
Workload streamingKinds(std::index_sequence<numbers...> /*kinds*/) {
    return {streamKinds<numbers...>, serveStream<Kind<numbers>...>};
}

// The cost is arithmetic, so that the senders, who share the machine, have next to none.
struct Riddle {
    static constexpr auto wireName = "bench.Riddle";
    Count a = 0;
    Count b = 0;
    Count steps = 0;
    std::string payload;

    Count digest() const { return bench::digest(payload); }
    void fill(const Options& options) {
        steps = options.work;
        payload = makePayload(options.bytes);
    }
    void save(auto& archive) const { archive(a, b, steps, payload); }
    void load(auto& archive) {
        archive(a, b, steps, payload);
        a = afterWork(steps, a);
    }
};

// Each sender is an env of its own, and streams to an endpoint of its own.
void streamFromPeers(const Options& options) {
    std::deque<missive::RpcEnv> envs;
    std::vector<RefTo<Collect, Riddle>> sinks(options.senders);
    for (Count sender = 0; sender < options.senders; ++sender) {
        sinks[sender] =
            lookUp<Collect, Riddle>(envs.emplace_back(configFor(options)), options, sender);
    }
    const auto sample = sampleOf<Riddle>(options);
    Batch batch(options, sample.digest());
    measure(batch, [&] {
        onSenderThreads(options, [&](Count sender) {
            Riddle riddle = sample;
            const Count sent = batch.sendShare(
                sender, [&](Pair pair) { sinks[sender].send(renumber(riddle, pair)); });
            batch.settle(sinks[sender].askSync(Collect{}), sent);
        });
    });
}

} // namespace

Workloads workloads() {
    return {{"ask-nested", asking<makeDefaultEnv, ByThen, Report>},
            {"stream-kinds", streamingKinds(std::make_index_sequence<50>())},
            {"stream-costly", {streamFromPeers, serveStream<Riddle>}}};
}

} // namespace bench
