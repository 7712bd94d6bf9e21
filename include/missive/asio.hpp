// For applications built on Asio: runOn(executor), asyncAsk() and asyncWait().
#pragma once

#include <missive/api/async_ask.hpp>
#include <missive/api/run_on.hpp>
#include <missive/missive.hpp>
