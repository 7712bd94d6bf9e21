#include <string>
#include <utility>

#include <missive/endpoint.hpp>

template <int Number>
struct Filler {};
struct Note {};
struct Echo {
    using Reply = std::string;
    std::string text;
};
struct Stranger {};

template <int... Numbers>
missive::Protocol<Note, Echo, Filler<Numbers>...> padded(std::integer_sequence<int, Numbers...>);
using ThirtyMessages = decltype(padded(std::make_integer_sequence<int, 28>()));

missive::Task<> misuse(missive::RpcEndpointRef<ThirtyMessages> ref) {
#if CASE == 1
    // error: this message is not in the ref's protocol; add it to the Protocol
    // near: Stranger
    ref.send(Stranger{});
#elif CASE == 2
    // error: this message has a Reply; use ask()
    // near: Echo
    ref.send(Echo{});
#elif CASE == 3
    // error: this message has no Reply; use send()
    // near: Note
    ref.askSync(Note{});
#elif CASE == 4
    // only: gcc-12
    // error: would free this message twice; write co_await ref.ask<Message>(fields...)
    co_await ref.ask(Echo{"text"});
#endif
    co_return;
}
