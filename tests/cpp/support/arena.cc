#include "support/arena.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <stdexcept>
#include <string_view>

#include "support/backend.hpp"

namespace mortar::test {
namespace {

constexpr int64_t kFarStride = 2'147'496'960;

int64_t page_size() { return sysconf(_SC_PAGESIZE); }
int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

/// Positive strides, and the elements from the first to just past the last.
struct Strides {
  Shape steps;
  int64_t span = 1;
};

Strides strides_for(const Shape& shape, Placement placement, int outer_axes) {
  Strides strides{Shape(shape.size())};
  int64_t step = 1;
  for (auto place = static_cast<int>(shape.size()) - 1; place >= 0; --place) {
    const bool outer = place < outer_axes;
    const int axis = outer && placement == Placement::transposed ? outer_axes - 1 - place : place;
    if (outer && placement == Placement::padded) step = round_up(step + 1, 16);
    if (outer && placement == Placement::misaligned) step += 1;
    const int64_t size = std::max<int64_t>(shape[axis], 1);
    strides.steps[axis] = step;
    strides.span += (size - 1) * step;
    step *= size;
  }
  return strides;
}

}  // namespace

MutableView Arena::allocate(DType dtype, const Shape& shape, Placement placement, int dense_axes) {
  if (placement == Placement::mixed) placement = static_cast<Placement>(random_.below(5));
  const int outer_axes = static_cast<int>(shape.size()) - dense_axes;
  const int64_t size = size_of(dtype);
  const int64_t page = page_size();
  auto [steps, span] = strides_for(shape, placement, outer_axes);

  // Far apart, each index of the first axis gets pages of its own.
  const int64_t parts = placement == Placement::far && outer_axes > 0 ? shape[0] : 1;
  if (parts > 1) {
    span -= (parts - 1) * steps[0];
    steps[0] = kFarStride;
  }
  const int64_t lead = placement == Placement::misaligned ? size : 0;
  const int64_t used = round_up(lead + span * size, page);
  const bool at_end = lead == 0 && parts <= 1 && random_.one_in(2);
  const int64_t start = page + (at_end ? used - span * size : lead);
  const int64_t reach = round_up(std::max<int64_t>(parts - 1, 0) * kFarStride * size, page);
  std::byte* base = buffers_.emplace_back(reserve_pages(reach + used + 3 * page, device_)).get();
  for (int64_t part = 0; part < std::max<int64_t>(parts, 1); ++part) {
    const int64_t first = start + part * kFarStride * size;
    const int64_t first_page = first / page * page;
    open(base + first_page, round_up(first + span * size, page) - first_page);
  }

  std::byte* data = base + start;
  for (int axis = 0; axis < outer_axes && placement == Placement::reversed; ++axis) {
    data += std::max<int64_t>(shape[axis] - 1, 0) * steps[axis] * size;
    steps[axis] = -steps[axis];
  }
  return MutableView(data, Layout(dtype, shape, steps)).on(device_);
}

void Arena::open(std::byte* first, size_t bytes) {
  open_pages(first, bytes, device_);
  // A NaN in every floating-point type of 16 bits or more. It differs between buffers, so that a
  // copy of one's gaps into another's shows.
  const auto poison = static_cast<uint16_t>(0x7F81 + buffers_.size() % 63);
  std::fill_n(reinterpret_cast<uint16_t*>(first), bytes / 2, poison);
  opened_[first] = {bytes, buffers_.size() - 1, {}};
}

void Arena::remember() {
  for (auto& [first, pages] : opened_) pages.remembered.assign(first, first + pages.bytes);
}

void Arena::restore() {
  for (const auto& [first, pages] : opened_) {
    std::copy(pages.remembered.begin(), pages.remembered.end(), const_cast<std::byte*>(first));
  }
}

uint64_t Arena::digest() const {
  uint64_t state = 0;
  for (const auto& [first, pages] : opened_) {
    const std::string_view bytes(reinterpret_cast<const char*>(first), pages.bytes);
    state = reference::mix(state, std::hash<std::string_view>()(bytes));
  }
  return state;
}

std::string Arena::stray_write(const reference::Expected& allowed) const {
  auto wanted = opened_;
  const auto allow = [&](const std::byte* address, int64_t bytes) {
    const auto after = wanted.upper_bound(address);
    if (after == wanted.begin()) throw std::logic_error("an output lies outside the arena");
    auto& [first, pages] = *std::prev(after);
    std::copy_n(address, bytes, &pages.remembered.at(address - first));
  };
  for (const auto& element : allowed.elements()) allow(element.address, size_of(element.dtype));
  if (allowed.scratch().width > 0) allow(allowed.scratch().data, allowed.scratch().width);
  for (const auto& [first, pages] : wanted) {
    const std::vector<std::byte>& bytes = pages.remembered;
    if (bytes.empty() || std::memcmp(bytes.data(), first, bytes.size()) == 0) continue;
    const auto byte = std::mismatch(bytes.begin(), bytes.end(), first).second - first;
    return "stray write to buffer " + std::to_string(pages.buffer) + ", " + std::to_string(byte) +
           " bytes into its pages";
  }
  return {};
}

}  // namespace mortar::test
