// Each operator's call through the C++ interface, from the arguments of its flat call.

#include <algorithm>
#include <array>
#include <optional>

#include "driver.hpp"
#include "flat/operators.hpp"

namespace bench {
namespace {

struct FlatSource {
  using Name = const std::string&;

  const Arguments& given;
  Deferred call;

  [[nodiscard]] mortar::View input(Name name) const { return given.view(name); }
  [[nodiscard]] mortar::View optional_input(Name name) const { return given.view(name); }
  [[nodiscard]] mortar::MutableView output(Name name) const { return given.view(name); }
  [[nodiscard]] mortar::MutableView optional_output(Name name) const { return given.view(name); }
  [[nodiscard]] float number(Name name) const { return given.get(name); }
  [[nodiscard]] int64_t integer(Name name) const { return given.get<int64_t>(name); }
  [[nodiscard]] uint32_t bit_set(Name name) const { return given.get<uint32_t>(name); }
  [[nodiscard]] bool flag(Name name) const { return given.get<bool>(name); }
  [[nodiscard]] bool gives(Name name, const char* /*standard*/) const {
    return given.numbers.contains(name) || given.views.contains(name) || given.texts.contains(name);
  }
  [[nodiscard]] std::optional<float> optional_number(Name name) const {
    return given.numbers.contains(name) ? std::optional(number(name)) : std::nullopt;
  }
  [[nodiscard]] std::optional<int64_t> optional_integer(Name name) const {
    return given.numbers.contains(name) ? std::optional(integer(name)) : std::nullopt;
  }
  [[nodiscard]] std::array<int64_t, 3> optional_triple(Name name) const {
    return {integer(name + ".0"), integer(name + ".1"), integer(name + ".2")};
  }

  template <class Enum, size_t kCount>
  [[nodiscard]] Enum choice(Name name,
                            const std::array<mortar::flat::Named<Enum>, kCount>& names) const {
    const auto found = std::find_if(names.begin(), names.end(), [&](const auto& each) {
      return each.name == given.texts.at(name);
    });
    return names.at(found - names.begin()).value;
  }

  template <class Work, class... Values>
  void run(const mortar::Layout& /*largest*/, Work work, const Values&... values) {
    call = deferred(work, values..., mortar::Context{});
  }
};

}  // namespace

Deferred bind_cpp(const std::string& operation, const Arguments& arguments) {
  FlatSource source{arguments, {}};
  for (const auto& binding : mortar::flat::kBindings<FlatSource>) {
    if (binding.name == operation) binding.call(source);
  }
  return source.call;
}

}  // namespace bench
