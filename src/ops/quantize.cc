#include "ops/lower.hpp"

namespace mortar {

void quantize(const View& x, const MutableQuantized& out, const Context& context) {
  Call call(Operator::quantize, context);
  const Argument& values = call.input("x", x, kFloats).expect_rank(1, 4);
  QuantizePlan plan;
  plan.x = values.rows();
  plan.out = lower_quantized(call, values, out);
  plan.grid = grid_over_rows(values, size_of(x.dtype) + 1,
                             {&plan.x, &plan.out.codes, &plan.out.scales.keys});
  plan.grid.separable = true;
  describe_output(plan.grid, plan.out);
  call.launch(plan);
}

void dequantize(const Quantized& x, const MutableView& out, const Context& context) {
  Call call(Operator::dequantize, context);
  const Argument& values = call.output("out", out, kFloats).expect_rank(1, 4);
  DequantizePlan plan;
  plan.out = values.rows();
  plan.x = lower_quantized(call, values, x);
  plan.grid = grid_over_rows(values, size_of(out.dtype) + 1,
                             {&plan.out, &plan.x.codes, &plan.x.scales.keys});
  plan.grid.separable = true;
  describe_output(plan.grid, plan.x);
  call.launch(plan);
}

}  // namespace mortar
