#include "support/values.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "reference/numbers.hpp"
#include "reference/rows.hpp"

namespace mortar::test {
namespace {

using reference::Random;
using reference::Row;

/// Later rows are copies, which is far quicker. A prime, so that an index that wraps still shows.
constexpr int64_t kDistinctRows = 1031;

/// An end of one of the type's classes of values, with either sign.
uint64_t special_bits(DType dtype, Random& random) {
  const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
  const uint64_t infinity = reference::encode(dtype, std::numeric_limits<double>::infinity());
  const uint64_t normal = sign - infinity;  // The smallest normal value.
  const uint64_t quiet = infinity + normal / 2;
  const auto magnitude = random.pick<uint64_t>({0, 0, 1, normal - 1, normal, infinity - 1, infinity,
                                                infinity + 1, quiet - 1, quiet, sign - 1});
  return magnitude + (random.one_in(2) ? sign : 0);
}

/// Most rows stay finite, since one NaN hides everything else in a row that is normalised.
void make_special(const Row& row, Random& random) {
  const int64_t kind = random.below(8);
  const int limit = row.dtype == DType::f16 ? 24 : 140;
  const auto exponent = static_cast<int>(random.between(-limit, limit * 3 / 5));
  const int64_t chosen = random.below(row.width);
  for (int64_t i = 0; i < row.width; ++i) {
    if (kind <= 1) row.set(i, std::ldexp(row[i], exponent));
    if (kind == 2) row.set(i, row[i] * 0);
    if (kind == 3 && i > 0) row.set(i, row[0]);
    if ((kind == 4 && i == chosen) || (kind == 5 && random.one_in(8))) {
      row.set_bits(i, special_bits(row.dtype, random));
    }
  }
}

}  // namespace

void fill_randomly(const MutableView& view, Random& random, Data data, double centre,
                   double spread) {
  const bool as_bits = size_of(view.dtype) == 1 || view.dtype == DType::i32;
  for (int64_t r = 0; r < reference::row_count(view); ++r) {
    const Row row = reference::row_of(view, r);
    if (r >= kDistinctRows && view.stride(-1) == 1) {
      std::memcpy(row.data, reference::row_of(view, r % kDistinctRows).data,
                  row.width * size_of(row.dtype));
      continue;
    }
    for (int64_t i = 0; i < row.width; ++i) {
      row.set_bits(i, as_bits ? random.bits()
                              : reference::encode(row.dtype, centre + spread * random.gaussian()));
    }
    if (data == Data::special && !as_bits && row.width > 0) make_special(row, random);
  }
}

void fill(const MutableView& view, double value) { fill(view, std::vector{value}); }

void fill(const MutableView& view, const std::vector<double>& values) {
  reference::generate(view, [&](int64_t i) { return values[i % std::ssize(values)]; });
}

std::vector<uint64_t> bits_of(const View& view) {
  std::vector<uint64_t> bits(reference::element_count(view));
  for (int64_t i = 0; i < std::ssize(bits); ++i) bits[i] = reference::element_of(view, i).bits(0);
  return bits;
}

std::vector<double> values_of(const View& view) {
  std::vector<double> values;
  for (const uint64_t bits : bits_of(view)) values.push_back(reference::decode(view.dtype, bits));
  return values;
}

void fill_with_all_patterns(const MutableView& view) {
  for (int64_t i = 0; i < reference::element_count(view); ++i) {
    reference::element_of(view, i).set_bits(0, i % 65536);
  }
}

}  // namespace mortar::test
