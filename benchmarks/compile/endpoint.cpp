// Timed as it compiles: a file that defines an endpoint and sends.
#include "calc.hpp"

std::int64_t use(const missive::RpcEndpointRef<CalcApi>& calc) {
    calc.send(Note{"hi"});
    return calc.askSync(Add{1, 2});
}
