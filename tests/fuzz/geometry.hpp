/// Where a view's bytes lie, worked out apart from the library, in integers that cannot overflow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "mortar/view.hpp"

namespace mortar::fuzz {

__extension__ using Wide = __int128;

inline int64_t element_size(const View& view) { return size_of(view.dtype); }

inline bool is_absent(const View& view) {
  return view.rank == -1 || (view.rank == 0 && view.data == nullptr);
}

inline bool has_sound_rank(const View& view) { return view.rank >= 0 && view.rank <= kMaxRank; }

/// The count of elements, which stops growing once it is past the limit.
inline Wide element_count(const View& view) {
  Wide count = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    count = std::min<Wide>(count * view.shape[axis], kMaxElements + 1);
  }
  return count;
}

/// Offsets from `data` of the first byte, and of the one after the last.
struct Extent {
  Wide begin;
  Wide end;
};

/// For a view with at least one element, and no more than the limit.
inline Extent extent_of(const View& view) {
  Extent extent{0, element_size(view)};
  for (int axis = 0; axis < view.rank; ++axis) {
    const Wide reach = Wide{view.shape[axis] - 1} * view.strides[axis] * element_size(view);
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

/// True if the description alone shows that no memory can be like this.
inline bool is_impossible(const View& view) {
  if (is_absent(view)) return false;
  if (!has_sound_rank(view) || view.dtype < DType::f32 || view.dtype > DType::i64) return true;
  if (std::any_of(view.shape.begin(), view.shape.begin() + view.rank,
                  [](int64_t size) { return size < 0; })) {
    return true;
  }
  if (element_count(view) == 0) return false;
  if (view.data == nullptr || element_count(view) > kMaxElements) return true;
  const Extent extent = extent_of(view);
  return extent.end - extent.begin - element_size(view) > kMaxSpan;
}

inline bool has_bytes(const View& view) {
  return !is_absent(view) && !is_impossible(view) && element_count(view) > 0;
}

/// The address of each element of a view that has bytes, in row-major order.
inline std::vector<uint8_t*> addresses_of(const View& view) {
  std::vector<uint8_t*> addresses{static_cast<uint8_t*>(const_cast<void*>(view.data))};
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    const size_t inner = addresses.size();
    for (int64_t index = 1; index < view.shape[axis]; ++index) {
      const int64_t offset = index * view.strides[axis] * element_size(view);
      for (size_t i = 0; i < inner; ++i) addresses.push_back(addresses[i] + offset);
    }
  }
  return addresses;
}

}  // namespace mortar::fuzz
