#include "account.hpp"

#include <cereal/cereal.hpp>

CEREAL_CLASS_VERSION(serializer_test::Account, 2)
