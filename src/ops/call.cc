#include "ops/call.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "ops/overlap.hpp"

namespace mortar {
namespace {

using std::to_string;

/// For each IndexArgument. An expectation that ends in "below" is followed by the bound.
struct Checked {
  const char* name;
  std::string_view expected;
};

constexpr Checked kChecked[] = {
    {"slots", "a value below"},
    {"positions", "0 or more, and below"},
    {"counts", "0 or more, and below"},
    {"block_table", "0 or more, and below"},
    {"cumulative_lengths", "0 or more, and below"},
    {"ids", "-1, or a token below"},
    {"prompt_ids", "-1, or a token below"},
    {"output_ids", "-1, or a token below"},
    {"top_k", "0 or more"},
    {"ids", "-1, or an expert below"},
    {"expert_map", "-1, or an expert below"},
    {"routes", "0 or more, and below"},
    {"places", "-1, or a row below"},
    {"starts", "0 or more, and below"},
    {"ends", "its start or more, and below"},
    {"temperature", "a finite number, 0 or more"},
    {"top_p", "a number above 0, and at most 1"},
    {"min_p", "0 to 1"},
    {"soft_cap", "a finite number, 0 or more"},
    {"repetition_penalty", "a positive finite number"},
    {"frequency_penalty", "a finite number"},
    {"presence_penalty", "a finite number"},
};
static_assert(std::size(kChecked) == static_cast<int>(IndexArgument::presence_penalty) + 1);

std::string reported_value(IndexArgument argument, int64_t value) {
  if (argument < IndexArgument::temperature) return to_string(value);
  return Call::text(std::bit_cast<float>(static_cast<uint32_t>(value)));
}

std::string list(std::span<const int64_t> sizes, bool with_any = false) {
  std::string text;
  for (const int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + (with_any && size == kAny ? "*" : to_string(size));
  }
  return "[" + text + "]";
}

std::string describe(Types types) {
  std::string text;
  for (int i = 0; types.mask >> i != 0; ++i) {
    if (!types.has(static_cast<DType>(i))) continue;
    if (!text.empty()) text += types.mask >> i == 1 ? " or " : ", ";
    text += name_of(static_cast<DType>(i));
  }
  return text;
}

std::string describe(Device device) {
  return device.is_gpu() ? "GPU " + to_string(device.gpu_index) : "the CPU";
}

void throw_waiting_fault(int device) {
  const auto fault = gpu::take_fault(device);
  if (!fault) return;
  throw Error(std::string(kOperatorNames[fault->caller]) + ": " +
              kChecked[static_cast<int>(fault->argument)].name + " held " +
              reported_value(fault->argument, fault->value) + " in an earlier call on GPU " +
              to_string(device) + ", which skipped that token; expected a value in range");
}

}  // namespace

void Argument::refuse_rank(int least, int most) const {
  refuse_shape("rank " + to_string(least) + (most > least ? " to " + to_string(most) : ""));
}

void Argument::refuse_shape(std::span<const int64_t> sizes) const {
  refuse_shape(list(sizes, true));
}

void Argument::refuse_width() const { refuse_shape("a width of at most " + to_string(kMaxWidth)); }

const Argument& Argument::expect_shape_but(const Argument& other, int axis, int64_t size) const {
  auto sizes = other->shape;
  sizes[other->rank + axis] = size;
  return expect_shape(std::span(sizes).first(other->rank));
}

void Argument::refuse_shape(const std::string& expected) const {
  call_->refuse(name, "has shape " + list(shape()), expected);
}

void Argument::refuse_strides(const std::string& expected) const {
  call_->refuse(name, "has strides " + list(std::span(layout->strides).first(layout->rank)),
                expected);
}

uint64_t Argument::expect_dense_rows() const {
  const int64_t size = size_of(layout->dtype);
  if (byte_stride(-1) != size && data != nullptr && layout->size(-1) > 1) {
    refuse_strides("a last stride of 1");
  }
  const uint64_t starts =
      reinterpret_cast<uintptr_t>(data) | byte_stride(-2) | byte_stride(-3) | byte_stride(-4);
  if ((starts & (std::min<int64_t>(8 * size, 16) - 1)) != 0) call_->note_unaligned();
  return starts;
}

std::string Call::with_operator(const std::string& message) const {
  return std::string(kOperatorNames[static_cast<int>(op_)]) + ": " + message;
}

void Call::refuse(const char* name, const std::string& found, const std::string& expected) const {
  throw Error(with_operator(name + (" " + found) + "; expected " + expected));
}

void Call::refuse_index(IndexArgument argument, int64_t value, int64_t end) const {
  const auto& [name, expected] = kChecked[static_cast<int>(argument)];
  refuse(name, "holds " + reported_value(argument, value),
         std::string(expected) + (expected.ends_with("below") ? " " + to_string(end) : ""));
}

std::string Call::text(double value) {
  std::ostringstream stream;
  stream.precision(value == static_cast<float>(value) && std::abs(value) < 1e6 ? 6 : 15);
  stream << value;
  return stream.str();
}

const Argument& Call::declare(const char* name, const Layout& layout, const void* data, Types types,
                              bool written, std::initializer_list<const Argument*> may_be) {
  if (!layout) refuse(name, "is absent", "a tensor");
  if (layout.rank < 0 || layout.rank > kMaxRank) {
    refuse(name, "has rank " + to_string(layout.rank), "at most " + to_string(kMaxRank));
  }
  if (!types.has(layout.dtype)) {
    refuse(name, std::string("has type ") + name_of(layout.dtype), describe(types));
  }
  const Device device = layout.device.is_gpu() ? layout.device : Device::cpu();
  if (count_ == 0) device_ = device;
  if (device != device_) {
    refuse(name, "is on device " + describe(device),
           describe(device_) + ", where " + arguments_[0].name + " is");
  }
  if (device.gpu_index >= gpu::kMaxDevices) {
    refuse(name, "is on " + describe(device), "an index below " + to_string(gpu::kMaxDevices));
  }
  if (count_ == kMostArguments) throw std::logic_error(with_operator("too many tensors"));
  Argument& argument = arguments_[count_];
  argument.name = name;
  argument.layout = &layout;
  argument.data = static_cast<Byte*>(const_cast<void*>(data));
  argument.call_ = this;
  argument.address_ = reinterpret_cast<uintptr_t>(data);
  argument.written_ = written;
  argument.in_place_ = false;
  measure(argument);
  any_written_ = any_written_ || written;
  if (any_written_ && argument.data != nullptr) check_overlap(argument, may_be);
  ++count_;
  return argument;
}

// One pass over the axes, since this is most of the cost of a small call.
void Call::measure(Argument& argument) const {
  const Layout& view = *argument.layout;
  const int64_t size = size_of(view.dtype);
  int64_t elements = 1;  // Leaving out empty axes, so that no product of sizes overflows later.
  int64_t lowest = 0;
  int64_t span = size;
  bool empty = false;
  bool fits = true;
  bool nested = true;  // Each axis steps over all the later ones, so no two elements meet.
  argument.byte_strides_ = {};
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    const int64_t count = view.shape[axis];
    empty |= count == 0;
    if (count == 0 || count == 1) continue;
    if (count < 0 || __builtin_mul_overflow(elements, count, &elements) ||
        elements > kMaxElements) {
      argument.refuse_shape("sizes of 0 or more, and at most 2^44 elements");
    }
    int64_t reach = 0;
    fits = fits && !__builtin_mul_overflow((count - 1) * size, view.strides[axis], &reach) &&
           reach >= span - kMaxSpan && reach <= kMaxSpan - span;
    if (!fits) continue;
    const int64_t stride = view.strides[axis] * size;
    argument.byte_strides_[view.rank - 1 - axis] = stride;
    nested &= stride >= span;
    lowest += std::min<int64_t>(reach, 0);
    span += std::abs(reach);
  }
  if (empty) {
    argument.data = nullptr;
    argument.byte_strides_ = {};
    return;
  }
  if (argument.data == nullptr) refuse(argument.name, "has null data", "an address");
  if ((argument.address_ & (size - 1)) != 0) {
    refuse(argument.name, "has a misaligned address", "a multiple of " + to_string(size));
  }
  if (!fits) argument.refuse_strides("a span of at most 2^56 bytes");
  if (argument.written_ && !nested && may_overlap_itself(view)) {
    argument.refuse_strides("an output that does not overlap itself");
  }
  argument.lowest_ = lowest;
  argument.end_ = lowest + span;
}

void Call::check_overlap(Argument& argument, std::initializer_list<const Argument*> may_be) const {
  for (const Argument& other : std::span(arguments_, count_)) {
    if (other.data == nullptr || !(argument.written_ || other.written_)) continue;
    const auto apart = static_cast<int64_t>(argument.address_ - other.address_);
    if (apart >= other.end_ - argument.lowest_ || apart <= other.lowest_ - argument.end_) continue;
    if (apart == 0 && std::ranges::count(may_be, &other) > 0 &&
        has_same_elements(*other.layout, *argument.layout)) {
      argument.in_place_ = true;
    } else if (may_overlap(*other.layout, *argument.layout, apart)) {
      refuse(argument.name, std::string("overlaps ") + other.name,
             "separate memory, unless an output is its own input");
    }
  }
}

bool Call::finish(Plan& plan) const {
  const auto flags = static_cast<uint32_t>(plan.rounding);
  expect(flags <= static_cast<uint32_t>(Rounding::eager), "rounding", flags,
         "a set of Rounding flags");
  expect(context_.threads >= 0, "threads", context_.threads, "0 or more");
  Grid& grid = plan.grid;
  grid.aligned = aligned_ && grid.group % 8 == 0;
  for (Part& part : grid.parts) {
    if (part.rows == 0 || part.width == 0) part = {};
    grid.aligned = grid.aligned && part.width % 8 == 0;
  }
  if (!on_cpu()) throw_waiting_fault(device_.gpu_index);
  return grid.rows() > 0;
}

void synchronize(Device device) {
  if (!device.is_gpu()) return;
  if (device.gpu_index >= gpu::kMaxDevices) {
    throw Error("synchronize: device is " + describe(device) + "; expected an index below " +
                to_string(gpu::kMaxDevices));
  }
  gpu::wait_for(device.gpu_index);
  throw_waiting_fault(device.gpu_index);
}

void synchronize() {
  for (int device = 0; device < gpu::kMaxDevices; ++device) {
    if (gpu::was_used(device)) synchronize(Device::gpu(device));
  }
}

}  // namespace mortar
