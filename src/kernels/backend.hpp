// Kernels are compiled once for each back end, in its namespace and against its vocabulary. The
// build names both, with MORTAR_BACKEND and MORTAR_BACKEND_HEADER. core/concepts.hpp says what a
// back end provides.
#pragma once

#include MORTAR_BACKEND_HEADER
#include "kernels/core/concepts.hpp"
#include "plan/plans.hpp"
