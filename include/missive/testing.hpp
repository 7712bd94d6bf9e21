// The simulator: several envs in one test, with a virtual clock, a faulty network and a seed.
#pragma once

#include <missive/endpoint.hpp>
#include <missive/testing/sim_node.hpp>
#include <missive/testing/simulator.hpp>
