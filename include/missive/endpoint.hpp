// All that it takes to define endpoints and to send to them. Includes neither Asio nor cereal.
#pragma once

#include <missive/api/call_context.hpp>
#include <missive/api/future.hpp>
#include <missive/api/may_be_missing.hpp>
#include <missive/api/promise.hpp>
#include <missive/api/ref.hpp>
#include <missive/api/rpc_endpoint.hpp>
#include <missive/api/task.hpp>
#include <missive/api/timer.hpp>
#include <missive/detail/typed/launch.hpp>
