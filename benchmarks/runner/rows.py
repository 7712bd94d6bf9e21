"""Every workload, its contenders and its targets. The options are those of the programs."""

from dataclasses import replace

from .model import Entry, Metric, Row, Target

KIB, MIB = 2**10, 2**20
STEPS_PER_US = 1000  # of --work, roughly


def time_per(unit, scale):
    return Metric(unit, lambda s: s["seconds"] / s["count"] * scale)


def rate(unit, scale):
    return Metric(unit, lambda s: s["count"] / s["seconds"] * scale, more_is_better=True)


def bandwidth(size):
    return rate("GB/s", size / 1e9)


MILLIONS, THOUSANDS = rate("M/s", 1e-6), rate("k/s", 1e-3)
ROUND_TRIP = time_per("ns", 2e9)  # a ring of two counts each way as a message
P50 = Metric("µs, p50", lambda s: s["p50"] * 1e6)
CPU = Metric("µs of CPU", lambda s: s["cpuSeconds"] / s["count"] * 1e6)
CORE_SHARE = Metric("% of a core", lambda s: s["cpuSeconds"] / s["seconds"] * 100)
SECONDS = time_per("s", 1)
MILLISECONDS = Metric("ms", lambda s: s["seconds"] * 1e3)
STEPS = Metric("steps/ns", lambda s: s["count"] * s["work"] / s["seconds"] / 1e9, True)
PEAK_MEMORY = Metric("MiB", lambda s: s["peakBytes"] / MIB)
PER_ENDPOINT = Metric("B/endpoint", lambda s: s["keptBytes"] / s["count"])
PER_ASK = Metric("B/ask", lambda s: s["peakGrowthBytes"] / s["count"])
PER_CONNECTION = Metric("KiB/connection", lambda s: s["serverKeptBytes"] / s["connections"] / KIB)

CAF, RAW, ZEROMQ, CAPNP, GRPC = "CAF", "raw sockets", "ZeroMQ", "Cap'n Proto", "gRPC"
PROGRAMS = {CAF: "caf", RAW: "raw", ZEROMQ: "zeromq", CAPNP: "capnproto", GRPC: "grpc"}
RPC_PEERS = (RAW, ZEROMQ, CAPNP, GRPC)


def ours(program, workload, variant="", charted=None, **options):
    label = f"missive {variant}".strip()
    return Entry(label, f"missive-{program}", workload, options, charted or not variant)


def peers(workload, *labels):
    return [Entry(label, PROGRAMS[label], workload) for label in labels]


def local(id, title, metric, workload, options, times=None, variants=(), targets=(), **more):
    """A row within one process, on two workers, that must beat CAF so many `times`."""
    entries = [ours("local", workload), *variants, *peers(workload, CAF)]
    ahead = [Target("missive", CAF, at_least=times)] if times else []
    return Row(id, title, metric, entries, {"threads": 2, **options}, CAF, [*ahead, *targets],
               **more)


def remote(id, title, metric, entries, options, peer=RAW, targets=(), pairs=1, **more):
    return Row(id, title, metric, entries, options, peer, list(targets), pairs=pairs, **more)


def download(id, title, size, count):
    entries = [ours("files", "download"), ours("files", "download-progress", "onProgress"),
               *peers("download", RAW)]
    return remote(id, title, bandwidth(size), entries,
                  {"bytes": size, "count": count, "latencies": True}, RAW,
                  [Target("missive", RAW, at_least=0.6)], same_host=True)


def compiling(id, title, programs, separate=False):
    """`programs` has a source file and a target for each label."""
    entries = [Entry(label, "missive-compile", source, {"separate": separate})
               for label, (source, _) in programs.items()]
    return Row(id, title, SECONDS, [*entries, Entry("<asio.hpp>", "asio", "asio")],
               peer="<asio.hpp>", targets=[Target(label, "<asio.hpp>", at_most=at_most)
                                           for label, (_, at_most) in programs.items()])


def varied(id, title, metric, program, workload, options, usual, changed, at_least=None, **more):
    """missive against itself. `usual` and `changed` are each a label and its options."""
    entries = [ours(program, workload, label, **extra) for label, extra in (changed, usual)]
    targets = [Target(entries[0].label, entries[1].label, at_least)] if at_least else []
    return Row(id, title, metric, entries, options, entries[1].label, targets,
               pairs=int(program not in ("local", "parallel")), **more)


def workers(count):
    return f"{count} worker{'s' * (count > 1)}", {"threads": count}


ASK = ours("tcp", "ask")
ASK_SYNC = ours("tcp", "ask-sync", "askSync", charted=True)
TRANSPORTS = [ours("unix", "ask", "Unix"), ours("tls", "ask", "TLS")]
JSON = ours("json", "ask", "JSON")
AWAIT_IS_CLOSE = Target("missive co_await", "missive", at_most=1.25)
PING_PONG = {"endpoints": 2}
RING = {"endpoints": 1000, "in_flight": 100}
ONE_ASK = {"latencies": True}
MANY_ASKS = {"in_flight": 256, "latencies": True}
COSTLY = {"senders": 2, "endpoints": 2, "bytes": 8 * KIB, "work": 200 * STEPS_PER_US}


def connections(count):
    return {"connections": count, "in_flight": count, "latencies": True}


MAIN = [
    local("L1", "Ping-pong, per round trip", ROUND_TRIP, "ring", PING_PONG, 8, charted=True),
    local("L2", "A thread streams to an endpoint", MILLIONS, "stream", {}, 4, charted=True),
    local("L3", "100 endpoints burst to one", MILLIONS, "burst",
          {"senders": 100, "count": 10_000_000}, 4, charted=True),
    local("L4", "Ring of 1,000 with 100 tokens", MILLIONS, "ring", RING, 6, charted=True),
    local("L5", "An endpoint asks an endpoint", time_per("ns", 1e9), "ask", {}, 12,
          [ours("local", "ask-await", "co_await"), ours("asio", "ask-local", "asyncAsk")],
          [AWAIT_IS_CLOSE], charted=True),
    local("L6", "A thread asks and waits", time_per("µs", 1e6), "ask-sync", ONE_ASK, 30,
          charted=True),
    local("L7", "Spawn 100,000 idle endpoints", MILLIONS, "spawn", {"count": 100_000}, 3,
          targets=[Target("missive", at_most=256, metric=PER_ENDPOINT)], memory=PER_ENDPOINT),
    local("L8", "Idle", CORE_SHARE, "idle", {}, targets=[Target("missive", at_most=0.1)]),
    local("L9", "Delay of a message whose sender then blocks",
          Metric("ms, p50", lambda s: s["p50"] * 1e3), "send-then-block", {"count": 15, **ONE_ASK},
          targets=[Target("missive", at_most=2)]),
    remote("R1", "One ask in flight", P50,
           [ASK, ASK_SYNC, ours("tcp", "ask-await", "co_await"), ours("asio", "ask", "asyncAsk"),
            *TRANSPORTS, JSON, *peers("ask", *RPC_PEERS)], ONE_ASK, RAW,
           [*(Target(way.label, RAW, at_least=2.5) for way in (ASK, ASK_SYNC)),
            *(Target(way.label, CAPNP, at_most=1, metric=CPU) for way in (ASK, ASK_SYNC)),
            AWAIT_IS_CLOSE], charted=True),
    remote("R1b", "One ask in flight, on one core", P50,
           [ASK, ASK_SYNC, *peers("ask", *RPC_PEERS)], {"one_core": True, **ONE_ASK}, RAW,
           [Target(way.label, RAW, at_most=1.35) for way in (ASK, ASK_SYNC)], charted=True),
    remote("R2", "256 asks in flight", THOUSANDS,
           [ASK, *TRANSPORTS, JSON, *peers("ask", *RPC_PEERS)], MANY_ASKS, ZEROMQ,
           [Target("missive", ZEROMQ, at_least=3)], charted=True),
    remote("R3", "A thread streams one way", MILLIONS,
           [ours("tcp", "stream"), *peers("stream", RAW, ZEROMQ)], {}, ZEROMQ,
           [Target("missive", ZEROMQ, at_least=2)], charted=True),
    remote("R4", "1 MiB asks, 8 in flight", bandwidth(MIB),
           [ASK, *TRANSPORTS, *peers("ask", *RPC_PEERS)],
           {"bytes": MIB, "in_flight": 8, "latencies": True}, RAW,
           [Target("missive", RAW, at_least=0.9)], charted=True),
    remote("R5", "500 connections, an ask on each", THOUSANDS,
           [ours("asio", "connections"), *peers("ask", RAW, CAPNP, GRPC)], connections(500), RAW,
           [Target("missive", RAW, at_least=0.75),
            Target("missive", at_most=4, metric=PER_CONNECTION)],
           memory=PER_CONNECTION, charted=True),
    varied("R6", "Two peers send messages that are costly to decode", THOUSANDS, "shapes",
           "stream-costly", COSTLY, workers(1), workers(2), at_least=1.7),
    download("D1", "Download a 64 KiB file", 64 * KIB, 1000),
    download("D2", "Download a 1 MiB file", MIB, 100),
    download("D3", "Download a 64 MiB file", 64 * MIB, 4),
    compiling("C1", "Compile a file that defines an endpoint and sends", {"missive": ("endpoint", 1.2)}),
    compiling("C2", "Compile a whole client and server", {"missive": ("client_server", 10)}),
    compiling("C3", "Compile a program, with the engine compiled apart",
              {"missive": ("client_server", 2.5), "missive simulator": ("simulation", 3.5),
               "missive TLS": ("tls", 3.5)}, separate=True),
    compiling("C4", "Compile a file that only includes the library", {"missive": ("nothing", 4)}),
]


def payload(id, name, size, in_flight):
    return remote(id, f"{name} asks, {in_flight} in flight", bandwidth(size),
                  [ASK, *peers("ask", RAW, ZEROMQ)],
                  {"bytes": size, "in_flight": in_flight, "latencies": True})


def steady(id, title, workload):
    return remote(id, title, CPU, [ours("tcp", workload), *peers(workload.split("-")[0], RAW)],
                  {"rate": 1000}, RAW, [Target("missive", RAW, at_most=2)])


SENDERS = ("1 sender", {}), ("8 senders", {"senders": 8})
NAMED = ("1 endpoint", {}), ("100,000 endpoints", {"endpoints": 100_000})
HEAVY = {"endpoints": 16, "in_flight": 32, "work": 100_000}

WIDE = [
    payload("W1", "16 B", 16, 64),
    payload("W2", "1 KiB", KIB, 64),
    payload("W3", "64 KiB", 64 * KIB, 16),
    payload("W4", "4 MiB", 4 * MIB, 4),
    payload("W5", "64 MiB", 64 * MIB, 2),
    remote("W6", "8 KiB asks of nested structs, maps and vectors", THOUSANDS,
           [ours("shapes", "ask-nested", "nested"), ours("tcp", "ask", "one string")],
           {"bytes": 8 * KIB, "in_flight": 64, "latencies": True}, "missive one string"),
    remote("W7", "A stream over a protocol of 50 messages", MILLIONS,
           [ours("shapes", "stream-kinds", "50 kinds"), ours("tcp", "stream", "1 kind")], {},
           "missive 1 kind"),
    varied("W8", "Remote asks over many named endpoints", THOUSANDS, "tcp", "ask", MANY_ASKS,
           *NAMED),
    varied("W9", "Threads stream through one local ref", MILLIONS, "local", "stream", {}, *SENDERS),
    varied("W10", "Threads stream through one remote ref", MILLIONS, "tcp", "stream", {}, *SENDERS),
    varied("W11", "Ping-pong on many workers", ROUND_TRIP, "local", "ring", PING_PONG,
           workers(2), workers(8)),
    varied("W12", "The ring on many workers", MILLIONS, "local", "ring", RING,
           workers(2), workers(8)),
    varied("W13", "One remote ask in flight on many workers", P50, "tcp", "ask", ONE_ASK,
           workers(2), workers(8)),
    remote("W14", "Eight processes, one ask in flight in each pair", THOUSANDS,
           [ASK, ASK_SYNC, *peers("ask", RAW)], {"count": 10_000, **ONE_ASK}, pairs=4),
    varied("W15", "Handlers that compute, local", THOUSANDS, "local", "ask", HEAVY,
           workers(1), workers(2), at_least=1.8),
    varied("W16", "Handlers that compute, remote", THOUSANDS, "tcp", "ask", HEAVY,
           workers(1), workers(2), at_least=1.8),
    steady("W17", "A steady 1,000 sends a second", "stream"),
    steady("W18", "A steady 1,000 asks a second", "ask-sync"),
]


def sizes(options, *counts):
    return [(f"{count:,}", options(count)) for count in counts]


SCALE = [
    varied("S1", "Connections, an ask on each", THOUSANDS, "asio", "connections", {},
           *sizes(connections, 1000, 10_000), memory=PER_CONNECTION),
    varied("S2", "Spawn idle endpoints", MILLIONS, "local", "spawn", {},
           *sizes(lambda count: {"count": count}, 100_000, 1_000_000), memory=PER_ENDPOINT),
    varied("S3", "Asks that are all pending at once", MILLIONS, "local", "pending", {},
           *sizes(lambda count: {"count": count, "in_flight": count}, 100_000, 1_000_000),
           memory=PER_ASK),
]


def shared(id, title, workload, options, jobs, speed_ups):
    """A message stands for so many `jobs`. `speed_ups` has a target for each length in µs."""
    loop = Entry("plain loop", "missive-parallel", "loop", {"work": 400 * STEPS_PER_US})
    entries = [ours("parallel", workload, f"{length} µs", work=jobs * length * STEPS_PER_US)
               for length in speed_ups]
    targets = [Target(entry.label, loop.label, at_least)
               for entry, at_least in zip(entries, speed_ups.values()) if at_least]
    return Row(id, title, STEPS, [*entries, loop], {"threads": 2, **options}, loop.label, targets)


ONE_WORKER, TWO_WORKERS = (f"missive {workers(count)[0]}" for count in (1, 2))


def actors(id, title, workload, options, targets=(), metric=MILLISECONDS, program="parallel"):
    """On two workers and on one. The second must never hurt."""
    row = varied(id, title, metric, program, workload, options, workers(1), workers(2))
    return replace(row, targets=[Target(TWO_WORKERS, ONE_WORKER, at_most=1.25), *targets])


CORES = [
    shared("G1", "A farm of 4 endpoints", "farm", {"endpoints": 4, "in_flight": 4}, 1,
           {5: 1.8, 20: 1.8, 400: 1.8}),
    shared("G2", "Rounds of two jobs and a barrier", "rounds", {}, 2, {5: 1.5, 20: 1.7, 400: 1.7}),
    shared("G3", "A pipeline of two stages", "pipeline", {"in_flight": 8}, 2,
           {5: 1.6, 20: 1.8, 400: 1.8}),
    shared("G4", "A handler sends a job, then does one", "send-then-work", {}, 2,
           {5: None, 20: None, 400: 1.7}),
    actors("A1", "Fibonacci of 25", "fibonacci", {"count": 75_025}),
    actors("A2", "Skynet with a million leaves", "skynet", {"count": 1_000_000}),
    actors("A3", "120 endpoints ping each other", "big", {"endpoints": 120, "count": 1_200_000}),
    actors("A4", "100 chameneos", "chameneos", {"endpoints": 100, "count": 200_000}),
    actors("A5", "20 philosophers", "philosophers", {"endpoints": 20, "count": 200_000}),
    actors("A6", "Sieve to 100,000", "sieve", {"count": 49_999}),
    actors("A7", "Two pairs play ping-pong", "two-rings", {"endpoints": 4, "in_flight": 2},
           [Target(TWO_WORKERS, ONE_WORKER, at_least=1.7, in_every_round=True)], MILLIONS, "local"),
]

GROUPS = {"main": MAIN, "cores": CORES, "wide": WIDE, "scale": SCALE,
          "all": MAIN + CORES + WIDE + SCALE}
