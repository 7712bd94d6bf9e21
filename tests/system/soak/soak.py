"""Kills, pauses, restarts, floods and besieges a cluster on loopback, which must recover every time.

Usage: soak.py NODE SECONDS    NODE is the program of tests/system/node. Each fault comes at least once.
The members check replies, order and losses themselves, and exit at the first that is wrong.
"""

import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import closing
from statistics import median

import attackers
from cluster import Cluster
from harness import check, expect, named

NODE, SECONDS = os.path.abspath(sys.argv[1]), float(sys.argv[2])
FEWEST_SAMPLES = 30  # to judge memory by; before that, it is still warming up


def kill(cluster, victim):
    victim.kill()
    cluster.await_rounds("bad rounds", 1, absent=victim)
    victim.start()


def restart(_cluster, victim):
    victim.quit()
    victim.start()


def pause(cluster, victim):
    """Until every other member has given it up, which takes heartbeatTimeout."""
    victim.process.send_signal(signal.SIGSTOP)
    others = [member for member in cluster.members if member is not victim]
    cluster.await_rounds("bad rounds", 1, absent=victim)
    if victim.port == "client":  # nobody asks it, so only its connections tell
        cluster.wait_until("disconnect", lambda: all(
            member.status["connections"] < len(others) for member in others), others)
    victim.process.send_signal(signal.SIGCONT)


def flood(cluster, _victim):
    cluster.await_rounds("good rounds", 2)


def siege(cluster, _victim):
    """Clients flood, stall, never read and leave. Their target is one whose memory is judged."""
    with closing(attackers.Mob(cluster.members[0].port, 24)) as mob:
        for _ in range(3):
            mob.flood(0.1)
            mob.replace(4)


def stuck_subscriber(cluster, _victim):
    """Its publisher fills its channel in a quarter of a second, and must still answer after that."""
    port = cluster.members[0].port
    stuck = attackers.subscriber(port)
    with stuck.socket:
        for _ in range(10):
            stuck.write()
            time.sleep(0.04)
        expect(attackers.is_answered(port, "desk", stuck.write), "the publisher does not answer")


# Each fault, and what the members are doing when it comes.
FAULTS = [(flood, "flood"), *((fault, order) for fault in (kill, restart, pause, siege)
                              for order in ("calm", "flood")), (stuck_subscriber, "calm")]


def thirds(samples):
    return [median(samples[len(samples) * part // 3:len(samples) * (part + 1) // 3])
            for part in range(3)]


def report(cluster, recoveries, memory, descriptors):
    totals = sum((member.totals() for member in cluster.members), Counter())
    print(", ".join(f"{count:,} {name}" for name, count in sorted(totals.items())))
    for name, times in sorted(recoveries.items()):
        print(f"{name}: {len(times)} times, recovered in {median(times):.2f} s "
              f"(median), {max(times):.2f} s at most")
    for member, samples in memory.items():
        print(f"member {member.port}: {descriptors[member]} descriptors at the start, never more "
              "at rest; resident MiB by thirds of the run:",
              ", ".join(f"{third:.0f}" for third in thirds(samples)))


def a_cluster_survives_faults():
    with closing(Cluster(NODE)) as cluster:
        for member in cluster.members:
            member.start()
        cluster.await_health()
        # One that listens, and the client, are never ended, so that a leak can add up in them.
        mortals = cluster.members[1:-1]
        memory = {member: [] for member in cluster.members if member not in mortals}
        descriptors = {member: member.descriptors() for member in memory}
        recoveries = defaultdict(list)

        end = time.monotonic() + SECONDS
        while len(recoveries) < len(FAULTS) or time.monotonic() < end:
            fault, cluster.order = (FAULTS[len(recoveries)] if len(recoveries) < len(FAULTS)
                                    else random.choice(FAULTS))
            name = f"{fault.__name__} during {cluster.order}"
            victim = random.choice(cluster.members if fault is pause else mortals)
            try:
                cluster.await_rounds("good rounds", 1)
                fault(cluster, victim)
                cluster.order, start = "calm", time.monotonic()
                cluster.await_health()
                recoveries[name].append(time.monotonic() - start)
                cluster.wait_until("return of descriptors", lambda: all(
                    member.descriptors() <= count for member, count in descriptors.items()), [])
            except AssertionError as error:
                raise AssertionError(f"{name} of member {victim.port}: {error}") from None
            for member, samples in memory.items():
                samples.append(member.resident_mib())

        report(cluster, recoveries, memory, descriptors)
        for member in cluster.members:
            member.quit()
        for member, samples in memory.items():
            _, middle, last = thirds(samples)
            expect(len(samples) < FEWEST_SAMPLES or last <= 1.2 * middle + 8,
                   f"member {member.port} grew from {middle:.0f} to {last:.0f} MiB")


signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the members are ended too
check(named(a_cluster_survives_faults))
