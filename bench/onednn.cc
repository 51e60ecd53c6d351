// oneDNN's driver. It is a library of its own, so that the rest runs where oneDNN will not load.

#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>
#include <vector>

#include "driver.hpp"

namespace bench {
namespace {

using Memories = std::vector<std::pair<int, dnnl::memory>>;

constexpr auto kInference = dnnl::prop_kind::forward_inference;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory memory_of(const mortar::MutableView& view) {
  using Type = dnnl::memory::data_type;
  const std::array types{Type::f32, Type::f16, Type::bf16};
  const dnnl::memory::dims shape(view.shape.begin(), view.shape.begin() + view.rank);
  const dnnl::memory::dims strides(view.strides.begin(), view.strides.begin() + view.rank);
  return {{shape, types.at(static_cast<size_t>(view.dtype)), strides}, engine(), view.data};
}

/// Executes through the C interface, because the C++ one allocates on every call.
Deferred executing(const dnnl::primitive& primitive, const Memories& memories) {
  std::vector<dnnl_exec_arg_t> handles;
  handles.reserve(memories.size());
  for (const auto& [role, memory] : memories) handles.push_back({role, memory.get()});
  return [primitive, handles, owners = memories, stream = dnnl::stream(engine())] {
    const auto count = static_cast<int>(handles.size());
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive.get(), stream.get(), count, handles.data()),
        "could not execute a primitive");
  };
}

Deferred norm(const dnnl::memory& x, const Arguments& arguments, bool centred) {
  using Flags = dnnl::normalization_flags;
  const dnnl::memory out = memory_of(arguments.view("out"));
  Memories memories{{DNNL_ARG_SRC, x},
                    {DNNL_ARG_DST, out},
                    {DNNL_ARG_SCALE, memory_of(arguments.view("weight"))}};
  if (centred) memories.emplace_back(DNNL_ARG_SHIFT, memory_of(arguments.view("bias")));
  const Flags flags = Flags::use_scale | (centred ? Flags::use_shift : Flags::rms_norm);
  const dnnl::layer_normalization_forward::primitive_desc description(
      engine(), kInference, x.get_desc(), out.get_desc(), arguments.get("eps"), flags);
  return executing(dnnl::layer_normalization_forward(description), memories);
}

Deferred norm_with_any_residual(const Arguments& arguments, bool centred) {
  const dnnl::memory x = memory_of(arguments.view("x"));
  if (!arguments.view("residual")) return norm(x, arguments, centred);
  const dnnl::memory sum = memory_of(arguments.view("residual"));
  const dnnl::binary::primitive_desc description(engine(), dnnl::algorithm::binary_add,
                                                 sum.get_desc(), x.get_desc(), sum.get_desc());
  const Deferred add = executing(dnnl::binary(description),
                                 {{DNNL_ARG_SRC_0, sum}, {DNNL_ARG_SRC_1, x}, {DNNL_ARG_DST, sum}});
  return [add, normalise = norm(sum, arguments, centred)] {
    add();
    normalise();
  };
}

Deferred gated_activation(const Arguments& arguments) {
  const std::map<std::string, dnnl::algorithm> algorithms{
      {"silu", dnnl::algorithm::eltwise_swish},
      {"gelu", dnnl::algorithm::eltwise_gelu_erf},
      {"gelu_tanh", dnnl::algorithm::eltwise_gelu_tanh}};
  const dnnl::memory gate = memory_of(arguments.view("gate"));
  const dnnl::memory up = memory_of(arguments.view("up"));
  const dnnl::memory out = memory_of(arguments.view("out"));
  const dnnl::algorithm algorithm = algorithms.at(arguments.texts.at("activation"));
  // max(gate, gate) does nothing, but it carries both steps as post-ops. That one pass is
  // faster than an eltwise and a binary primitive.
  dnnl::post_ops steps;
  steps.append_eltwise(algorithm, 1.0F, 0.0F);
  steps.append_binary(dnnl::algorithm::binary_mul, up.get_desc());
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  const dnnl::binary::primitive_desc fused(engine(), dnnl::algorithm::binary_max, gate.get_desc(),
                                           gate.get_desc(), out.get_desc(), attributes);
  return executing(dnnl::binary(fused), {{DNNL_ARG_SRC_0, gate},
                                         {DNNL_ARG_SRC_1, gate},
                                         {DNNL_ARG_ATTR_MULTIPLE_POST_OP(1) | DNNL_ARG_SRC_1, up},
                                         {DNNL_ARG_DST, out}});
}

}  // namespace

Deferred bind(const std::string& /*layer*/, const std::string& operation,
              const Arguments& arguments) {
  if (operation == "rms_norm") return norm_with_any_residual(arguments, false);
  if (operation == "layer_norm") return norm_with_any_residual(arguments, true);
  if (operation == "gated_activation") return gated_activation(arguments);
  return {};
}

}  // namespace bench

extern "C" [[gnu::visibility("default")]] const dnnl_version_t* bench_onednn_version() {
  return dnnl_version();
}
