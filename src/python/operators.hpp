#pragma once

#include <span>

#include "call.hpp"

namespace mortar::python {

using Binding = flat::Binding<Call>;

std::span<const Binding> operators();

}  // namespace mortar::python
