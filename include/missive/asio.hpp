// For applications built on Asio: runOn(executor), asyncAsk() and asyncWait().
#pragma once

#include <missive/env/async_ask.hpp>
#include <missive/env/run_on.hpp>
#include <missive/missive.hpp>
