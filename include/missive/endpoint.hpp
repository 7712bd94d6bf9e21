// All that it takes to define endpoints and to send to them. Includes neither Asio nor cereal.
#pragma once

#include <missive/core/may_be_missing.hpp>
#include <missive/endpoint/call_context.hpp>
#include <missive/endpoint/future.hpp>
#include <missive/endpoint/launch.hpp>
#include <missive/endpoint/ref.hpp>
#include <missive/endpoint/rpc_endpoint.hpp>
#include <missive/endpoint/task.hpp>
#include <missive/endpoint/timer.hpp>
