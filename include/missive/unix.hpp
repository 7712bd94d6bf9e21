// UnixTransport, for envs on one machine.
#pragma once

#include <missive/missive.hpp>
#include <missive/transport/unix_transport.hpp>
