// postTo: posts a step to an I/O executor.
#pragma once

#include <asio/execution.hpp>
#include <asio/require.hpp>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

// It takes an Action because Asio's machinery is compiled once for each type of handler.
[[gnu::noinline]] inline void postTo(const IoExecutor& executor, const Action& action) {
    retrying([&] { asio::require(executor, asio::execution::blocking.never).execute(action); });
}

} // namespace missive::detail
