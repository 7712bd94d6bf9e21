"""Clients on loopback that make the depots of tests/system/node/depot.hpp hold all they can.

They speak the wire format as release 0.1.0 does, so they keep to the window of each channel and know
of no other. They do not read.
"""

import random
import select
import selectors
import socket
import struct
import time
from functools import cache

HELLO, CLAIM, PING, OPEN, SEND, ASK, WATCH, CHUNK = 1, 2, 5, 7, 9, 10, 11, 19
KIB, MIB = 2**10, 2**20
WINDOW = 1000  # messages; both servers grant a channel at least that, and 4 MiB


def frame(kind, fields="", *values, tail=b""):
    body = struct.pack(f"<{fields}", *values) + tail
    return struct.pack("<IB", 5 + len(body), kind) + body


def type_of(wire_name):
    value = 0xcbf29ce484222325
    for byte in wire_name.encode():
        value = (value ^ byte) * 0x100000001b3 % 2**64
    return value


def struct_of(fields):
    return struct.pack("<BI", 0x40, len(fields)) + fields


def string_of(text):
    return struct.pack("<BI", 0x2b, len(text)) + text


def opening(channel, name):
    return frame(OPEN, "I", channel, tail=name.encode())


def cargo(channel, size):
    return frame(SEND, "IQ", channel, type_of("depot.Cargo"), tail=struct_of(string_of(bytes(size))))


def order(channel, ask_id, size):
    return frame(ASK, "IQQ", channel, type_of("depot.Order"), ask_id,
                 tail=struct_of(struct.pack("<Bq", 0x13, size)))


def chunks(channel, whole):
    return [frame(CHUNK, "II", channel, len(whole), tail=whole[at:at + 256 * KIB])
            for at in range(0, len(whole), 256 * KIB)]


def to_slow_depots(frames_for):
    return b"".join(opening(channel, f"slow{channel - 1}") + frames_for(channel)
                    for channel in range(1, 5))


# The attacks. Each is made once, and shared by all who make it.

@cache
def large_messages():
    return to_slow_depots(lambda channel: b"".join(chunks(channel, cargo(channel, MIB - KIB))) * 4)


@cache
def medium_messages():
    return to_slow_depots(lambda channel: cargo(channel, 10 * KIB) * 400)


@cache
def tiny_messages():
    return to_slow_depots(lambda _: b"") + b"".join(cargo(each, 0) for each in range(1, 5)) * WINDOW


@cache
def half_messages():
    return b"".join(opening(channel, f"half{channel}") +
                    b"".join(chunks(channel, cargo(channel, 2 * MIB - KIB))[:-1])
                    for channel in range(1, 9))


@cache
def unread_replies():
    return opening(1, "direct") + b"".join(order(1, each, MIB) for each in range(WINDOW))


@cache
def unread_deferred_replies():
    return opening(1, "deferred") + b"".join(order(1, each, MIB) for each in range(50))


@cache
def channels():
    return b"".join(opening(channel, str(channel)) for channel in range(1, 50_000))


@cache
def watches():
    return opening(1, "direct") + frame(PING).join(
        frame(WATCH, "IQQ", 1, 0, each, tail=bytes(KIB)) for each in range(WINDOW))


ATTACKS = [large_messages, medium_messages, tiny_messages, half_messages, unread_replies,
           unread_deferred_replies, channels, watches]


class Attacker:
    def __init__(self, port, attack=None):
        self.id = random.getrandbits(63) + 1
        self.socket = socket.socket()
        # So that the system holds little on the server's behalf.
        for option in socket.SO_SNDBUF, socket.SO_RCVBUF:
            self.socket.setsockopt(socket.SOL_SOCKET, option, 64 * KIB)
        self.socket.connect(("127.0.0.1", int(port)))
        self.socket.sendall(
            b"missive\n" +
            frame(HELLO, "HQQQQHHH", 1, self.id, 16 * KIB, 16 * MIB, 128 * MIB, 0, 6, 0,
                  tail=b"cereal") + frame(CLAIM, "Q", 1))
        self.socket.setblocking(False)
        self.rest = memoryview(attack() if attack else b"")

    def write(self):
        """Writes some of what is left, or else a sign of life. Returns the number of bytes."""
        self.rest = self.rest or memoryview(frame(PING))
        try:
            count = self.socket.send(self.rest[:256 * KIB])
        except OSError:  # the socket is full, or the server has dropped it
            return 0
        self.rest = self.rest[count:]
        return count


def subscriber(port):
    """One that stays alive, but takes none of what the depot "desk" sends it."""
    stuck = Attacker(port)
    ref = f"{stuck.id:016x} missive-client://stuck".encode()
    stuck.rest = memoryview(opening(1, "desk") + frame(
        SEND, "IQ", 1, type_of("depot.Subscribe"), tail=struct_of(struct_of(string_of(ref)))))
    return stuck


def is_answered(port, name, meanwhile):
    """Whether that depot answers a small ask within half a minute."""
    asker = Attacker(port, lambda: opening(1, name) + order(1, 1, 16))
    heard, end = b"", time.monotonic() + 30
    with asker.socket:
        while b"x" * 16 not in heard and time.monotonic() < end:
            meanwhile()
            asker.write()
            if select.select([asker.socket], [], [], 0.05)[0]:
                heard += asker.socket.recv(4 * KIB)
    return b"x" * 16 in heard


class Mob:
    """So many attackers at a time, of every kind. In each flood a third of them stall."""

    def __init__(self, port, size, attacks=ATTACKS):
        self.port, self.attacks = port, attacks
        self.joined = self.written = 0
        self.members = [self.join() for _ in range(size)]

    def join(self):
        self.joined += 1
        return Attacker(self.port, self.attacks[self.joined % len(self.attacks)])

    def flood(self, seconds):
        awake = random.sample(self.members, len(self.members) * 2 // 3)
        end = time.monotonic() + seconds
        with selectors.DefaultSelector() as selector:
            for member in self.members:
                self.written += member.write()
            for member in awake:
                selector.register(member.socket, selectors.EVENT_WRITE, member)
            while time.monotonic() < end:
                for key, _ in selector.select(0.05):
                    count = key.data.write()
                    self.written += count
                    if count == 0 or not key.data.rest:
                        selector.unregister(key.fileobj)

    def replace(self, count):
        """That many leave without a goodbye, and as many new ones come."""
        for index in random.sample(range(len(self.members)), count):
            self.members[index].socket.close()
            self.members[index] = self.join()

    def close(self):
        for member in self.members:
            member.socket.close()
