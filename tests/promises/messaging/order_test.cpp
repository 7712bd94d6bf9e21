// Messages arrive in order and at most once; what does not arrive is reported; senders are slowed.
#include "support/rig.hpp"

#include <future>

namespace support::wired::delivery {

TEST_CASE("sends and asks arrive in order whatever their sizes, also while connecting") {
    const Rig rig(eachWiring());
    const auto newcomer = rig.wiring.isLocal ? rig.client : rig.wiring.makeEnv();
    const ServiceRef ref = newcomer->lazyRef(rig.server->address(), "service");
    std::vector<std::string> sent;
    for (const std::size_t size : {3, 300'000, 0, 1, 70'000, 65'536, 5, 4096, 140'000, 2, 9}) {
        sent.emplace_back(size, static_cast<char>('a' + sent.size()));
        if (sent.size() % 3 == 0) {
            ref.ask(Ack{sent.back()});
        } else {
            ServiceRef(ref).send(Note{sent.back()});
        }
    }
    catchUp(ref);
    CHECK((rig.script.diary.entries() == sent));
}

TEST_CASE("fast senders are slowed, never dropped, and each keeps its order") {
    constexpr int each = 300;
    std::array<int, 3> next{};
    const auto count = [&](Actor&, const Note& note) {
        CHECK(std::stoi(note.text.substr(1)) == next.at(note.text[0] - '0')++);
    };
    const Rig rig(eachWiring(), {.script = {.onNote = count}, .server = {.mailboxCapacity = 16}});
    const auto flood = [&](int sender) {
        for (int index = 0; index < each; ++index) {
            rig.ref.send(Note{std::to_string(sender) + std::to_string(index)});
        }
    };
    onThreads(3, [&](int sender) {
        sender == 0 ? within(rig.client->spawn(), [&](Actor&) { flood(0); }) : flood(sender);
    });
    catchUp(rig.ref);
    CHECK(next == std::array{each, each, each});
    CHECK(rig.client->lostSends() == 0);
}

// Returns how many notes went in.
std::size_t fill(const ServiceRef& ref, const std::string& text = "filler") {
    std::size_t count = 0;
    while (ref.trySend(Note{text})) {
        REQUIRE(++count < 10'000);
    }
    return count;
}

TEST_CASE("trySend keeps the message when there is no room, and others are not slowed") {
    const Rig rig(eachWiring(), {.server = {.mailboxCapacity = 8}});
    const Hold hold(rig.actor);
    const std::size_t accepted = fill(rig.ref);
    CHECK(accepted <= 8);
    Note note{"long enough to live on the heap"};
    CHECK(!rig.ref.trySend(std::move(note)));
    CHECK(note.text == "long enough to live on the heap"); // NOLINT(bugprone-use-after-move)

    rig.server->setUp("other");
    catchUp(rig.client->lookUp(rig.server->address(), "other").get());
    hold.release();
    catchUp(rig.ref);
    CHECK(rig.script.diary.size() == accepted);
}

TEST_CASE("a mailbox is bounded in bytes too, but takes one message of any size") {
    const Rig rig(eachWiring(), {.server = {.mailboxBytes = 10'000}});
    const Hold hold(rig.actor);
    CHECK(fill(rig.ref, std::string(3000, 'x')) <= 4);
    hold.release();
    rig.ref.send(Note{std::string(50'000, 'x')});
    catchUp(rig.ref);
    CHECK(rig.script.diary.entries().back().size() == 50'000);
}

TEST_CASE("a plain thread's send gives Overloaded after sendTimeout, while an ask overdraws") {
    const Rig rig(eachWiring(), {.server = {.sendTimeout = 10ms, .mailboxCapacity = 8}});
    const Hold hold(rig.actor);
    const std::size_t accepted = fill(rig.ref);
    checkFails([&] { rig.ref.send(Note{"refused"}); }, Errc::Overloaded,
               {"sendTimeout", "test.Note", rig.ref.uri()});
    const Future<void> overdrawn = rig.ref.ask(Ack{});
    hold.release();
    overdrawn.get();
    CHECK(rig.script.diary.size() == accepted + 1);
}

TEST_CASE("past the hard limit a handler's send gives Overloaded") {
    const Rig rig(eachWiring(), {.server = {.mailboxCapacity = 8, .maxBacklogMessages = 40}});
    const Hold hold(rig.actor);
    std::size_t accepted = 0;
    within(rig.client->spawn(), [&](Actor&) {
        const auto flood = [&] {
            for (; accepted < 1000; ++accepted) {
                rig.ref.send(Note{"flood"});
            }
        };
        checkFails(flood, Errc::Overloaded, {"maxBacklogMessages", "test.Note", rig.ref.uri()});
    });
    CHECK(accepted > 8);
    CHECK(accepted <= 48);
    hold.release();
    rig.script.diary.await(accepted);
}

TEST_CASE("stopping a full endpoint releases its waiting sender") {
    const Signal stopped;
    const Rig rig(eachWiring(), {.script = {.onStop = [=](Actor&) { stopped.raise(); }},
                                 .server = {.mailboxCapacity = 8}});
    const Hold hold(rig.actor);
    const std::size_t accepted = fill(rig.ref);
    rig.awaitAccepted(accepted + 1);
    auto sender = std::async(std::launch::async, [&] { rig.ref.send(Note{"too late"}); });
    rig.server->stop(rig.actor);
    hold.release();
    sender.get();
    stopped.await();
    checkError(rig.client->deadLetters.first().reason, Errc::EndpointStopped);
    CHECK(rig.script.diary.size() == accepted);
    CHECK(stopped.count() == 1);
}

TEST_CASE("two endpoints that flood each other both drain") {
    constexpr int each = 200;
    const Signal drained;
    const auto answerEach = [=](Actor& self, const Note& note) {
        if (note.text == "ping") {
            self.kept.send(Note{"pong"});
        } else if (++self.counter == each) {
            drained.raise();
        }
    };
    const Script script{.onNote = answerEach};
    const Rig rig(eachWiring(), {.script = script, .server = {.mailboxCapacity = 4}});
    const ActorRef other = rig.client->spawn(script);
    rig.ref.askSync(Swap{other});
    other.askSync(Swap{rig.ref});
    const Action flood = [](const Actor& self) {
        for (int index = 0; index < each; ++index) {
            self.kept.send(Note{"ping"});
        }
    };
    rig.actor.ask(Call{flood});
    other.ask(Call{flood});
    drained.await(2);
}

TEST_CASE("each send to an unknown name is a dead letter on the sender's side") {
    const Rig rig(eachWiring());
    const ServiceRef nobody = rig.client->lazyRef(rig.server->address(), "nobody");
    for (int index = 0; index < 50; ++index) {
        nobody.send(Note{"lost"});
    }
    eventually([&] { return rig.client->lostSends() == 50; });
    const DeadLetter letter = rig.client->deadLetters.first();
    CHECK(letter.target == nobody.uri());
    CHECK(letter.message == "test.Note");
    checkError(letter.reason, Errc::EndpointNotFound);
    CHECK(!letter.reason.mayHaveRun());
    CHECK(rig.server->lostSends() == (rig.wiring.isLocal ? 50 : 0));
}

TEST_CASE("where nobody listens, asks give Unreachable and sends become dead letters") {
    Rig rig(eachRemoteWiring());
    const RpcAddress address = rig.server->address();
    rig.server = nullptr;
    eventually([&] { return rig.client->metrics().connections == 0; });
    rig.ref.send(Note{"lost"});
    CHECK(!checkFails(rig.ref.ask(Ack{}), Errc::Unreachable, {address.hostPort()}).mayHaveRun());
    checkError(rig.client->deadLetters.first().reason, Errc::Unreachable);
    CHECK(rig.client->lostSends() == 1);
}

TEST_CASE("a handler that has overdrawn is paused until there is room") {
    const Rig rig(eachWiring(), {.server = {.mailboxCapacity = 8}});
    const ActorRef sender = rig.client->spawn();
    const Hold hold(rig.actor);
    within(sender, [&](Actor&) {
        for (int index = 0; index < 100; ++index) {
            rig.ref.send(Note{"note"});
        }
    });
    checkFails(sender.ask(Echo{}, 20ms), Errc::Timeout);
    catchUp(rig.client->spawn());
    hold.release();
    catchUp(sender);
    rig.script.diary.await(100);
}

TEST_CASE("what a handler has just sent leaves while it blocks, even with one thread") {
    const Rig rig(eachWiring(), {.server = {.threads = 1}});
    within(rig.client->spawn(), [&](Actor&) {
        rig.ref.send(Note{"just sent"});
        rig.script.diary.await(1);
    });
}

TEST_CASE("sends that are unconfirmed when the connection breaks are counted as dead letters") {
    const Rig rig(eachRemoteWiring(), {.server = {.shutdownTimeout = 0s}});
    const Hold hold(rig.actor);
    for (int index = 0; index < 5; ++index) {
        rig.ref.send(Note{"in doubt"});
    }
    rig.awaitAccepted(6);
    rig.server->shutdown();
    const DeadLetter letter = rig.client->deadLetters.first();
    CHECK(letter.count == 5);
    checkError(letter.reason, Errc::ConnectionLost);
    CHECK(letter.reason.mayHaveRun());
}

} // namespace support::wired::delivery
