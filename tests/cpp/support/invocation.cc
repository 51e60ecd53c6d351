#include "support/invocation.hpp"

#include <algorithm>
#include <optional>

#include "flat/operators.hpp"
#include "reference/reference.hpp"

namespace mortar::test {
namespace {

/// `Last` is a Context for mortar or an Expected for the reference, and picks the overload.
template <class Last>
struct FlatSource {
  using Name = std::string_view;

  const Invocation& call;
  Last& last;

  [[nodiscard]] View input(Name name) const { return call.find(name); }
  [[nodiscard]] View optional_input(Name name) const { return call.find(name); }
  [[nodiscard]] MutableView output(Name name) const { return call.find(name); }
  [[nodiscard]] MutableView optional_output(Name name) const { return call.find(name); }
  [[nodiscard]] float number(Name name) const { return call.get<float>(name); }
  [[nodiscard]] int64_t integer(Name name) const { return call.get<int64_t>(name); }
  [[nodiscard]] uint32_t bit_set(Name name) const { return call.get<uint32_t>(name); }
  [[nodiscard]] bool flag(Name name) const { return call.get<bool>(name); }
  [[nodiscard]] bool gives(Name name, Name /*standard*/) const {
    return call.numbers.contains(name) || call.arguments.contains(name);
  }
  /// A scale's number goes by the scale's own name.
  template <class Number = float>
  [[nodiscard]] std::optional<Number> optional_number(Name name) const {
    if (name.ends_with("_value")) name.remove_suffix(Name("_value").size());
    return call.numbers.contains(name) ? std::optional(call.get<Number>(name)) : std::nullopt;
  }
  [[nodiscard]] std::optional<int64_t> optional_integer(Name name) const {
    return optional_number<int64_t>(name);
  }
  [[nodiscard]] std::array<int64_t, 3> optional_triple(Name /*name*/) const {
    return {integer(kSections[0]), integer(kSections[1]), integer(kSections[2])};
  }
  template <class Enum, size_t kCount>
  [[nodiscard]] Enum choice(Name name,
                            const std::array<flat::Named<Enum>, kCount>& /*names*/) const {
    return call.get<Enum>(name);
  }

  template <class Work, class... Values>
  void run(const Layout& /*largest*/, const Work& work, const Values&... values) const {
    work(values..., last);
  }
};

template <class Last>
void invoke(const Invocation& call, Last& last) {
  FlatSource<Last> source{call, last};
  flat::kBindings<FlatSource<Last>>.at(static_cast<size_t>(call.recipe.op)).call(source);
}

}  // namespace

MutableView Invocation::find(std::string_view name) const {
  const auto found = arguments.find(plain_name(name));
  return found == arguments.end() ? MutableView() : found->second.view;
}

void Invocation::set(const Quant& quant) {
  numbers["format"] = quant.format;
  numbers["group"] = quant.group;
  numbers["pow2"] = quant.pow2;
  numbers["amax_floor"] = quant.amax_floor;
  numbers["max_code"] = quant.max_code;
  numbers["ocp"] = quant.ocp;
  numbers["scale_layout"] = quant.scale_layout;
}

void Invocation::set(const Rope& rope) {
  numbers["dim"] = rope.dim;
  numbers["pairing"] = rope.pairing;
  numbers["offset"] = rope.offset;
  numbers["inverse"] = rope.inverse;
  for (size_t axis = 0; axis < 3; ++axis) numbers[kSections[axis]] = rope.sections[axis];
  numbers["section_layout"] = rope.section_layout;
}

Invocation Invocation::tokens(int64_t begin, int64_t end) const {
  Invocation part = *this;
  for (auto& [name, argument] : part.arguments) {
    if (argument.token_axis < 0) continue;
    const int64_t size = argument.view.size(argument.token_axis);  // slots may be short.
    argument.view =
        argument.view.slice(argument.token_axis, std::min(begin, size), std::min(end, size));
  }
  return part;
}

void Invocation::launch(const Context& context) const { invoke(*this, context); }
void Invocation::predict(reference::Expected& expected) const { invoke(*this, expected); }

void copy_arguments(const Invocation& from, const Invocation& to) {
  for (const auto& [name, argument] : from.arguments) {
    const MutableView target = to.find(name);
    for (int64_t i = 0; i < reference::element_count(target); ++i) {
      reference::element_of(target, i).set_bits(0, reference::element_of(argument.view, i).bits(0));
    }
  }
}

}  // namespace mortar::test
