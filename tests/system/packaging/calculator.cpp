// A client and server as a user would write them, built in each way of getting missive.
//
//   calculator serve       prints its URL, then serves until it is told to quit
//   calculator call URL    asks for a sum, prints it, and tells the server to quit
#include <missive/missive.hpp>

#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>

#include <cstdint>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

namespace {

struct Total {
    std::string label;
    std::int64_t value = 0;
    void serialize(auto& ar) { ar(label, value); }
};

struct Sum {
    static constexpr auto wireName = "calculator.Sum";
    using Reply = Total;
    std::vector<std::int64_t> terms;
    void serialize(auto& ar) { ar(terms); }
};

struct Quit {
    static constexpr auto wireName = "calculator.Quit";
    void serialize(auto& /*ar*/) {}
};

using CalculatorApi = missive::Protocol<Sum, Quit>;

struct Calculator : missive::RpcEndpoint<CalculatorApi> {
    Total receive(const Sum& sum) {
        return {"sum of " + std::to_string(sum.terms.size()) + " terms",
                std::reduce(sum.terms.begin(), sum.terms.end())};
    }
    void receive(Quit /*quit*/) { env().shutdown(); }
};

void serve() {
    missive::RpcEnv env({.name = "server", .port = 0});
    std::cout << env.setupEndpoint<Calculator>("calculator").uri() << '\n' << std::flush;
    env.awaitTermination();
}

void call(const std::string& url) {
    missive::RpcEnv env;
    const auto calculator = env.setupEndpointRefByURI<CalculatorApi>(url);
    std::vector<std::int64_t> terms(1000);
    std::iota(terms.begin(), terms.end(), 1);
    const Total total = calculator.askSync(Sum{terms});
    std::cout << total.label << ": " << total.value << '\n';
    calculator.send(Quit{});
}

} // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() == 1 && arguments[0] == "serve") {
        serve();
    } else if (arguments.size() == 2 && arguments[0] == "call") {
        call(arguments[1]);
    } else {
        std::cerr << "usage: calculator serve | calculator call URL\n";
        return 2;
    }
}
