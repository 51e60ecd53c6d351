#include "operators.hpp"

#include "flat/operators.hpp"

namespace mortar::python {

std::span<const Binding> operators() { return flat::kBindings<Call>; }

}  // namespace mortar::python
