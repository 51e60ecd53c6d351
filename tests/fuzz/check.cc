/// Making the call, and holding it to the library's promises.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string_view>

#include "geometry.hpp"
#include "through_c.hpp"
#include "trial.hpp"

namespace mortar::fuzz {
namespace {

using test::Argument;

void print(std::string_view name, const View& view) {
  std::cerr << "  " << name << ' ' << view.data << " dtype " << static_cast<int>(view.dtype)
            << " GPU " << view.device.gpu_index << " rank " << view.rank << ", size:stride";
  for (int axis = 0; axis < std::min(view.rank, kMaxRank); ++axis) {
    std::cerr << ' ' << view.shape[axis] << ':' << view.strides[axis];
  }
  std::cerr << '\n';
}

/// The same bytes, without the repeats of broadcast axes, which may be too many to visit.
View unbroadcast(View view) {
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

/// A broadcast list of slots or lengths makes a valid call of any duration out of a few bytes.
bool asks_for_long_work(const View& view) {
  const bool indices = view.dtype == DType::i32 || view.dtype == DType::i64;
  return indices && view.rank == 1 && has_bytes(view) && element_count(view) > 65536;
}

bool same_elements(const View& a, const View& b) {
  return element_size(a) == element_size(b) && element_count(a) == element_count(b) &&
         addresses_of(a) == addresses_of(b);
}

}  // namespace

void Trial::require(bool condition, const char* failure) const {
  if (condition) return;
  std::cerr << test::name_of(op()) << ": " << failure << "\nlatest message: " << mortar_last_error()
            << '\n';
  for (const auto& [name, argument] : call_.arguments) print(name, argument.view);
  for (const auto& [name, value] : call_.numbers) {
    std::cerr << "  " << name << ' ' << value.as<double>() << '\n';
  }
  std::abort();
}

/// An operator does not look at an argument that needs an absent one. In C, a residual with no
/// output is itself written.
std::vector<Argument> Trial::arguments_in_use() const {
  std::vector<Argument> used;
  for (const auto& [name, argument] : call_.arguments) {
    const std::string_view needs = test::signature_of(op()).find(name)->needs;
    if (call_.arguments.contains(needs) && is_absent(call_.find(needs))) continue;
    used.push_back(argument);
    if (name == "residual") used.back().written = is_absent(call_.find("residual_out"));
  }
  return used;
}

void Trial::check_accepted(const std::vector<Argument>& arguments, std::deque<Buffer>& before) {
  // For each byte of a buffer that is written, the output that it belongs to.
  std::map<const Buffer*, std::vector<const MutableView*>> owners;
  const auto for_each_byte = [&](bool written, const auto& visit) {
    for (const Argument& argument : arguments) {
      const MutableView& view = argument.view;
      if (argument.written != written || !has_bytes(view)) continue;
      const Buffer* buffer = buffer_holding(view);
      if (!written && !owners.contains(buffer)) continue;
      require(!written || element_count(unbroadcast(view)) == element_count(view),
              "an output with a stride of 0 was accepted");
      std::vector<const MutableView*>& owner = owners[buffer];
      owner.resize(buffer->size());
      for (const uint8_t* address : addresses_of(unbroadcast(view))) {
        for (int64_t byte = 0; byte < element_size(view); ++byte) {
          visit(view, owner[static_cast<size_t>(address + byte - buffer->data())]);
        }
      }
    }
  };

  for_each_byte(true, [&](const MutableView& output, const MutableView*& owner) {
    require(owner == nullptr, "outputs that overlap were accepted");
    owner = &output;
  });
  std::pair<const MutableView*, const MutableView*> in_place;
  for_each_byte(false, [&](const MutableView& input, const MutableView* owner) {
    if (owner == nullptr || in_place == std::pair(&input, owner)) return;
    require(same_elements(input, *owner), "an output that overlaps an input was accepted");
    in_place = {&input, owner};
  });

  for (size_t index = 0; index < buffers_.size(); ++index) {
    const std::vector<const MutableView*>& owner = owners[&buffers_[index]];
    for (size_t byte = 0; byte < owner.size(); ++byte) {
      if (owner[byte] != nullptr) before[index][byte] = buffers_[index][byte];
    }
  }
  require(buffers_ == before, "a byte outside the outputs was written");
}

bool Trial::run() {
  const int64_t damages = choices_.pick({0, 1, 1, 1, 2, 2, 3, 6});
  for (int64_t count = 0; count < damages; ++count) damage();
  const std::vector<Argument> arguments = arguments_in_use();
  if (std::ranges::any_of(arguments, asks_for_long_work, &Argument::view)) return false;
  // So do broadcast logits, if no output has a row for each of theirs.
  if (const View logits = call_.find("logits"); has_bytes(logits) && logits.shape[0] > 65536) {
    return false;
  }

  std::deque<Buffer> before = buffers_;
  const mortar_context context{.threads = call_.get<int32_t>("threads")};
  const mortar_status status = test::call_through_c(call_, &context);
  if (status == MORTAR_OK) {
    require(std::ranges::none_of(arguments, is_impossible, &Argument::view),
            "a view that cannot exist was accepted");
    check_accepted(arguments, before);
    return true;
  }
  require(damages > 0, "a valid call was refused");
  require(status == MORTAR_BAD_INPUT || status == MORTAR_DEVICE_ERROR, "a call failed unexplained");
  require(std::string_view(mortar_last_error()).starts_with(test::name_of(op()) + ": "),
          "a refusal does not name the operator");
  require(buffers_ == before, "a refused call wrote to a buffer");
  return false;
}

}  // namespace mortar::fuzz
