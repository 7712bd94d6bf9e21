// Every ask ends exactly once: with its reply, or with an error as soon as the cause is known.
#include "support/rig.hpp"

namespace support::wired::asks {

TEST_CASE("an ask gets its reply, by askSync, get and then") {
    const Rig rig(eachWiring());
    CHECK(rig.ref.askSync(Echo{"sync"}) == "sync");
    CHECK(rig.ref.ask(Echo{"get"}).get() == "get");
    CHECK(rig.ref.ask<Echo>("fields").get() == "fields");
    CHECK(rig.ref.askSync(Echo{""}, Duration::max()).empty());
    const Diary replies;
    rig.ref.ask(Echo{"then"}).then([=](Result<std::string> reply) { replies.add(*reply); });
    CHECK(replies.first() == "then");
}

TEST_CASE("a void reply acknowledges that the handler has run") {
    const Rig rig(eachWiring());
    rig.ref.askSync(Ack{"done"});
    CHECK(rig.script.diary.text() == "done");
}

TEST_CASE("an ask whose future is dropped is still handled") {
    const Rig rig(eachWiring());
    rig.ref.ask(Ack{"unwatched"});
    CHECK(rig.script.diary.first() == "unwatched");
}

TEST_CASE("a context knows its sender, and answers later, from any thread and in any order") {
    const Rig rig(eachWiring());
    const Future<std::string> first = rig.ref.ask(Query{});
    const Future<std::string> second = rig.ref.ask(Query{});
    const auto contexts = rig.script.unanswered.await(2);
    CHECK(contexts[0]->sender() == rig.client->peer());
    CHECK(contexts[0]->sender().address.has_value() == rig.wiring.isLocal);
    contexts[1]->reply("second");
    CHECK(second.get() == "second");
    CHECK(!first.isReady());
    contexts[0]->reply("first");
    CHECK(first.get() == "first");
}

TEST_CASE("a context answers after its endpoint has stopped, and only once") {
    const Signal stopped;
    const Rig rig(eachWiring(), {.script = {.onStop = [=](Actor&) { stopped.raise(); }}});
    const Future<std::string> reply = rig.ref.ask(Query{});
    const auto context = rig.script.unanswered.first();
    rig.server->stop(rig.actor);
    stopped.await();
    context->reply("first");
    CHECK_THROWS_AS(context->reply("second"), std::logic_error);
    CHECK_THROWS_AS(context->sendFailure("third"), std::logic_error);
    CHECK(reply.get() == "first");
}

TEST_CASE("a handler that throws fails its ask with the text, reaches onError and carries on") {
    const auto fail = [](const std::string& text, Context) { throw std::runtime_error(text); };
    const Rig rig(eachWiring(), {.script = {.onQuery = fail}});
    const RpcError error = checkFails(rig.ref.ask(Query{"disk full"}), Errc::HandlerFailed,
                                      {"disk full", "test.Query", rig.ref.uri()});
    CHECK(error.mayHaveRun());
    catchUp(rig.ref);
    CHECK(rig.script.diary.text() == "error: disk full");
}

TEST_CASE("a handler that throws after it has replied keeps its reply") {
    const auto replyAndFail = [](const std::string& text, Context context) {
        context.reply(text);
        throw std::runtime_error("afterwards");
    };
    const Rig rig(eachWiring(), {.script = {.onQuery = replyAndFail}});
    CHECK(rig.ref.askSync(Query{"kept"}) == "kept");
    CHECK(rig.script.diary.first() == "error: afterwards");
    catchUp(rig.ref);
}

TEST_CASE("sendFailure fails the ask, but does not reach onError") {
    const Rig rig(eachWiring());
    const Future<std::string> byText = rig.ref.ask(Query{});
    const Future<std::string> byException = rig.ref.ask(Query{});
    const auto contexts = rig.script.unanswered.await(2);
    contexts[0]->sendFailure("no quota");
    contexts[1]->sendFailure(std::make_exception_ptr(std::out_of_range("no such row")));
    checkFails(byText, Errc::HandlerFailed, {"no quota"});
    checkFails(byException, Errc::HandlerFailed, {"no such row"});
    CHECK(rig.script.diary.size() == 0);
}

TEST_CASE("a context dropped by its handler gives NoReply") {
    const Rig rig(eachWiring(), {.script = {.onQuery = [](const std::string&, Context) {}}});
    CHECK(checkFails(rig.ref.ask(Query{}), Errc::NoReply, {"test.Query"}).mayHaveRun());
}

TEST_CASE("a context dropped later gives NoReply") {
    const Rig rig(eachWiring());
    const Future<std::string> reply = rig.ref.ask(Query{});
    catchUp(rig.ref);
    *rig.script.unanswered.first() = Context();
    checkFails(reply, Errc::NoReply);
}

TEST_CASE("an ask of an unknown name fails with EndpointNotFound, and has not run") {
    const Rig rig(eachWiring());
    const ServiceRef nobody = rig.client->lazyRef(rig.server->address(), "nobody");
    CHECK(!checkFails(nobody.ask(Ack{}), Errc::EndpointNotFound, {nobody.uri()}).mayHaveRun());
    checkFails(rig.client->lookUp(rig.server->address(), "nobody"), Errc::EndpointNotFound,
               {nobody.uri()});
    catchUp(rig.ref);
}

TEST_CASE("a timeout never fires early, names its setting, and its late reply harms nothing") {
    const Rig rig(eachWiring(), {.server = {.askTimeout = 20ms}});
    const auto start = std::chrono::steady_clock::now();
    checkFails(rig.ref.ask(Query{}), Errc::Timeout, {"askTimeout", rig.ref.uri(), "test.Query"});
    CHECK(std::chrono::steady_clock::now() - start >= 20ms);

    const Future<std::string> patient = rig.ref.ask(Query{}, 1h);
    rig.ref.askSync(Ack{}, 1h);
    for (const auto& context : rig.script.unanswered.entries()) {
        context->reply(context == rig.script.unanswered.entries().back() ? "in time" : "late");
    }
    CHECK(patient.get() == "in time");
    CHECK(rig.client->metrics().asksPending == 0);
}

TEST_CASE("a timeout ends an ask that nobody waits for, also behind a longer one") {
    const Rig rig(eachWiring());
    const Future<std::string> patient = rig.ref.ask(Query{}, 1h);
    const Diary outcomes;
    for (const Duration timeout : {Duration(5ms), Duration(0), Duration(-1s)}) {
        rig.ref.ask(Query{}, timeout).then([=](const Result<std::string>& reply) {
            outcomes.add(outcomeOf(reply));
        });
    }
    CHECK(outcomes.text(3) == "Timeout, Timeout, Timeout");
    CHECK(!patient.isReady());
}

TEST_CASE("abort ends an ask at once, and its late reply is discarded") {
    const Rig rig(eachWiring());
    const Future<std::string> aborted = rig.ref.ask(Query{});
    const auto context = rig.script.unanswered.first();
    aborted.abort();
    CHECK(aborted.isReady());
    context->reply("late");
    CHECK(rig.ref.askSync(Echo{"next"}) == "next");
    CHECK(checkFails(aborted, Errc::Aborted).mayHaveRun());
}

TEST_CASE("abort after the reply changes nothing") {
    const Rig rig(eachWiring());
    const Future<std::string> reply = rig.ref.ask(Echo{"kept"});
    eventually([&] { return reply.isReady(); });
    reply.abort();
    CHECK(reply.get() == "kept");
}

TEST_CASE("a timeout covers connecting, and an ask that ends unsent is discarded") {
    const Wiring wiring = eachRemoteWiring();
    const Script script;
    const auto server = wiring.makeEnv({.port = 0, .deferAccept = true});
    server->setUp("service", script);
    const auto client = wiring.makeEnv();
    const ServiceRef ref = client->lazyRef(server->address(), "service");
    const Future<void> aborted = ref.ask(Ack{"aborted"});
    aborted.abort();
    CHECK(!checkFails(aborted, Errc::Aborted).mayHaveRun());
    CHECK(!checkFails(ref.ask(Ack{"expired"}, 5ms), Errc::Timeout).mayHaveRun());
    server->startAccepting();
    ref.askSync(Ack{"sent"});
    CHECK(script.diary.text() == "sent");
}

TEST_CASE("each of many asks from several threads gets its own reply") {
    const Rig rig(eachWiring());
    onThreads(4, [&](int thread) {
        const auto textOf = [&](std::size_t index) {
            return std::to_string(static_cast<std::size_t>(thread) * 1000 + index);
        };
        std::vector<Future<std::string>> replies(100);
        for (std::size_t index = 0; index < replies.size(); ++index) {
            replies[index] = rig.ref.ask(Echo{textOf(index)});
        }
        for (std::size_t index = 0; index < replies.size(); ++index) {
            CHECK(replies[index].get() == textOf(index));
        }
    });
}

TEST_CASE("a handler may block on an ask, even with one thread on each side") {
    const Rig rig(eachWiring(), {.server = {.threads = 1}});
    within(rig.client->spawn(), [&](Actor&) {
        for (int round = 0; round < 50; ++round) {
            CHECK(rig.ref.askSync(Echo{"through"}) == "through");
        }
    });
}

TEST_CASE("the answer of a context whose handler has thrown reaches no other ask") {
    const Journal<std::shared_ptr<Context>> kept;
    const auto keep = [=](const std::string& text, Context context) {
        kept.add(std::make_shared<Context>(std::move(context)));
        if (text == "throw") {
            throw std::runtime_error(text);
        }
    };
    const Rig rig(eachWiring(), {.script = {.onQuery = keep}});
    checkFails(rig.ref.ask(Query{"throw"}), Errc::HandlerFailed);
    const Future<std::string> next = rig.ref.ask(Query{});
    const auto contexts = kept.await(2);
    contexts[0]->reply("stale");
    contexts[1]->reply("fresh");
    CHECK(next.get() == "fresh");
}

TEST_CASE("a ref that was received takes the timeout of the env that asks") {
    const Rig rig(eachRemoteWiring(), {.server = {.askTimeout = 5ms}, .client = RpcEnvConfig()});
    rig.ref.askSync(Swap{rig.client->spawn()});
    const ServiceRef received = rig.actor.askSync(Swap{}, 1h);
    checkFails(received.ask(Query{}), Errc::Timeout, {"5 ms", "askTimeout"});
}

TEST_CASE("a timeout may be any duration, however long") {
    const Rig rig(eachWiring());
    const Future<std::string> patient = rig.ref.ask(Query{}, std::chrono::hours::max());
    CHECK(rig.ref.askSync(Echo{"soon"}, std::chrono::duration<double>(60.5)) == "soon");
    checkFails(rig.ref.ask(Query{}, std::chrono::duration<double>(0.001)), Errc::Timeout, {"1 ms"});
    rig.script.unanswered.first()->reply("late");
    CHECK(patient.get() == "late");
}

TEST_CASE("an error gives its bare cause too") {
    const Rig rig(eachWiring());
    const Future<std::string> reply = rig.ref.ask(Query{});
    rig.script.unanswered.first()->sendFailure("it failed: disk full");
    CHECK(std::string(checkFails(reply, Errc::HandlerFailed).cause()) == "it failed: disk full");
}

TEST_CASE("the end of a long stream arrives with nothing to push it along") {
    constexpr std::size_t count = 5000;
    const Rig rig(eachWiring());
    for (std::size_t number = 1; number <= count; ++number) {
        rig.ref.send(Note{std::to_string(number)});
    }
    CHECK(rig.script.diary.await(count).back() == std::to_string(count));
}

} // namespace support::wired::asks
