// Conversations in version 1 of the wire format, written out from docs/wire-format.md.
//
// If one of these fails, builds in the field can no longer talk to this one: do not edit the bytes.
#include <string>

#include <doctest/doctest.h>

#include "support/wire/raw_peer.hpp"

namespace wire_test::frozen_bytes {

const std::string clientHello = hex("6d 69 73 73 69 76 65 0a"
                                    " 33 00 00 00 01  01 00  a1 00 00 00 00 00 00 00"
                                    " 00 40 00 00 00 00 00 00  00 00 00 01 00 00 00 00"
                                    " 00 00 00 08 00 00 00 00  00 00  06 00  00 00") +
                                "cereal";
const std::string claim = hex("0d 00 00 00 02  01 00 00 00 00 00 00 00");
const std::string welcome = hex("0d 00 00 00 03  01 00 00 00 00 00 00 00");
const std::string goodbye = hex("05 00 00 00 04");
const std::string openCalc = hex("0d 00 00 00 07  01 00 00 00") + "calc";

const std::string addType = hex("0d 29 87 a4 35 70 cb 4a");
const std::string noteType = hex("2a a9 be a6 a8 d7 32 b8");
const std::string fillType = hex("e3 89 d8 ec ea 16 e4 f9");
const std::string swapType = hex("c9 ae a0 c1 9c 1d a4 f8");
const std::string checkType = hex("59 41 12 9f dd 20 9a c6");

const std::string id7 = hex("07 00 00 00 00 00 00 00");
const std::string oneAndTwo =
    hex("40 12 00 00 00  13 01 00 00 00 00 00 00 00  13 02 00 00 00 00 00 00 00");
const std::string three = hex("13 03 00 00 00 00 00 00 00");
const std::string noteHi =
    hex("1d 00 00 00 09  01 00 00 00") + noteType + hex("40 07 00 00 00  2b 02 00 00 00") + "hi";

// Credit for one frame on channel 1.
std::string creditFor(const char* size, const char* sends) {
    return hex("21 00 00 00 0d  01 00 00 00  01 00 00 00 00 00 00 00") + hex(size) +
           hex("00 00 00 00 00 00 00") + hex(sends) + hex("00 00 00 00 00 00 00");
}

// Only the id and the port differ from run to run. 0.1.0 ended before the features.
std::string helloOf(const missive::RpcEnv& env) {
    return hex("6d 69 73 73 69 76 65 0a  4c 00 00 00 01  01 00") + u64(env.peer().id) +
           hex("00 40 00 00 00 00 00 00  00 00 00 01 00 00 00 00  00 00 00 08 00 00 00 00") +
           u16(env.address().port) + hex("06 00  09 00") + "cereal127.0.0.1" +
           hex("03 00 00 00 00 00 00 00  00 00 00 10 00 00 00 00");
}

// A cause is for people, so its words, and with them the frame's size, are not frozen.
bool begins(const std::string& whole, const std::string& afterSize) {
    return whole.substr(4).starts_with(afterSize);
}

struct Accepting : Server {
    Accepting() {
        peer.dial(env.address());
        peer.write(clientHello);
        REQUIRE(peer.read(84) == helloOf(env));
        peer.write(claim);
        REQUIRE(peer.next() == welcome);
    }
    RawPeer peer;
};

struct Dialling : Server {
    Dialling() : remote(env.lazyEndpointRef<CalcApi>(peer.listen(), "calc")) {}

    // Call this once something waits to be sent.
    void shakeHands() {
        peer.accept();
        REQUIRE(peer.read(84) == helloOf(env));
        peer.write(clientHello);
        REQUIRE(peer.next() == claim);
        peer.write(welcome);
        REQUIRE(peer.next() == openCalc);
    }

    RawPeer peer;
    missive::RpcEndpointRef<CalcApi> remote;
};

TEST_CASE_FIXTURE(Accepting, "frozen bytes: an ask gets its reply, then its credit") {
    peer.write(openCalc + hex("30 00 00 00 0a  01 00 00 00") + addType + id7 + oneAndTwo);
    CHECK(peer.next() == hex("16 00 00 00 0f") + id7 + three);
    CHECK(peer.next() == creditFor("30", "00"));
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a send is confirmed, and its channel can be reused") {
    for (int round = 0; round < 2; ++round) {
        peer.write(openCalc + noteHi);
        CHECK(peer.next() == creditFor("1d", "01"));
        peer.write(hex("09 00 00 00 08  01 00 00 00"));
    }
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a send to nobody is rejected ahead of its credit") {
    peer.write(hex("0d 00 00 00 07  01 00 00 00") + "none" + noteHi);
    CHECK(begins(peer.next(), hex("0e  01 00 00 00") + noteType + hex("02")));
    CHECK(peer.next() == creditFor("1d", "01"));
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a failure has its code, and says whether it ran") {
    peer.write(openCalc + hex("19 00 00 00 0a  01 00 00 00") + checkType + id7);
    CHECK(begins(peer.next(), hex("10") + id7 + hex("0a 00")));
    CHECK(peer.next() == creditFor("19", "00"));

    peer.write(hex("27 00 00 00 0a  01 00 00 00") + fillType + id7 +
               hex("40 09 00 00 00  13 ff ff ff ff ff ff ff ff"));
    CHECK(peer.next() == hex("17 00 00 00 10") + id7 + hex("06 01") + "too much");
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: the verifier says whether a name exists") {
    const std::string check = hex("1d 00 00 00 0a  01 00 00 00") + checkType + id7;
    peer.write(hex("1a 00 00 00 07  01 00 00 00") + "endpoint-verifier" + check + "calc");
    CHECK(peer.next(Reply) == hex("0e 00 00 00 0f") + id7 + hex("01"));
    peer.write(check + "none");
    CHECK(peer.next(Reply) == hex("0e 00 00 00 0f") + id7 + hex("00"));
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: refs travel as text, and lead back to a client") {
    peer.write(openCalc + hex("4e 00 00 00 0a  01 00 00 00") + swapType + id7 +
               hex("40 30 00 00 00  40 2b 00 00 00  2b 26 00 00 00") +
               "00000000000000a1 missive-client://calc");
    CHECK(peer.next() == openCalc);
    CHECK(peer.next() == noteHi);
    const std::string text = env.peer().toString().substr(0, 16) +
                             " missive://calc@127.0.0.1:" + std::to_string(env.address().port);
    CHECK(peer.next() == frame(Reply, id7 + structOf(stringOf(text))));
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a watch ends in one notice, unless it is withdrawn") {
    const std::string watch = hex("1a 00 00 00 0b  01 00 00 00  00 00 00 00 00 00 00 00");
    const std::string id6 = hex("06 00 00 00 00 00 00 00");
    peer.write(openCalc + watch + id6 + "w");
    CHECK(peer.next() == creditFor("1a", "00"));
    peer.write(hex("0d 00 00 00 11") + id6 + watch + id7 + "w");
    CHECK(peer.next() == creditFor("1a", "00"));

    env.stop(calc);
    CHECK(peer.next() == hex("0a 00 00 00 07  01 00 00 00") + "w");
    CHECK(begins(peer.next(), hex("0c  01 00 00 00  03 00 00 00 00 00 00 00") + id7));
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a large send arrives in chunks, around a ping") {
    // 65,563 bytes in all, of which the first chunk has the 27 of the headers.
    peer.write(openCalc + hex("28 00 00 00 13  01 00 00 00  1b 00 01 00") +
               hex("1b 00 01 00 09  01 00 00 00") + noteType +
               hex("40 05 00 01 00  2b 00 00 01 00") + hex("05 00 00 00 05"));
    CHECK(peer.next() == hex("05 00 00 00 06"));
    peer.write(hex("0d 00 01 00 13  01 00 00 00  1b 00 01 00") + std::string(65'536, 'x'));
    CHECK(peer.next() == hex("21 00 00 00 0d  01 00 00 00  01 00 00 00 00 00 00 00"
                             " 1b 00 01 00 00 00 00 00  01 00 00 00 00 00 00 00"));
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a large reply comes in a chunk of channel 0") {
    peer.write(openCalc + hex("27 00 00 00 0a  01 00 00 00") + fillType + id7 +
               hex("40 09 00 00 00  13 00 00 01 00 00 00 00 00"));
    const bool isRight =
        peer.next(Chunk) == hex("1f 00 01 00 13  00 00 00 00  12 00 01 00  12 00 01 00 0f") + id7 +
                                hex("2b 00 00 01 00") + std::string(65'536, 'x');
    CHECK(isRight);
}

TEST_CASE_FIXTURE(Accepting, "frozen bytes: a probe for an idle endpoint has no answer") {
    peer.write(hex("1d 00 00 00 12  a1 00 00 00 00 00 00 00  01 00 00 00 00 00 00 00") +
               hex("00 fc 00 00") + "calc" + hex("05 00 00 00 05"));
    CHECK(peer.next() == hex("05 00 00 00 06"));
}

TEST_CASE_FIXTURE(Accepting,
                  "frozen bytes: a goodbye is answered with credit for all, and a close") {
    peer.write(hex("0e 00 00 00 07  01 00 00 00") + "stuck" + noteHi + goodbye);
    CHECK(peer.next() == creditFor("1d", "01"));
    CHECK(begins(peer.next(), hex("04")));
    CHECK(peer.next().empty());
}

TEST_CASE_FIXTURE(Dialling, "frozen bytes: a dialler claims, asks, and takes either answer") {
    const auto sum = remote.ask(Add{1, 2});
    shakeHands();
    const std::string asked = peer.next();
    const std::string id = asked.substr(17, 8);
    CHECK(asked == hex("30 00 00 00 0a  01 00 00 00") + addType + id + oneAndTwo);
    peer.write(hex("16 00 00 00 0f") + id + three);
    CHECK(sum.get() == 3);

    const auto failing = remote.ask(Add{1, 2});
    peer.write(hex("11 00 00 00 10") + peer.next().substr(17, 8) + hex("0d 01") + "no");
    const auto failed = failing.result();
    REQUIRE_FALSE(failed);
    CHECK(failed.error().code() == missive::Errc::Overloaded);
    CHECK(failed.error().mayHaveRun());
}

TEST_CASE_FIXTURE(Dialling, "frozen bytes: a dialler sends, hears a rejection, and says goodbye") {
    remote.send(Note{"hi"});
    shakeHands();
    CHECK(peer.next() == noteHi);
    peer.write(hex("18 00 00 00 0e  01 00 00 00") + noteType + hex("0a") + "unread" +
               creditFor("1d", "01"));
    CHECK(mentions(deadLetters.await("unread"), "calc.Note"));

    env.shutdown();
    CHECK(peer.next() == goodbye);
    peer.write(goodbye);
    env.awaitTermination();
    CHECK(env.metrics().deadLetters == 1);
}

} // namespace wire_test::frozen_bytes
