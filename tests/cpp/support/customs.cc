#include "support/customs.hpp"

#include <iterator>
#include <vector>

namespace mortar::test {

Customs& customs_of(Op op) {
  static std::vector<Customs> all(std::size(kOperatorNames));
  return all.at(static_cast<size_t>(op));
}

bool set_customs(std::initializer_list<Op> operators, const Customs& customs) {
  for (const Op op : operators) customs_of(op) = customs;
  return true;
}

}  // namespace mortar::test
