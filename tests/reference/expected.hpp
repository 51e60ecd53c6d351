// What a call must write, and how memory compares with that afterwards.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>

#include "reference/real.hpp"
#include "reference/rows.hpp"

namespace mortar::reference {

struct Verdict {
  int64_t elements = 0;
  int64_t wrong = 0;  ///< Outside the range that f32 arithmetic may give.
  std::string first_wrong;
  int64_t near_ties = 0;  ///< With several outcomes.

  // The rest concerns 16-bit elements.
  int64_t halves = 0;
  int64_t equal = 0;       ///< Equal to the formula in f64.
  int64_t pinned = 0;      ///< With a range of one value, so that any other would be wrong.
  double worst_units = 0;  ///< The greatest distance from f64, in units in the last place.
};

/// Pass one to an operator in place of its Context, and the reference notes here each element that
/// the call must write. Then make the real call, and compare().
class Expected {
 public:
  struct Element {
    const std::byte* address;
    Real value;
    DType dtype;
    bool high_half;  ///< Which of an e2m1x2 byte's two codes.

    [[nodiscard]] double actual() const;
  };

  /// `row` must hold `values`, rounded to its type; for e2m1x2, two of them in each byte.
  void expect(const Row& row, std::span<const Real> values);
  /// Every element of `row` must hold `value`.
  void expect(const Row& row, const Real& value);
  /// The one element of `row` must hold one of `outcomes`. The first is the formula's.
  void expect_one_of(const Row& row, const Reals& outcomes);
  /// The call may leave anything in a workspace, which may be absent.
  void allow_scratch(const View& workspace);

  [[nodiscard]] const std::deque<Element>& elements() const { return elements_; }
  [[nodiscard]] const Row& scratch() const { return scratch_; }
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] Verdict compare() const;

  /// A hash of what the elements hold now. It ignores where they lie, and the payloads of NaNs.
  [[nodiscard]] uint64_t hash() const;

 private:
  std::deque<Element> elements_;
  std::multimap<int64_t, Real> alternatives_;  // By the element's number.
  Row scratch_;
};

}  // namespace mortar::reference
