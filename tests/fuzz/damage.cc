/// Turning a valid call into one that may not be.
#include <cstring>
#include <limits>

#include "geometry.hpp"
#include "trial.hpp"

namespace mortar::fuzz {

int64_t Trial::wild_integer(int64_t near) {
  const auto wrapping = static_cast<uint64_t>(near);
  const uint64_t power = uint64_t{1} << choices_.between(0, 63);
  const auto small = static_cast<uint64_t>(choices_.between(-2, 2));
  return static_cast<int64_t>(choices_.pick(
      {wrapping + small, small, static_cast<uint64_t>(choices_.between(0, 255)), 0 - wrapping,
       power + small, 0 - power + small, wrapping + power, wrapping * power}));
}

void Trial::damage_view(MutableView& view) {
  const MutableView sound = view;
  const int64_t axis = choices_.between(0, std::clamp(view.rank, 1, kMaxRank) - 1);
  const auto wild = [&](auto& field) {
    field = static_cast<std::remove_reference_t<decltype(field)>>(
        wild_integer(static_cast<int64_t>(field)));
  };
  switch (choices_.between(0, 11)) {
    case 0:
      wild(view.shape[axis]);
      break;
    case 1:
      wild(view.strides[axis]);
      break;
    case 2:  // A broadcast axis can be of any size and still lie in its buffer.
      wild(view.shape[axis]);
      view.strides[axis] = 0;
      break;
    case 3:  // So can every axis of an empty view.
      wild(view.shape[axis]);
      view.shape[choices_.between(0, kMaxRank - 1)] = 0;
      break;
    case 4:
      wild(view.dtype);
      break;
    case 5:
      wild(view.rank);
      break;
    case 6:
      wild(view.device.gpu_index);
      break;
    case 7:
      view.data = nullptr;
      break;
    case 8:
      view = {};
      break;
    case 9:
      view = element_of(call_.arguments).second.view;
      break;
    case 10:
      view.data = element_of(call_.arguments).second.view.data;
      break;
    default:
      view.data = &element_of(element_of(buffers_));
  }
  // No library can tell that a plausible view runs off its memory: that is the caller's promise.
  if (has_bytes(view) && buffer_holding(view) == nullptr) view = sound;
}

void Trial::damage_index() {
  if (index_views_.empty()) return;
  const View& view = element_of(index_views_);
  std::vector<uint8_t*> addresses = addresses_of(view);
  uint8_t* address = element_of(addresses);
  const int64_t little_endian = wild_integer(*address);
  std::memcpy(address, &little_endian, static_cast<size_t>(element_size(view)));
}

void Trial::damage_option() {
  using Limits = std::numeric_limits<float>;
  auto& [name, value] = element_of(call_.numbers);
  const test::Parameter* option = test::signature_of(op()).find(name);
  const test::Kind kind = option != nullptr ? option->kind : test::Kind::integer;
  if (kind == test::Kind::number ||
      (kind == test::Kind::number_or_tensor && option->allows(DType::f32))) {
    value = choices_.pick({0.0F, -0.0F, -1.0F, 0.3F, 1e5F, Limits::denorm_min(), Limits::max(),
                           Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()});
  } else if (kind == test::Kind::flag) {
    value = !value.as<bool>();
  } else {
    value = wild_integer(value.as<int64_t>());
  }
}

void Trial::damage() {
  // Shapes must agree, so a size that is wrong in every view at once gets further than one that
  // is wrong in a single view.
  const auto resize_everywhere = [&] {
    const View& model = element_of(call_.arguments).second.view;
    const int64_t from = model.shape[choices_.between(0, kMaxRank - 1)];
    const int64_t to = wild_integer(from);
    for (auto& [name, argument] : call_.arguments) {
      MutableView resized = argument.view;
      std::ranges::replace(resized.shape, from, to);
      if (!has_bytes(resized) || buffer_holding(resized) != nullptr) argument.view = resized;
    }
  };
  switch (choices_.between(0, 6)) {
    case 0:
      return damage_option();
    case 1:
      return damage_index();
    case 2:
      return resize_everywhere();
    default:
      return damage_view(element_of(call_.arguments).second.view);
  }
}

}  // namespace mortar::fuzz
