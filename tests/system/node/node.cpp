// The program of the tests that need real processes. One serves them all, to save compiling.
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "depot.hpp"
#include "release.hpp"
#include "soak.hpp"
#include "versions.hpp"
#ifdef NODE_HAS_TLS
#include "hosts.hpp"
#endif

int main(int argc, char** argv) {
    const std::string role = argc > 2 ? argv[1] : "";
    const std::vector<std::string> words(argv + (role.empty() ? argc : 2), argv + argc);
    if (role == "soak") {
        node::soak(words[0] == "client" ? std::nullopt : std::optional(std::stoi(words[0])),
                   {words.begin() + 1, words.end()});
    } else if (role == "serve-depots") {
        node::serveDepots(std::stoul(words[0]));
    } else if (role == "flood-depots") {
        node::floodDepots(words[0], std::stoul(words.at(1)));
    } else if (role == "visit-desk") {
        node::visitDesk(words[0]);
    } else if (role == "serve-version") {
        node::serveVersion(words[0]);
    } else if (role == "call-version") {
        node::callVersion(words[0], words.at(1));
    } else if (role == "release") {
        node::release::play(words);
#ifdef NODE_HAS_TLS
    } else if (role == "serve-host") {
        node::serveHost(words[0], words.at(1));
    } else if (role == "call-host") {
        node::callHost(words[0], words.at(1), words.back() == "decoy");
#endif
    } else {
        std::cerr
            << "usage: node soak PORT|client OTHER_PORT...\n"
               "       node serve-depots SCALE | flood-depots PORT ENVS | visit-desk PORT\n"
               "       node serve-version 1|2 | call-version 1|2 URI\n"
               "       node release serve tcp|tls FILE | release call tcp|tls URI FILE_URI COPY\n"
               "       node serve-host SECRET HOST | call-host SECRET URI [decoy]\n";
        return 2;
    }
}
