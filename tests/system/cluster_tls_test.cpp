// The cluster example's master and worker, each against a script of the other.
#include <chrono>
#include <sstream>
#include <string>

#include <doctest/doctest.h>

#include "../../docs/examples/cluster/client.hpp"
#include "../../docs/examples/cluster/master.hpp"
#include "../../docs/examples/cluster/worker.hpp"
#include "support/failures.hpp"
#include "support/temp_dir.hpp"
#include "support/waiting.hpp"

namespace cluster_tls_test {

using namespace cluster;
using namespace std::chrono_literals;
using missive::Errc;
using support::Diary;
using support::Journal;

struct FakeWorker : missive::RpcEndpoint<WorkerApi> {
    Diary heard;
    missive::RpcCallContext<std::uint64_t> held{};

    void receive(RegisteredWorker m) const {
        heard.add(m.isDuplicate ? "duplicate" : "registered");
    }
    void receive(const RegisterWorkerFailed& m) const { heard.add(m.reason); }
    void receive(ReconnectWorker /*m*/) const { heard.add("reconnect"); }
    void receiveAndReply(const CountWords& /*m*/, missive::RpcCallContext<std::uint64_t> context) {
        held = std::move(context);
        heard.add("work");
    }
};

struct FakeMaster
    : missive::RpcEndpoint<missive::Protocol<RegisterWorker, WorkerLatestState, Heartbeat>> {
    Journal<RegisterWorker> requests;
    Diary heard;

    void receive(const RegisterWorker& m) const { requests.add(m); }
    void receive(const WorkerLatestState& /*m*/) const { heard.add("state"); }
    void receive(const Heartbeat& /*m*/) const { heard.add("beat"); }
};

struct Cluster {
    std::string failure;
    Diary heard;
    Env masterEnv{{.port = 0}};
    Env workerEnv{{.port = 0}};
    MasterRef master = workerEnv.lazyEndpointRef<MasterApi>(masterEnv.address(), masterName);

    void startMaster(MasterOptions options = {}) const {
        masterEnv.setupEndpoint<Master>(masterName, options);
    }
    Journal<RegisterWorker> startFakeMaster() const {
        Journal<RegisterWorker> requests;
        masterEnv.setupEndpoint<FakeMaster>(masterName, requests, heard);
        return requests;
    }
    WorkerRef startWorker(missive::Duration retryInterval = 1h) {
        return workerEnv.setupEndpoint<Worker>(
            "Worker", workerEnv, WorkerOptions{masterEnv.address(), 2, retryInterval}, failure);
    }
    WorkerRef registerFakeWorker() const {
        WorkerRef worker = workerEnv.setupEndpoint<FakeWorker>("fake", heard);
        master.send(RegisterWorker{"one", worker, 1});
        heard.await(1);
        return worker;
    }

    std::string listing() const {
        std::string text;
        for (const WorkerSummary& worker : master.askSync(RequestWorkers{})) {
            text += worker.id + (worker.isAlive ? " alive" : " dead");
        }
        return text;
    }
    void awaitListing(const std::string& text) const {
        support::eventually([&] { return listing() == text; });
    }

    std::string count(const std::vector<std::string>& paths) const {
        std::ostringstream out;
        submit(Env({.port = 0}), masterEnv.address(), paths, out);
        return out.str();
    }
};

TEST_CASE_FIXTURE(Cluster, "the master answers BoundPortsRequest with the port that it has bound") {
    startMaster();
    CHECK(master.askSync(BoundPortsRequest{}).rpcPort == masterEnv.address().port);
}

TEST_CASE_FIXTURE(Cluster, "a worker registers as it starts, with its id, ref and cores") {
    const auto requests = startFakeMaster();
    const WorkerRef worker = startWorker();
    CHECK(requests.first().id.ends_with(workerEnv.address().hostPort()));
    CHECK(requests.first().worker == worker);
    CHECK(requests.first().cores == 2);
}

TEST_CASE_FIXTURE(Cluster, "the master flags a known id, and refuses a second at one address") {
    startMaster();
    const WorkerRef worker = registerFakeWorker();
    master.send(RegisterWorker{"one", worker, 1});
    master.send(RegisterWorker{"two", worker, 1});
    CHECK(heard.text(3) == "registered, duplicate, one has the same address");
    CHECK(listing() == "one alive");
}

TEST_CASE_FIXTURE(Cluster, "a worker that is refused exits") {
    startWorker().send(RegisterWorkerFailed{"go away"});
    workerEnv.awaitTermination();
    support::checkMentions(failure, {"go away"});
}

TEST_CASE_FIXTURE(Cluster, "a worker keeps trying until the master is there") {
    startWorker(100ms);
    support::eventually([&] { return masterEnv.metrics().messagesHandled > 0; });
    startMaster();
    support::eventually([&] { return listing().ends_with("alive"); });
}

TEST_CASE_FIXTURE(Cluster, "a worker exits after sixteen retries without an answer") {
    // In the worker's own env each lookup ends at once, so no attempt is cut off by the exit.
    const Journal<RegisterWorker> requests;
    workerEnv.setupEndpoint<FakeMaster>(masterName, requests, heard);
    workerEnv.setupEndpoint<Worker>("Worker", workerEnv, WorkerOptions{workerEnv.address(), 1, 1ms},
                                    failure);
    workerEnv.awaitTermination();
    CHECK(requests.size() == 17);
    support::checkMentions(failure, {"does not answer"});
}

TEST_CASE_FIXTURE(Cluster, "a registered worker reports its state, then sends heartbeats") {
    startFakeMaster();
    const WorkerRef worker = startWorker();
    SUBCASE("the first at once") {
        worker.send(RegisteredWorker{master, 1h});
        CHECK(heard.text(2) == "state, beat");
    }
    SUBCASE("and more to follow") {
        worker.send(RegisteredWorker{master, 4ms});
        CHECK(heard.text(4).starts_with("state, beat, beat, beat"));
    }
}

TEST_CASE_FIXTURE(Cluster, "a silent worker is marked dead, and later forgotten") {
    startMaster({.workerTimeout = 100ms});
    registerFakeWorker();
    awaitListing("one dead");
    awaitListing("");
}

TEST_CASE_FIXTURE(Cluster, "a worker that disconnects is dead at once") {
    startMaster({.workerTimeout = 1h});
    registerFakeWorker();
    master = masterEnv.lazyEndpointRef<MasterApi>(masterEnv.address(), masterName);
    workerEnv.shutdown();
    awaitListing("one dead");
}

TEST_CASE_FIXTURE(Cluster,
                  "a dead worker's heartbeat draws ReconnectWorker, a stranger's nothing") {
    startMaster({.workerTimeout = 1h});
    workerEnv.stop(registerFakeWorker());
    awaitListing("one dead");
    const WorkerRef worker = workerEnv.setupEndpoint<FakeWorker>("fake", heard);
    master.send(Heartbeat{"stranger"});
    master.send(Heartbeat{"one"});
    master.send(RegisterWorker{"one", worker, 1});
    CHECK(heard.text(3) == "registered, reconnect, registered");
    CHECK(listing() == "one alive");
}

TEST_CASE_FIXTURE(Cluster, "ReconnectWorker starts one new registration, however often it comes") {
    const auto requests = startFakeMaster();
    const WorkerRef worker = startWorker();
    requests.await(1);
    worker.send(RegisteredWorker{master, 1h});
    worker.send(ReconnectWorker{});
    worker.send(ReconnectWorker{});
    requests.await(2);
    worker.send(RegisteredWorker{master, 1h});
    heard.await(4);
    CHECK(requests.size() == 2);
}

TEST_CASE_FIXTURE(Cluster, "a worker that loses its master registers with the next") {
    const MasterRef first = masterEnv.setupEndpoint<Master>(masterName, MasterOptions());
    startWorker(100ms);
    support::eventually([&] { return listing().ends_with("alive"); });
    masterEnv.stop(first);
    startMaster();
    support::eventually([&] { return listing().ends_with("alive"); });
}

TEST_CASE_FIXTURE(Cluster, "the file of a lost worker goes to another") {
    const support::TempDir inputs;
    startMaster();
    const WorkerRef doomed = registerFakeWorker();
    const auto words =
        master.ask<CountWords>(masterEnv.fileServer().addFile(inputs.write("a", "b c")));
    heard.await(2);
    startWorker();
    workerEnv.stop(doomed);
    CHECK(words.get() == 2);
}

TEST_CASE_FIXTURE(Cluster, "work fails when there is no worker at all") {
    startMaster({.patience = 1ms});
    support::checkFails(master.ask<CountWords>("any"), Errc::HandlerFailed, {"no workers"});
}

TEST_CASE_FIXTURE(Cluster, "the cluster counts words however the files are named and saved") {
    const support::TempDir inputs;
    const support::TempDir others;
    startMaster();
    startWorker();
    std::string large;
    for (int word = 0; word < 100'000; ++word) {
        large += "eleven-byte\n"; // so that words straddle the ranges
    }
    const std::string plain = inputs.write("a", " one\ttwo\n\nthree");
    const auto totalOf = [&](const std::vector<std::string>& paths) {
        const std::string table = count(paths);
        return std::stoi(table.substr(table.rfind('\n', table.size() - 2)));
    };
    CHECK(count({plain}) == "       3 " + plain + "\n       3 total\n");
    CHECK(totalOf({plain, plain, others.write("a", "four")}) == 7);
    CHECK(totalOf({inputs.write("empty", "")}) == 0);
    CHECK(totalOf({inputs.write("windows", "\xef\xbb\xbf\r\none \r\n\xc3\xa0\r\n")}) == 2);
    CHECK(totalOf({inputs.write("large", large)}) == 100'000);
    support::checkFails([&] { count({plain, inputs / "absent"}); }, Errc::FileNotFound, {"absent"});
    support::checkFails([&] { count({inputs / ""}); }, Errc::FileNotFound, {"not a regular file"});
}

TEST_CASE("the tutorial's envs find each other with a shared secret") {
    const std::string secret(64, 'a');
    using SecureEnv = missive::BasicRpcEnv<missive::CerealSerializer, missive::TlsTransport>;
    SecureEnv server({.name = "tally", .port = 0}, missive::TlsTransport({.secret = secret}));
    SecureEnv client({}, missive::TlsTransport({.secret = secret}));
    CHECK(client.setupEndpointRef<missive::Protocol<>>(server.address(), "endpoint-verifier")
              .peer() == server.peer());
}

} // namespace cluster_tls_test
