#include <missive/src.hpp>
