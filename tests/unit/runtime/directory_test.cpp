// Directory and Registry: the endpoints of an env by name and by age, and what they have handled.
#include <missive/detail/runtime/directory.hpp>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>

#include "support/bare_cell.hpp"

namespace directory_test {

using namespace support::bare;

struct Cells : OneCell {
    Cells() { cell.start(); }

    // On a new thread, and so in another shard than the last.
    Ptr<BareCell> add(const std::string& name) {
        Ptr<BareCell> made;
        std::thread([&] { made = make<BareCell>(*env); }).join();
        directory.add(*made, name);
        return made;
    }

    void endAfterAMessage(const Ptr<BareCell>& ending, const std::string& name) {
        ending->start();
        ending->send("a");
        ending->stop();
        ending->advance();
        directory.remove(*ending, name);
    }

    std::string handledByEnded() {
        std::string text;
        const auto census = directory.census([&](const std::string& name, std::uint64_t handled) {
            text += name + "=" + std::to_string(handled) + " ";
        });
        return text + "of " + std::to_string(census.handledByEnded);
    }

    Directory<BareCell> directory;
};

TEST_CASE_FIXTURE(Cells, "a name is free once its cell is told to stop") {
    const auto second = make<BareCell>(*env);
    directory.add(cell, "name");
    CHECK_THROWS_AS(directory.add(*second, "name"), RpcError);
    cell.stop();
    CHECK(!directory.findOpen("name"));
    CHECK(directory.find("name") == owner);
    directory.add(*second, "name");
    directory.remove(cell, "name");
    CHECK(directory.findOpen("name") == second);
    CHECK(directory.newest() == second);
    directory.remove(*second, "name");
    CHECK(!directory.find("name"));
    CHECK(directory.all().empty());
}

TEST_CASE_FIXTURE(Cells, "cells come newest first, whichever threads have made them") {
    std::vector<Ptr<BareCell>> cells(3 * shardCount);
    std::generate(cells.rbegin(), cells.rend(), [&] { return add(""); });
    CHECK(cells[0]->shard() != cells[1]->shard());
    CHECK(std::ranges::equal(directory.all(), cells));
    directory.close();
    CHECK_THROWS_AS(add(""), RpcError);
    for (const Ptr<BareCell>& each : cells) {
        CHECK(directory.newest() == each);
        directory.remove(*each, "");
    }
    CHECK(!directory.newest());
}

TEST_CASE_FIXTURE(Cells,
                  "a name keeps the count of its earlier bearers, and the unnamed share one") {
    const std::string generated = generatedName({}, 1);
    const Ptr<BareCell> exposed = add("");
    directory.addName(*exposed, generated);
    CHECK(directory.findOpen(generated) == exposed);
    endAfterAMessage(exposed, generated);
    endAfterAMessage(add(""), "");
    endAfterAMessage(add("name"), "name");
    CHECK(handledByEnded() == "=2 of 3");
    const Ptr<BareCell> successor = add("name");
    CHECK(handledByEnded() == "=2 name=1 of 3");
    directory.remove(*successor, "name");
}

} // namespace directory_test
