// error: this message has no wireName, so its protocol cannot be used remotely
// near: Homebody
#include <missive/missive.hpp>

struct Homebody {};
using LocalApi = missive::Protocol<Homebody>;

struct Introduce {
    static constexpr auto wireName = "Introduce";
    missive::RpcEndpointRef<LocalApi> ref;
    void serialize(auto& ar) { ar(ref); }
};

void misuse(const missive::RpcEnv& env) {
#if CASE == 1
    env.setupEndpointRefByURI<LocalApi>("missive://name@localhost:1");
#elif CASE == 2
    env.setupEndpointRefByURI<missive::Protocol<Introduce>>("missive://name@localhost:1");
#endif
}
