#include <type_traits>

#include "ops/lower.hpp"

namespace mortar {
namespace {

template <class Plan, class Output>
void normalize(Operator op, const View& x, const View& weight, const View& bias, const Output& out,
               const RmsNormOptions& options, const Context& context) {
  Call call(op, context);
  const Argument& values = call.input("x", x, kFloats).expect_rank(1, 4);
  const int64_t width = x.size(-1);
  Plan plan;
  plan.x = values.rows();
  plan.norm = lower_norm(call, "weight", weight, width, options.eps, options.weight_offset);
  plan.norm.bias = lower_parameter(call, "bias", bias, width);
  const Residual& residual = options.residual;
  if (residual.in || residual.out) {
    const Argument& in = call.input("residual", residual.in, x.dtype).expect_shape(values.shape());
    const char* name = residual.out.data == residual.in.data ? "residual" : "residual_out";
    plan.residual.in = in.rows();
    plan.residual.out =
        call.output(name, residual.out, x.dtype, {&in}).expect_shape(values.shape()).rows();
  }
  const int traffic = size_of(x.dtype) * (residual.in ? 4 : 2);
  if constexpr (std::is_same_v<Output, MutableView>) {
    plan.out = call.output("out", out, x.dtype, {&values}).expect_shape(values.shape()).rows();
    plan.grid = grid_over_rows(values, traffic,
                               {&plan.x, &plan.residual.in, &plan.residual.out, &plan.out});
  } else {
    plan.out = lower_quantized(call, values, out);
    plan.grid = grid_over_rows(
        values, traffic,
        {&plan.x, &plan.residual.in, &plan.residual.out, &plan.out.codes, &plan.out.scales.keys});
    describe_output(plan.grid, plan.out);
  }
  call.launch(plan, options.rounding);
}

template <class Output>
void normalize_and_gate(Operator op, const View& x, const View& gate, const View& weight,
                        GateOrder order, const Output& out, const GatedNormOptions& options,
                        const Context& context) {
  constexpr bool kQuantizes = std::is_same_v<Output, MutableQuantized>;
  Call call(op, context);
  const Argument& values = call.input("x", x, kFloats).expect_rank(1, 4);
  const Argument& gates = call.input("gate", gate, x.dtype).expect_shape(values.shape());
  call.expect(order == GateOrder::norm_first || order == GateOrder::gate_first, "order",
              static_cast<int>(order), "norm_first or gate_first");
  check_activation(call, options.activation);
  std::conditional_t<kQuantizes, GatedNormQuantizePlan, GatedNormPlan> plan;
  plan.x = values.rows();
  plan.gate = gates.rows();
  plan.activation = options.activation;
  plan.order = order;
  const bool by_head = weight.rank == 2 && x.rank > 1;
  const View none;
  plan.norm = lower_norm(call, "weight", by_head ? none : weight, x.size(-1), options.eps,
                         options.weight_offset);
  if (by_head) {
    plan.head_weights =
        call.input("weight", weight, kFloats).expect_shape(values.shape().last(2)).rows();
  }
  const int traffic = 3 * size_of(x.dtype);
  if constexpr (kQuantizes) {
    plan.out = lower_quantized(call, values, out);
    plan.grid = grid_over_rows(
        values, traffic,
        {&plan.x, &plan.gate, &plan.head_weights, &plan.out.codes, &plan.out.scales.keys});
    describe_output(plan.grid, plan.out);
  } else {
    plan.out =
        call.output("out", out, x.dtype, {&values, &gates}).expect_shape(values.shape()).rows();
    plan.grid =
        grid_over_rows(values, traffic, {&plan.x, &plan.gate, &plan.head_weights, &plan.out});
  }
  plan.grid.effort += 1;
  call.launch(plan, options.rounding);
}

RmsNormOptions without_offset(const LayerNormOptions& options) {
  return {options.eps, 0, options.residual, options.rounding};
}

}  // namespace

void rms_norm(const View& x, const View& weight, const MutableView& out,
              const RmsNormOptions& options, const Context& context) {
  normalize<RmsNormPlan>(Operator::rms_norm, x, weight, {}, out, options, context);
}

void layer_norm(const View& x, const View& weight, const View& bias, const MutableView& out,
                const LayerNormOptions& options, const Context& context) {
  normalize<LayerNormPlan>(Operator::layer_norm, x, weight, bias, out, without_offset(options),
                           context);
}

void rms_norm_quantize(const View& x, const View& weight, const MutableQuantized& out,
                       const RmsNormOptions& options, const Context& context) {
  normalize<RmsNormQuantizePlan>(Operator::rms_norm_quantize, x, weight, {}, out, options, context);
}

void layer_norm_quantize(const View& x, const View& weight, const View& bias,
                         const MutableQuantized& out, const LayerNormOptions& options,
                         const Context& context) {
  normalize<LayerNormQuantizePlan>(Operator::layer_norm_quantize, x, weight, bias, out,
                                   without_offset(options), context);
}

void rms_norm_gated(const View& x, const View& gate, const View& weight, GateOrder order,
                    const MutableView& out, const GatedNormOptions& options,
                    const Context& context) {
  normalize_and_gate(Operator::rms_norm_gated, x, gate, weight, order, out, options, context);
}

void rms_norm_gated_quantize(const View& x, const View& gate, const View& weight, GateOrder order,
                             const MutableQuantized& out, const GatedNormOptions& options,
                             const Context& context) {
  normalize_and_gate(Operator::rms_norm_gated_quantize, x, gate, weight, order, out, options,
                     context);
}

}  // namespace mortar
