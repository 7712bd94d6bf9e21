// A watch follows the sends that wait in a dial, but not for long if that may lead elsewhere.
#include <string>

#include "support/machine.hpp"

namespace simulated_watches_test {
using namespace support;
using namespace support::simulated;

// The watcher has dialled the owner. As the watched endpoint stops, it sends through another dial.
struct Watching {
    Watching() {
        watcher.onMeet = [](Actor& self, const ServiceRef& watched) {
            self.watch(watched, [&self](const RpcError& why) {
                self.write(std::string(errcName(why.code())));
            });
        };
        watcher.own.send(Meet{watcher.refTo(owner)});
        sim.advance(1s);
    }

    void stopWithSendTo(const std::string& host) {
        owner.onStop = [to = owner.refAt(host)](Actor&) { to.send(Note{"last"}); };
        owner->stop(owner.own);
    }

    Simulator sim;
    Machine owner{sim, "owner"};
    Machine watcher{sim, "watcher"};
};

TEST_CASE_FIXTURE(Watching, "a watch fires within 200 ms while an unrelated dial hangs") {
    const Machine dark(sim, "dark");
    sim.partition(owner, dark);
    stopWithSendTo("dark");
    sim.advance(200ms);
    CHECK(watcher.diary.text() == "EndpointStopped");
    CHECK(owner.deadLetters.empty()); // so the dial still hangs
}

TEST_CASE_FIXTURE(Watching, "a watch follows a send to the watcher's address, however slow") {
    sim.setLatency(owner, watcher, 1s);
    stopWithSendTo("watcher");
    sim.advance(10s);
    CHECK(watcher.diary.text() == "last, EndpointStopped");
}

TEST_CASE_FIXTURE(Watching, "a watch follows a send to another name of the watcher's host") {
    sim.alias("other", watcher);
    sim.setLatency(owner, watcher, 20ms);
    stopWithSendTo("other");
    sim.advance(149ms);
    CHECK(watcher.diary.text() == "last, EndpointStopped");
}

} // namespace simulated_watches_test
