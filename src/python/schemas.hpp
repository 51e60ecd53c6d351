#pragma once

#include "object.hpp"

namespace mortar::python {

/// A dict of each operator's schema for torch.library, by its name.
Object schemas();

}  // namespace mortar::python
