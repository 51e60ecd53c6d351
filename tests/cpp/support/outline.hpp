// Which tensors a recipe's call has, and their types and shapes, before any memory is set aside.
#pragma once

#include <string_view>
#include <vector>

#include "support/recipe.hpp"

namespace mortar::test {

struct Outline {
  const Parameter* parameter;
  DType dtype;
  Shape shape;
  int token_axis = -1;
  int leading_axes = 0;  ///< Those that it shares with the tensors that it may be packed with.
  int dense_axes = 1;    ///< As for Arena::allocate.
};

/// In the order of the flat call.
std::vector<Outline> outlines(const Recipe& recipe);

/// The tokens of each sequence, for the operators that take sequences. The second is empty.
Shape sequence_lengths(const Recipe& recipe);
/// The blocks of a paged cache.
int64_t block_count(const Recipe& recipe);

int64_t product(const Shape& shape);

}  // namespace mortar::test
