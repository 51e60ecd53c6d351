#include "reference/expected.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>
#include <stdexcept>

#include "reference/numbers.hpp"
#include "reference/random.hpp"

namespace mortar::reference {
namespace {

std::string describe(const Expected::Element& element, int64_t index) {
  std::ostringstream text;
  text.precision(9);
  text << "output " << index << " (" << name_of(element.dtype) << ") is " << element.actual()
       << "; expected " << element.value.low;
  if (!element.value.is_single()) text << " to " << element.value.high;
  return text.str();
}

}  // namespace

double Expected::Element::actual() const {
  const uint64_t bits = load_bits(address, dtype);
  if (dtype == DType::e2m1x2) return decode(dtype, high_half ? bits >> 4 : bits & 15);
  return decode(dtype, bits);
}

void Expected::expect(const Row& row, std::span<const Real> values) {
  const int64_t per_element = row.dtype == DType::e2m1x2 ? 2 : 1;
  if (std::ssize(values) != row.width * per_element) throw std::logic_error("widths differ");
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    elements_.push_back({row.address(i / per_element), round_to(row.dtype, values[i]), row.dtype,
                         i % per_element == 1});
  }
}

void Expected::expect(const Row& row, const Real& value) {
  for (int64_t i = 0; i < row.width; ++i) expect(row.part(i, 1), std::span(&value, 1));
}

void Expected::expect_one_of(const Row& row, const Reals& outcomes) {
  for (const Real& other : std::span(outcomes).subspan(1)) {
    alternatives_.emplace(std::ssize(elements_), round_to(row.dtype, other));
  }
  expect(row, outcomes[0]);
}

void Expected::allow_scratch(const View& workspace) { scratch_ = row_of(workspace); }

int64_t Expected::bytes() const {
  int64_t total = 0;
  for (const Element& element : elements_) total += element.high_half ? 0 : size_of(element.dtype);
  return total;
}

Verdict Expected::compare() const {
  Verdict verdict;
  for (const Element& element : elements_) {
    const double actual = element.actual();
    const auto is_alternative = [&] {
      const auto [first, end] = alternatives_.equal_range(verdict.elements);
      return std::any_of(first, end, [&](const auto& each) { return each.second.allows(actual); });
    };
    if (!element.value.allows(actual) && !is_alternative() && verdict.wrong++ == 0) {
      verdict.first_wrong = describe(element, verdict.elements);
    }
    verdict.near_ties += static_cast<int>(alternatives_.contains(verdict.elements));
    ++verdict.elements;
    const double ideal = element.value.ideal;
    if (size_of(element.dtype) != 2 || !std::isfinite(ideal)) continue;
    ++verdict.halves;
    verdict.equal += static_cast<int>(actual == ideal);
    verdict.pinned += static_cast<int>(element.value.is_single());
    verdict.worst_units =
        std::max(verdict.worst_units, std::abs(actual - ideal) / unit_at(element.dtype, ideal));
  }
  return verdict;
}

uint64_t Expected::hash() const {
  uint64_t state = 0;
  for (const Element& element : elements_) {
    const double actual = element.actual();
    state = mix(state, std::isnan(actual) ? ~uint64_t{0} : std::bit_cast<uint64_t>(actual));
  }
  return state;
}

}  // namespace mortar::reference
