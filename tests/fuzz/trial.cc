/// Building a valid call's arguments.
#include "trial.hpp"

#include <numeric>

#include "geometry.hpp"

namespace mortar::fuzz {

Trial::Trial(std::span<const uint8_t> input) : choices_(input) {
  static const std::vector<test::Op> kOperators = test::all_operators();
  test::Recipe recipe = test::small_random_recipe(element_of(kOperators), choices_);
  recipe.data = test::Data::as_found;
  call_ = test::build(recipe, [this](DType dtype, const test::Shape& shape, auto, int dense_axes) {
    return allocate(dtype, shape, dense_axes);
  });

  // These have no number yet, but may be damaged. In C a scale of 0 is none.
  call_.numbers["threads"] = 1;
  for (const test::Parameter& each : test::signature_of(op()).parameters) {
    if (each.kind == test::Kind::number_or_tensor && !each.is_per_row()) {
      call_.numbers.try_emplace(each.name, 0);
    }
    const View view = call_.find(each.name);
    if (each.allows(DType::i64) && has_bytes(view)) index_views_.push_back(view);
  }
}

/// The free axes are padded, reversed or swapped, as the input chooses.
MutableView Trial::allocate(DType dtype, const test::Shape& shape, int dense_axes) {
  MutableView view(nullptr, Layout(dtype, shape));
  const int64_t style = dense_axes > 1 ? 0 : choices_.below(256);
  const bool padded = (style & 3) == 3;
  const bool reversed = (style & 12) == 12;
  const bool swapped = (style & 48) == 48 && view.rank >= 3;
  const bool gapped = (style & 64) != 0 && dense_axes == 0;

  std::vector<int> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (swapped) std::swap(inner_first[1], inner_first[2]);
  int64_t stride = gapped ? 2 : 1;
  for (const int axis : inner_first) {
    view.strides[axis] = reversed && axis == 0 && view.rank > 1 ? -stride : stride;
    stride = stride * std::max<int64_t>(view.shape[axis], 1) + (padded ? 3 : 0);
  }

  // The buffer ends where the view does, so that the sanitizer sees a single byte too far.
  const Extent extent = element_count(view) == 0 ? Extent{0, 1} : extent_of(view);
  Buffer& buffer = buffers_.emplace_back(static_cast<size_t>(extent.end - extent.begin));
  for (uint8_t& byte : buffer) {
    noise_ = noise_ * 1664525 + 1013904223;
    byte = static_cast<uint8_t>(noise_ >> 24);
  }
  view.data = buffer.data() - static_cast<int64_t>(extent.begin);
  return view;
}

Buffer* Trial::buffer_holding(const View& view) {
  const Extent extent = extent_of(view);
  for (Buffer& buffer : buffers_) {
    const Wide offset =
        Wide{reinterpret_cast<uintptr_t>(view.data)} - reinterpret_cast<uintptr_t>(buffer.data());
    if (offset + extent.begin >= 0 && offset + extent.end <= std::ssize(buffer)) return &buffer;
  }
  return nullptr;
}

}  // namespace mortar::fuzz
