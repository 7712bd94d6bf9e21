// The command line of every role: cluster master | worker | count | workers.
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "client.hpp"
#include "master.hpp"
#include "worker.hpp"

namespace cluster {
namespace {

constexpr int masterPort = 7077;

struct Options {
    missive::RpcEnvConfig env;
    std::string secretFile;
    std::string masterUrl = "missive://127.0.0.1:" + std::to_string(masterPort);
    MasterOptions master;
    WorkerOptions worker;
    std::vector<std::string> paths;
};

// A secret on the command line would be visible to every user of the machine.
Env makeEnv(const Options& options) {
    TlsOrTcp transport;
    if (!options.secretFile.empty()) {
        std::ifstream file(options.secretFile);
        if (!file) {
            throw std::runtime_error("cannot read " + options.secretFile);
        }
        transport.tls.emplace(
            missive::TlsOptions{.secret = {std::istreambuf_iterator<char>(file), {}}});
    } else if (const char* secret = std::getenv("CLUSTER_SECRET")) {
        transport.tls.emplace(missive::TlsOptions{.secret = secret});
    }
    return Env(options.env, std::move(transport));
}

void runMaster(const Options& options) {
    const Env env = makeEnv(options);
    const MasterRef master = env.setupEndpoint<Master>(masterName, options.master);
    const BoundPorts ports = master.askSync(BoundPortsRequest{});
    std::cout << missive::RpcAddress{env.address().host, ports.rpcPort}.toUrl() << '\n'
              << std::flush;
    env.awaitTermination();
}

void runWorker(Options options) {
    options.worker.master = missive::RpcAddress::fromUrl(options.masterUrl);
    std::string failure;
    const Env env = makeEnv(options);
    env.setupEndpoint<Worker>("Worker", env, options.worker, failure);
    env.awaitTermination();
    throw std::runtime_error(failure);
}

void runCount(const Options& options) {
    submit(makeEnv(options), missive::RpcAddress::fromUrl(options.masterUrl), options.paths,
           std::cout);
}

void listWorkers(const Options& options) {
    const Env env = makeEnv(options);
    const auto master = env.setupEndpointRef<MasterApi>(
        missive::RpcAddress::fromUrl(options.masterUrl), masterName);
    for (const WorkerSummary& worker : master.askSync(RequestWorkers{})) {
        std::cout << worker.id << (worker.isAlive ? " ALIVE\n" : " DEAD\n");
    }
}

void addSeconds(CLI::App& role, const char* name, missive::Duration& value, const char* help) {
    using Seconds = std::chrono::duration<double>;
    const auto set = [&value](double seconds) {
        value = std::chrono::duration_cast<missive::Duration>(Seconds(seconds));
    };
    role.add_option_function<double>(name, set, help)
        ->check(CLI::Range(0.001, 86'400.0).description(""))
        ->type_name("SECONDS")
        ->default_str(std::to_string(value / std::chrono::seconds(1)));
}

void describe(CLI::App& app, Options& options) {
    const auto addRole = [&](const char* name, const char* help, auto run) -> CLI::App& {
        CLI::App& role = *app.add_subcommand(name, help);
        role.add_option("--secret-file", options.secretFile,
                        "A shared secret, which turns on TLS; or set CLUSTER_SECRET")
            ->check(CLI::ExistingFile);
        return *role.callback([&options, run] { run(options); });
    };
    const auto listens = [&](CLI::App& role, int port) {
        role.preparse_callback([&options, &role, port](std::size_t /*arguments*/) {
            options.env.name = role.get_name();
            options.env.port = port;
        });
        role.add_option("--host", options.env.bindAddress,
                        "Listen here; beyond loopback needs a secret");
        role.add_option("--advertise", options.env.advertiseAddress,
                        "What others dial, if not --host");
        role.add_option_function<int>(
                "--port", [&](int chosen) { options.env.port = chosen; }, "0 takes a free one")
            ->default_str(std::to_string(port));
    };
    app.require_subcommand(1)->option_defaults()->always_capture_default();

    CLI::App& master = addRole("master", "Run the master, and print its URL", runMaster);
    listens(master, masterPort);
    addSeconds(master, "--worker-timeout", options.master.workerTimeout,
               "A worker that is silent for this long is dead");
    addSeconds(master, "--patience", options.master.patience,
               "Work fails after this long without any worker");

    CLI::App& worker = addRole("worker", "Run a worker", runWorker);
    listens(worker, 0);
    worker.add_option("--cores", options.worker.cores, "Files to count at once")
        ->check(CLI::Range(1, 1024));
    addSeconds(worker, "--retry-interval", options.worker.retryInterval,
               "Between the first attempts to register");
    addSeconds(worker, "--pause", options.worker.pause,
               "Linger over each file, to be caught at it");

    CLI::App& count = addRole("count", "Count the words of files", runCount);
    listens(count, 0);
    count.add_option("FILE", options.paths, "Regular files")->required()->default_str("");

    CLI::App& workers = addRole("workers", "List the master's workers", listWorkers);
    for (CLI::App* role : {&worker, &count, &workers}) {
        role->add_option("--master", options.masterUrl, "The master's URL");
    }
}

} // namespace
} // namespace cluster

int main(int argc, char** argv) {
    CLI::App app("Counts words on a cluster of processes.", "cluster");
    cluster::Options options;
    cluster::describe(app, options);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error);
    } catch (const std::exception& error) {
        cluster::log("cluster: ", error.what());
        return 1;
    }
}
