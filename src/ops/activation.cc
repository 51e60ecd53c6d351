#include <cmath>
#include <type_traits>

#include "ops/lower.hpp"

namespace mortar {
namespace {

Gate lower_formula(const Call& call, Activation activation, const GateOptions& options) {
  check_activation(call, activation);
  call.expect(options.limit > 0, "limit", options.limit, "a positive number");
  call.expect(
      std::isfinite(options.alpha) && (options.alpha == 1 || activation == Activation::silu),
      "alpha", options.alpha, "a finite number for silu, and 1 for any other activation");
  call.expect(std::isfinite(options.up_bias), "up_bias", options.up_bias, "a finite number");
  // Adding -0 changes nothing, but +0 would change the sign of a zero.
  return {activation, std::isfinite(options.limit) || options.up_bias != 0, options.limit,
          options.alpha, options.up_bias != 0 ? options.up_bias : -0.0F};
}

GateInput lower_input(const Argument& input) {
  const int64_t step = input.byte_stride(-1) / size_of(input->dtype);
  if (input.data != nullptr && input->size(-1) > 1 && step != 1 && step != 2) {
    input.refuse_strides("a last stride of 1 or 2");
  }
  return {step == 2 ? input.strided_rows() : input.rows(), step == 2};
}

template <class Plan, class Output>
void activate(Operator op, const View& gate, const View& up, Activation activation,
              const Output& out, const GateOptions& options, const Context& context) {
  Call call(op, context);
  const Argument& g = call.input("gate", gate, kFloats).expect_rank(1, 4);
  const Argument& u = call.input("up", up, kFloats).expect_shape(g.shape());
  Plan plan;
  plan.formula = lower_formula(call, activation, options);
  plan.gate = lower_input(g);
  plan.up = lower_input(u);
  if (options.counts) {
    const int64_t experts = g.expect_rank(3, 3)->size(0);
    plan.counts = {
        call.input("counts", options.counts, kIntegers).expect_shape({experts}).indices(),
        gate.size(1)};
    call.check_indices(g.data != nullptr ? experts : 0,
                       [&](int64_t expert, const auto& report) { plan.counts(0, expert, report); });
  }
  const auto make_grid = [&](std::initializer_list<Rows*> tensors) {
    // With counts the experts stay apart.
    plan.grid =
        grid_over_rows(g, 3 * size_of(gate.dtype), options.counts ? decltype(tensors){} : tensors);
    plan.grid.uniform = up.dtype == gate.dtype && !plan.gate.alternates && !plan.up.alternates;
    plan.grid.effort = 2;
    plan.grid.separable = true;
  };
  if constexpr (std::is_same_v<Output, MutableView>) {
    plan.out = call.output("out", out, kFloats, {&g, &u}).expect_shape(g.shape()).rows();
    make_grid({&plan.gate, &plan.up, &plan.out});
    plan.grid.uniform = plan.grid.uniform && out.dtype == gate.dtype;
  } else {
    plan.out = lower_quantized(call, g, out);
    make_grid({&plan.gate, &plan.up, &plan.out.codes, &plan.out.scales.keys});
    describe_output(plan.grid, plan.out);
  }
  call.launch(plan, options.rounding);
}

}  // namespace

void gated_activation(const View& gate, const View& up, Activation activation,
                      const MutableView& out, const GateOptions& options, const Context& context) {
  activate<GatePlan>(Operator::gated_activation, gate, up, activation, out, options, context);
}

void gated_activation_quantize(const View& gate, const View& up, Activation activation,
                               const MutableQuantized& out, const GateOptions& options,
                               const Context& context) {
  activate<GateQuantizePlan>(Operator::gated_activation_quantize, gate, up, activation, out,
                             options, context);
}

}  // namespace mortar
