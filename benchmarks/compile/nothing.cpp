// Timed as it compiles: a file that includes the library and uses none of it.
#include <missive/missive.hpp>
