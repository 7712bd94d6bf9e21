// The yardstick for compile times: a file that only includes Asio.
#include <asio.hpp>
