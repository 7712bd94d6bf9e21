// JsonSerializer, which makes payloads readable for debugging.
#pragma once

#include <missive/missive.hpp>
#include <missive/serializer/json_serializer.hpp>
