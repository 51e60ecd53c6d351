// Every operator against the f64 reference.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <vector>

#include "flat/operators.hpp"
#include "reference/formulas.hpp"
#include "reference/numbers.hpp"
#include "support/customs.hpp"
#include "support/separate.hpp"
#include "testing.hpp"

namespace mortar::test {
namespace {

using reference::round_to;
using reference::unit_at;

constexpr std::array kHalfTypes = {DType::f16, DType::bf16};
constexpr std::array kRoundings = {Rounding::once,   Rounding::norm,     Rounding::rope,
                                   Rounding::gate,   Rounding::residual, Rounding::handoff,
                                   Rounding::staged, Rounding::eager};

using Accuracy = EveryOperator;
INSTANTIATE_TEST_SUITE_P(, Accuracy, testing::ValuesIn(all_operators()),
                         testing::PrintToStringParamName());

TEST_P(Accuracy, HoldsForEveryVariantTypeAndRounding) {
  for (Recipe recipe : variants(GetParam())) {
    for (const DType dtype : kFloatTypes) {
      for (const Rounding rounding : kRoundings) {
        recipe.dtype = dtype;
        recipe.rounding = rounding;
        ++recipe.seed;
        ASSERT_TRUE(runs_right(recipe));
        const std::string_view family = signature_of(GetParam()).family;
        if (family == "sampling" || family == "moe") break;  // These have no inner rounding.
      }
    }
  }
}

TEST_P(Accuracy, HoldsForSpecialValues) {
  for (Recipe recipe : variants(GetParam())) {
    for (const DType dtype : kFloatTypes) {
      recipe.dtype = dtype;
      recipe.data = Data::special;
      recipe.tokens = 24;
      ++recipe.seed;
      ASSERT_TRUE(runs_right(recipe));
    }
  }
}

TEST_P(Accuracy, HoldsForEveryTail) {
  Recipe recipe{.op = GetParam(), .tokens = 2, .heads = 2, .quant = {.group = kPerRow}};
  for (int64_t width = 2; width <= 140; ++width) {
    recipe.width = recipe.second_width = width;
    recipe.rope.dim = width / 2 * 2;
    recipe.rope.pairing = width % 2 == 0 ? Pairing::neox : Pairing::interleaved;
    recipe.dtype = kFloatTypes[width % 3];
    recipe.seed = width;
    ASSERT_TRUE(runs_right(recipe));
  }
}

TEST_P(Accuracy, HoldsForWideRows) {
  for (const int64_t width : {256, 768, 1024, 4096, 7168, 16384, 70001}) {
    if (width > customs_of(GetParam()).widest) break;
    for (const int64_t group : {kPerRow, width % 128 == 0 ? 128 : kStatic}) {
      ASSERT_TRUE(runs_right({.op = GetParam(),
                              .tokens = 2,
                              .heads = 1,
                              .kv_heads = 1,
                              .width = width,
                              .residual = ResidualKind::in_place,
                              .quant = {.group = group}}));
    }
  }
}

TEST(SixteenBitResults, NearlyAllEqualTheFormulaInF64) {
  for (const Op op : all_operators()) {
    for (const DType dtype : kHalfTypes) {
      for (const Rounding rounding : {Rounding::once, Rounding::staged, Rounding::eager}) {
        Case test({.op = op,
                   .dtype = dtype,
                   .rounding = rounding,
                   .tokens = 64,
                   .width = signature_of(op).takes_rows() ? 1024 : 256,
                   .residual = ResidualKind::in_place});
        const Outcome outcome = test.check();
        ASSERT_TRUE(is_right(test, outcome));
        SCOPED_TRACE(describe(test.recipe));
        const reference::Verdict& verdict = outcome.verdict;
        EXPECT_GE(verdict.equal * 1000, verdict.halves * (dtype == DType::bf16 ? 999 : 995));
        // The reference's ranges must be tight, or passing them would show nothing.
        EXPECT_GE(verdict.pinned * 100, verdict.halves * 95);
        if (op == Op::rms_norm || op == Op::gated_activation) {  // No terms cancel.
          const Rounding inner = op == Op::rms_norm ? Rounding::norm : Rounding::gate;
          EXPECT_LE(verdict.worst_units, has(rounding, inner) ? 2 : 1);
        }
      }
    }
  }
}

TEST(LayerNorm, SurvivesAMeanFarAboveTheSpread) {
  Case test({.op = Op::layer_norm, .dtype = DType::f32, .width = 512});
  reference::Random random(1);
  fill_randomly(test["x"], random, Data::gaussian, 5000, 1);
  EXPECT_TRUE(runs_right(test));
}

TEST(Norms, GiveNanWhereTheSumOverflows) {
  for (const Op op : {Op::rms_norm, Op::layer_norm}) {
    Case test({.op = op, .tokens = 1});
    fill(test["x"], {1e19, -1e19});
    ASSERT_TRUE(runs_right(test));
    for (const double y : values_of(test["out"])) ASSERT_TRUE(std::isnan(y));
  }
}

bool is_within_activation_bound(Activation activation, DType dtype, double g, double result) {
  const double exact = reference::activation_of(activation, g);
  const double nearest = round_to(dtype, exact);
  if (result == nearest) return true;
  const double error = std::abs(result - nearest);
  const bool within_a_unit = error <= unit_at(dtype, nearest);
  if (g < (reference::is_logistic(activation) ? -80 : -5)) return within_a_unit || error <= 1e-7;
  if (std::abs(exact) < 0x1p-100) return result == 0 || within_a_unit;
  return dtype == DType::f16 && within_a_unit;
}

TEST(Activations, MeetTheirBoundForAll65536Gates) {
  for (const auto& [name, activation] : flat::kActivationNames) {
    for (const DType dtype : kHalfTypes) {
      Case test({.op = Op::gated_activation,
                 .dtype = dtype,
                 .tokens = 64,
                 .width = 1024,
                 .options = {{"activation", activation}}});
      fill_with_all_patterns(test["gate"]);
      fill(test["up"], 1);
      EXPECT_TRUE(runs_right(test));
      const std::vector<double> gates = values_of(test["gate"]);
      const std::vector<double> results = values_of(test["out"]);
      for (size_t i = 0; i < gates.size(); ++i) {
        ASSERT_TRUE(!std::isfinite(gates[i]) ||
                    is_within_activation_bound(activation, dtype, gates[i], results[i]))
            << describe(test.recipe) << ": " << gates[i] << " gave " << results[i];
      }
    }
  }
}

TEST(Activations, MeetTheirBoundInF32) {
  for (const auto& [name, activation] : flat::kActivationNames) {
    Case test({.op = Op::gated_activation,
               .dtype = DType::f32,
               .tokens = 128,
               .width = 1024,
               .options = {{"activation", activation}}});
    reference::Random random(1);
    reference::generate(test["gate"],
                        [&](int64_t i) { return random.uniform() * (i % 4 == 0 ? 110 : 6); });
    fill(test["up"], 1);
    EXPECT_TRUE(runs_right(test));
  }
}

TEST(Fusions, EqualTheSeparateCallsBitForBit) {
  for (const Op op : all_operators()) {
    for (Recipe recipe : variants(op)) {
      if (!has_separate_calls(recipe)) continue;
      for (const DType dtype : kFloatTypes) {
        for (const Rounding rounding : {Rounding::staged, Rounding::eager}) {
          recipe.dtype = dtype;
          recipe.rounding = rounding;
          recipe.tokens = 12;
          Case test(recipe);
          const uint64_t fused = test.check().hash;
          ASSERT_TRUE(is_same(test, test.repeat([&] { call_separately(test); }), fused));
        }
      }
    }
  }
}

/// Reading f32 parameters as bf16 is a fault that accuracy runs with a tolerance have passed.
void expect_full_precision(Op op, Placement placement) {
  for (const Parameter& parameter : signature_of(op).parameters) {
    if (!parameter.is_weight() && parameter.holds != Content::tables) continue;
    const std::string_view name = parameter.name;
    if (op == Op::moe_route && name == "bias") continue;  // It seldom changes a choice.
    Case test({.op = op, .placement = placement, .tokens = 16});
    SCOPED_TRACE(name);
    const Outcome wide = test.check();
    ASSERT_TRUE(is_right(test, wide));
    const bool fused = has_separate_calls(test.recipe);
    if (fused) {
      ASSERT_TRUE(is_same(test, test.repeat([&] { call_separately(test); }), wide.hash));
    }

    const std::vector<double> values = values_of(test[name]);
    reference::generate(test[name], [&](int64_t i) { return round_to(DType::bf16, values[i]); });
    EXPECT_NE(test.check().hash, wide.hash) << name_of(op);
    if (fused) {
      EXPECT_NE(test.repeat([&] { call_separately(test); }).hash, wide.hash) << name_of(op);
    }
  }
}

/// The CPU reads aligned weights where they lie, and copies others.
TEST(F32Parameters, AreNeverNarrowed) {
  for (const Op op : all_operators()) {
    if (op == Op::sample) continue;  // So small a change seldom changes a token.
    expect_full_precision(op, Placement::contiguous);
    expect_full_precision(op, Placement::misaligned);
  }
}

}  // namespace
}  // namespace mortar::test
