#include "support/customs.hpp"

#include <vector>

namespace mortar::test {

Customs& customs_of(Op op) {
  static std::vector<Customs> all(all_operators().size());
  return all.at(static_cast<size_t>(op));
}

bool set_customs(std::initializer_list<Op> operators, const Customs& customs) {
  for (const Op op : operators) customs_of(op) = customs;
  return true;
}

}  // namespace mortar::test
