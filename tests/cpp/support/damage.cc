#include "support/damage.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>

#include "reference/rows.hpp"

namespace mortar::test {
namespace {

bool is_empty(const View& view) { return reference::element_count(view) == 0; }

bool null_data(Invocation& call, std::string_view name) {
  if (is_empty(call[name])) return false;
  call[name].data = nullptr;
  return true;
}

bool odd_address(Invocation& call, std::string_view name) {
  if (is_empty(call[name]) || size_of(call[name].dtype) == 1) return false;
  call[name].data = static_cast<std::byte*>(call[name].data) + 1;
  return true;
}

bool unknown_type(Invocation& call, std::string_view name) {
  call[name].dtype = static_cast<DType>(99);
  return true;
}

/// The new type is no larger, so that the address stays aligned, unless every such type will do.
bool wrong_type(Invocation& call, std::string_view name) {
  DType& dtype = call[name].dtype;
  dtype = dtype == DType::i8 ? DType::e8m0 : DType::i8;
  if (signature_of(call.recipe.op).find(name)->allows(dtype)) dtype = DType::i64;
  return true;
}

bool negative_size(Invocation& call, std::string_view name) {
  call[name].shape[0] = -1;
  return true;
}

bool rank_past_limit(Invocation& call, std::string_view name) {
  call[name].rank = kMaxRank + 1;
  return true;
}

bool elements_past_limit(Invocation& call, std::string_view name) {
  if (is_empty(call[name])) return false;
  call[name].shape[0] = kMaxElements + 1;
  return true;
}

bool overflowing_stride(Invocation& call, std::string_view name) {
  if (is_empty(call[name]) || call[name].size(0) < 2) return false;
  call[name].strides[0] = std::numeric_limits<int64_t>::min();
  return true;
}

bool other_device(Invocation& call, std::string_view name) {
  Device& device = call[name].device;
  device = device.is_gpu() ? Device::cpu() : Device::gpu();
  return true;
}

bool has_free_width(const Invocation& call, std::string_view name) {
  const Signature& signature = signature_of(call.recipe.op);
  const Parameter& p = *signature.find(name);
  if (p.holds == Content::offsets || p.holds == Content::candidates) return true;
  if (name == "logits" || name == "scores") {
    return std::ranges::none_of(call.arguments, [&](const auto& other) {
      return other.first != name && signature.find(other.first)->shape.ends_with('D');
    });
  }
  return name == "block_table" || name == "workspace" || (p.is_extra() && !p.shape.ends_with('D'));
}

bool longer_rows(Invocation& call, std::string_view name) {
  if (has_free_width(call, name)) return false;
  MutableView& view = call[name];
  view.shape[view.rank - 1] += call.recipe.tokens + 1000;
  return true;
}

bool rows_that_coincide(Invocation& call, std::string_view name) {
  MutableView& view = call[name];
  if (!call.arguments[name].written || is_empty(view) || view.size(0) < 2) return false;
  view.strides[0] = 0;
  return true;
}

/// Moves an output to eight bytes into some other argument.
bool overlap(Invocation& call, std::string_view name) {
  if (!call.arguments[name].written || is_empty(call[name])) return false;
  for (const auto& [other_name, other] : call.arguments) {
    const View& view = other.view;
    const bool long_enough = view.stride(-1) == 1 && view.size(-1) * size_of(view.dtype) > 8;
    if (other_name == name || is_empty(view) || !long_enough) continue;
    const auto first = reinterpret_cast<uintptr_t>(view.data);
    call[name].data = static_cast<std::byte*>(other.view.data) + (8 - first % 4);
    return true;
  }
  return false;
}

constexpr std::array<Damage, 12> kDamages = {{
    {"null data", null_data},
    {"an odd address", odd_address},
    {"an unknown type", unknown_type},
    {"a wrong type", wrong_type},
    {"a negative size", negative_size},
    {"a rank past the limit", rank_past_limit},
    {"elements past the limit", elements_past_limit},
    {"a stride that overflows", overflowing_stride},
    {"another device", other_device, false},
    {"longer rows", longer_rows, false},
    {"rows that coincide", rows_that_coincide},
    {"an overlap with another argument", overlap},
}};

}  // namespace

std::span<const Damage> all_damages() { return kDamages; }

}  // namespace mortar::test
