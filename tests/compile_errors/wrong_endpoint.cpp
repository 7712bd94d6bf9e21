#include <cstdint>
#include <string>
#include <utility>

#include <missive/endpoint.hpp>

template <int Number>
struct Filler {};
struct Count {
    static constexpr auto wireName = "Count";
    using Reply = std::int32_t;
};
struct Reset {
#if CASE == 1
    // error: two messages of this protocol have the same wireName
    // near: Reset
    static constexpr auto wireName = "Count";
#endif
};

template <int... Numbers>
missive::Protocol<Count, Filler<Numbers>..., Reset> padded(std::integer_sequence<int, Numbers...>);
using ThirtyMessages = decltype(padded(std::make_integer_sequence<int, 28>()));

struct Counter : missive::RpcEndpoint<ThirtyMessages> {
    template <int Number>
    void receive(Filler<Number>);

#if CASE == 2
    // error: the endpoint has no handler for this message; add a public receive(Message)
    // near: Reset
#else
    void receive(Reset);
#endif

#if CASE == 3
    // error: receive() must return this message's Reply type
    // near: Count
    std::int64_t receive(Count);
#else
    std::int32_t receive(Count);
#endif

#if CASE == 4
    // error: declare the hook as a public `void onDisconnected(const Peer&)`
    void onDisconnected(const missive::RpcAddress&);
#elif CASE == 5
    // error: declare the hook as a public `void onStart()`
private:
    void onStart();
#endif
};

void misuse(const missive::EnvHandle& env) {
    env.spawn<Counter>();
}
