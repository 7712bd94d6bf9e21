// error: If it has an operator co_await outside its own namespace, call that by name
#include <chrono>
#include <coroutine>

#include <missive/endpoint.hpp>

std::suspend_always operator co_await(std::chrono::seconds length);

missive::Task<> misuse() {
    co_await std::chrono::seconds(1);
}
