/// The C functions that are not operators: views, conversions and the runtime.
#include <cstddef>
#include <span>
#include <string>

#include "c/convert.hpp"
#include "c/status.hpp"

using mortar::c::or_zeroed;
using mortar::c::status_of;
using mortar::c::to_c;
using mortar::c::to_cpp;

namespace {

template <class Reshape>
mortar_status reshape_into(mortar_view* result, const char* name, const Reshape& reshape) {
  return status_of([&] {
    if (result == nullptr) {
      throw mortar::Error(std::string(name) + ": result is null; expected a view to fill");
    }
    *result = to_c(reshape());
  });
}

}  // namespace

mortar_view mortar_contiguous(const void* data, mortar_dtype dtype, int32_t rank,
                              const int64_t* shape) {
  mortar_view view{};
  view.rank = MORTAR_MAX_RANK + 1;
  if (rank < 0 || rank > MORTAR_MAX_RANK || (shape == nullptr && rank > 0)) return view;
  status_of([&] {
    const mortar::Layout layout(static_cast<mortar::DType>(dtype),
                                std::span(shape, static_cast<size_t>(rank)));
    view = to_c({const_cast<void*>(data), layout});
  });
  return view;
}

mortar_status mortar_slice(const mortar_view* view, int32_t axis, int64_t begin, int64_t end,
                           int64_t step, mortar_view* result) {
  return reshape_into(result, "slice",
                      [&] { return to_cpp(or_zeroed(view)).slice(axis, begin, end, step); });
}

mortar_status mortar_select(const mortar_view* view, int32_t axis, int64_t index,
                            mortar_view* result) {
  return reshape_into(result, "select",
                      [&] { return to_cpp(or_zeroed(view)).select(axis, index); });
}

mortar_status mortar_transpose(const mortar_view* view, int32_t first, int32_t second,
                               mortar_view* result) {
  return reshape_into(result, "transpose",
                      [&] { return to_cpp(or_zeroed(view)).transpose(first, second); });
}

mortar_status mortar_unflatten(const mortar_view* view, int32_t axis, int64_t outer, int64_t inner,
                               mortar_view* result) {
  return reshape_into(result, "unflatten",
                      [&] { return to_cpp(or_zeroed(view)).unflatten(axis, outer, inner); });
}

uint16_t mortar_to_f16(float value) { return mortar::to_f16(value).bits; }
uint16_t mortar_to_bf16(float value) { return mortar::to_bf16(value).bits; }
float mortar_from_f16(uint16_t bits) { return mortar::to_float(mortar::f16{bits}); }
float mortar_from_bf16(uint16_t bits) { return mortar::to_float(mortar::bf16{bits}); }

int64_t mortar_sampling_workspace_bytes(int64_t rows, int64_t vocabulary, bool histories) {
  return mortar::sampling_workspace_bytes(rows, vocabulary, histories);
}

int64_t mortar_moe_sorted_length(int64_t routes, int64_t experts, int64_t block) {
  return mortar::moe_sorted_length(routes, experts, mortar::c::unless_zero(block, int64_t{1}));
}

const char* mortar_version() { return mortar::version(); }

const char* mortar_instruction_set() {
  const char* name = nullptr;
  status_of([&] { name = mortar::instruction_set(); });
  return name;
}

int32_t mortar_default_threads() { return mortar::default_threads(); }
const char* mortar_gpu_backend() { return mortar::gpu_backend(); }
int32_t mortar_gpu_count() { return mortar::gpu_count(); }

mortar_status mortar_synchronize(mortar_device device) {
  return status_of([&] { mortar::synchronize(mortar::c::to_device(device)); });
}

mortar_status mortar_synchronize_all() {
  return status_of([] { mortar::synchronize(); });
}
