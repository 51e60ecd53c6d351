// Faults that other libraries have shipped, each with a small input and its right value. The
// other files rule out each kind of fault for every operator; these pin literal numbers, which
// do not depend on the reference.
#include <algorithm>
#include <cmath>
#include <vector>

#include "testing.hpp"

namespace mortar::test {
namespace {

using Bits = std::vector<uint64_t>;

testing::AssertionResult all_equal(const View& view, double wanted) {
  for (const double value : values_of(view)) {
    if (value != wanted) return testing::AssertionFailure() << value << " is not " << wanted;
  }
  return testing::AssertionSuccess();
}

/// Makes each rotation the identity, so that a fusion shows its norm alone.
void rotate_by_zero(Case& test) {
  if (!test.find("cos")) return;
  fill(test["cos"], 1);
  fill(test["sin"], 0);
}

/// The input, weight and output of the RMSNorm inside an operator, for slots 0, 1 and so on.
struct Norm {
  MutableView x, weight, out;
};

Norm norm_within(Case& test) {
  rotate_by_zero(test);
  if (test.find("x")) return {test["x"], test["weight"], test["out"]};
  if (test.find("q")) return {test["q"], test["q_weight"], test["out"]};
  reference::generate(test["slots"], [](int64_t token) { return token; });
  const MutableView rows = test["cache"].select(0, 0).slice(0, 0, test.recipe.tokens);
  return {test["latent"], test["weight"], rows.slice(1, 0, test.recipe.width)};
}

constexpr std::array kWithRmsNorm = {Op::rms_norm, Op::qk_norm_rope, Op::qk_norm_rope_cache,
                                     Op::mla_norm_rope_cache};

TEST(Faults, PackedQkvIsReadWhereItLies) {
  Case test({.rank = 3, .tokens = 3, .heads = 4, .weight = false});
  test["x"] = test.arena.allocate(DType::bf16, {3, 8, 128}).slice(1, 0, 4);
  fill(test["x"], 2);
  ASSERT_TRUE(runs_right(test));
  EXPECT_TRUE(all_equal(test["out"], 1));
}

TEST(Faults, AStridePast32BitsAndHeadsFarApartReadAsACopyDoes) {
  for (Recipe recipe :
       {Recipe{.placement = Placement::far, .rank = 3, .tokens = 2, .heads = 1, .width = 5120},
        Recipe{.placement = Placement::transposed,
        .rank = 3,
        .tokens = 256,
        .heads = on_simulator() ? 4 : 32,
        .width = 512}}) {
    Case test(recipe);
    recipe.placement = Placement::contiguous;
    EXPECT_TRUE(is_same(test, test.check(), Case(recipe).check().hash));
  }
}

TEST(Faults, AMisalignedHalfOfARow) {
  Case test(
      {.op = Op::gated_activation, .placement = Placement::packed, .tokens = 2, .width = 3420});
  fill(test["gate"], 1);
  fill(test["up"], 2);
  ASSERT_TRUE(runs_right(test));
  EXPECT_TRUE(all_equal(test["out"], 1.4609375));
}

TEST(Faults, ATailLeavesTheNextRowAlone) {
  for (const Op op : all_operators()) {
    Case test(
        {.op = op, .dtype = DType::f16, .tokens = 7, .width = 769, .quant = {.group = kPerRow}});
    const Outcome whole = test.check();
    ASSERT_TRUE(is_right(test, whole));
    if (!splits_by_token(test.recipe)) continue;
    const Outcome last_first = test.repeat([&] {
      for (int64_t token = 6; token >= 0; --token) test.tokens(token, token + 1).launch();
    });
    EXPECT_TRUE(is_same(test, last_first, whole.hash));
  }
}

TEST(Faults, SlotMinusOneDoesNotWrapRound) {
  for (const Op op : all_operators()) {
    Case test({.op = op, .tokens = 2});
    if (!test.find("slots")) continue;
    fill(test["slots"], {0, -1});
    const MutableView cache = test[test.find("cache") ? "cache" : "k_cache"];
    fill(cache, 7);
    ASSERT_TRUE(runs_right(test));
    EXPECT_FALSE(all_equal(cache.select(0, 0), 7));
    EXPECT_TRUE(all_equal(cache.select(0, 1), 7));
  }
}

TEST(Faults, PaddingIsNotReadTooFar) {
  for (const Op op : all_operators()) {
    Case test({.op = op,
               .tokens = 512,
               .heads = 1,
               .kv_heads = 1,
               .width = 64,
               .options = {{"padded", true}}});
    if (!test.find("slots")) continue;
    test["slots"] = test.arena.allocate(DType::i32, {509});
    reference::generate(test["slots"], [](int64_t token) { return token == 100 ? -1 : token; });
    if (test.find("positions")) reference::element_of(test["positions"], 100).set(0, 0x1p30);
    const MutableView cache = test[test.find("cache") ? "cache" : "k_cache"];
    fill(cache, 0);
    ASSERT_TRUE(runs_right(test));
    if (cache.dtype == DType::u8) continue;  // An indexer's slot is not a row.
    int64_t written = 0;
    for (int64_t slot = 0; slot < reference::row_count(cache); ++slot) {
      written += static_cast<int>(reference::row_of(cache, slot)[0] != 0);
    }
    EXPECT_EQ(written, 508) << name_of(op);
  }
}

TEST(Faults, TokensWithNoSlotAreNotDroppedInSilence) {
  for (const Op op : all_operators()) {
    Case test({.op = op, .tokens = 4});
    if (!test.find("slots")) continue;
    test["slots"] = test["slots"].slice(0, 0, 1);
    EXPECT_THROW(test.launch(), Error) << name_of(op);
  }
}

TEST(Faults, ARowFarFromZeroKeepsItsSpread) {
  for (const int64_t width : {1000, 4096}) {
    Case test({.op = Op::layer_norm,
               .dtype = DType::f32,
               .tokens = 2,
               .width = width,
               .options = {{"eps", 1e-12F}},
               .weight = false,
               .second_weight = false});
    fill(test["x"].select(0, 0), 100.1);
    fill(test["x"].select(0, 1), {100.1F, std::nextafter(100.1F, 200.0F)});
    ASSERT_TRUE(runs_right(test));
    EXPECT_TRUE(all_equal(test["out"].select(0, 0), 0));
    // Half a step of 2^-17, over the root of its square plus eps.
    EXPECT_NEAR(values_of(test["out"]).back(), 0.9673155, 1e-6);
    EXPECT_EQ(values_of(test["out"]).back(), -values_of(test["out"])[width]);
  }
}

TEST(Faults, AFiniteValueDecodesAsFinite) {
  for (const auto& [dtype, value] :
       {std::pair{DType::f16, 65504.0}, {DType::bf16, 0x1.FEp127}, {DType::f32, 0x1.FFFFFEp127}}) {
    Case coded({.op = Op::quantize, .dtype = dtype, .quant = {Format::mxfp4}});
    fill(coded["x"], -value);
    ASSERT_TRUE(runs_right(coded));
    Case back({.op = Op::dequantize, .dtype = dtype, .quant = {Format::mxfp4}});
    back["codes"] = coded["codes"];
    back["scales"] = coded["scales"];
    back.launch();
    EXPECT_TRUE(all_equal(back["out"], -value));
  }
}

TEST(Faults, F32WeightsAreNotReadAsBf16) {
  for (const Op op : {Op::rms_norm, Op::qk_norm_rope, Op::qk_norm_rope_cache}) {
    Case test({.op = op, .options = {{"weight_offset", 1}}});
    const Norm norm = norm_within(test);
    fill(norm.x, 2);
    fill(norm.weight, 0.1);
    ASSERT_TRUE(runs_right(test));
    EXPECT_TRUE(all_equal(norm.out, 1.1015625)) << name_of(op);
  }
}

TEST(Faults, SquaresDoNotOverflowF16) {
  for (const Op op : kWithRmsNorm) {
    Case test({.op = op, .dtype = DType::f16, .tokens = 1, .width = 1024});
    const Norm norm = norm_within(test);
    fill(norm.x, 10000);
    fill(norm.weight, 1);
    ASSERT_TRUE(runs_right(test));
    EXPECT_TRUE(all_equal(norm.out, 1)) << name_of(op);
  }
  for (const Op op : {Op::layer_norm, Op::rms_norm_quantize, Op::layer_norm_quantize,
                      Op::indexer_rope_quantize_cache}) {
    Case test({.op = op, .dtype = DType::f16, .tokens = 1, .width = 1024});
    fill(test[test.find("x") ? "x" : "k"], {10000, -10000});
    EXPECT_TRUE(runs_right(test));
  }
}

TEST(Faults, AZeroGroupIsNotZeroOverZero) {
  Case test({.op = Op::quantize, .tokens = 1, .width = 256, .quant = {.group = 128}});
  reference::generate(test["x"], [](int64_t i) { return i / 128; });
  ASSERT_TRUE(runs_right(test));
  EXPECT_EQ(bits_of(test["codes"].slice(1, 127, 129)), (Bits{0x00, 0x7E}));
  for (const double scale : values_of(test["scales"]))
    EXPECT_TRUE(std::isnormal(scale) && scale > 0);

  for (const Op op : all_operators()) {
    for (const Recipe& recipe : variants(op)) {
      Case zeros(recipe);
      for (const Parameter& each : signature_of(op).parameters) {
        const bool zero = (each.is_input() && each.name != "gate") || each.holds == Content::biases;
        if (zero && zeros.find(each.name)) fill(zeros[each.name], 0);
      }
      ASSERT_TRUE(runs_right(zeros));
    }
  }
}

/// The codes of `values` under a static scale of 1, which every operator that makes them must give.
void expect_codes(Format format, DType dtype, const std::vector<double>& values,
                  const Bits& codes) {
  const int64_t width = std::ssize(values);
  for (const Op op : {Op::quantize, Op::gated_activation_quantize, Op::write_kv_cache,
                      Op::qk_norm_rope_cache, Op::mla_norm_rope_cache}) {
    Case test({.op = op,
               .dtype = DType::f32,
               .tokens = 1,
               .kv_heads = 1,
               .width = op == Op::qk_norm_rope_cache ? 64 : width,
               .second_width = op == Op::mla_norm_rope_cache ? 64 : width,
               .options = {{"activation", Activation::relu2}},
               .weight = false,
               .cache_dtype = dtype,
               .quant = {format, kStatic},
               .scale = 1});
    if (test.find("gate")) fill(test["gate"], 1);
    if (test.find("slots")) fill(test["slots"], 0);
    if (test.find("v")) test.numbers["v_scale"] = 1;
    MutableView out;
    for (const auto& [from, to] : {std::pair{"x", "codes"}, std::pair{"up", "codes"},
                                   std::pair{"v", "v_cache"}, std::pair{"latent", "cache"}}) {
      if (!test.find(from)) continue;
      fill(test[from], values);
      out = test[to];
    }
    ASSERT_TRUE(runs_right(test));
    Bits first = bits_of(out);
    first.resize(width);
    EXPECT_EQ(first, codes) << name_of(op);
  }
}

TEST(Faults, ConversionsSaturate) {
  expect_codes(Format::e4m3, DType::e4m3, {448, 464, 465, 1000, -1000},
               {0x7E, 0x7E, 0x7E, 0x7E, 0xFE});
}

TEST(Faults, MinusZeroIsNotFnuzNan) {
  expect_codes(Format::e4m3fnuz, DType::e4m3fnuz, {-1e-6, -0.0, 1}, {0x00, 0x00, 0x40});
  expect_codes(Format::e4m3, DType::e4m3, {-1e-6, -0.0, 1}, {0x80, 0x80, 0x38});
}

TEST(Faults, TheResidualsRoundingIsStated) {
  for (const auto& [rounding, first] :
       {std::pair{Rounding::residual, 0.447265625}, std::pair{Rounding::once, 0.44921875}}) {
    Case test({.rounding = rounding,
               .tokens = 1,
               .width = 2,
               .weight = false,
               .residual = ResidualKind::in_place});
    fill(test["x"], {1, 3});
    fill(test["residual"], {0x1p-8, 0});
    ASSERT_TRUE(runs_right(test));
    EXPECT_EQ(values_of(test["out"])[0], first);
  }
}

TEST(Faults, SiluIsNarrowedOnRequest) {
  for (const auto& [rounding, product] :
       {std::pair{Rounding::gate, 0.9296875}, std::pair{Rounding::once, 0.93359375}}) {
    Case test({.op = Op::gated_activation, .rounding = rounding});
    fill(test["gate"], 0.5);
    fill(test["up"], 3);
    ASSERT_TRUE(runs_right(test));
    EXPECT_TRUE(all_equal(test["out"], product));
  }
}

TEST(Faults, NeoxPairsWithinTheRotatedPart) {
  for (const Op op : {Op::apply_rope, Op::qk_norm_rope, Op::qk_norm_rope_cache}) {
    Case test({.op = op, .dtype = DType::f32, .tokens = 1, .heads = 1, .weight = false});
    reference::generate(test["q"], [](int64_t i) { return i == 0 ? 1 : 0; });
    fill(test["cos"], std::cos(1.0));
    fill(test["sin"], std::sin(1.0));
    ASSERT_TRUE(runs_right(test));
    const std::vector<double> y = values_of(test["out"]);
    EXPECT_NEAR(y[0], 0.5403, 5e-5);
    EXPECT_NEAR(y[32], 0.8415, 5e-5);
    EXPECT_EQ(std::count(y.begin(), y.end(), 0), 126);
  }
}

/// bf16 cannot tell position 257 from 256.
TEST(Faults, PositionsAreNotNarrowed) {
  Case test(
      {.op = Op::apply_rope, .dtype = DType::f32, .tokens = 2, .heads = 1, .table_rows = 258});
  reference::generate(test["cos"], [](int64_t i) { return std::cos(i >> 5); });
  fill(test["sin"], 0);
  fill(test["q"], 1);
  fill(test["positions"], {256, 257});
  ASSERT_TRUE(runs_right(test));
  EXPECT_NEAR(values_of(test["out"])[0], -0.03979, 5e-6);
  EXPECT_NEAR(values_of(test["out"])[128], 0.81931, 5e-6);
}

TEST(Faults, NothingIsCachedByAddress) {
  for (const Op op : all_operators()) {
    Case test({.op = op});
    Case other({.op = op, .seed = 2});
    ASSERT_TRUE(runs_right(test));
    copy_arguments(other, test);
    EXPECT_TRUE(is_same(test, test.check(), other.check().hash));
  }
}

TEST(Faults, AnAxisOf65536) {
  Case test({.dtype = DType::f32, .width = 4, .weight = false});
  test["x"] = test["out"] = test.arena.allocate(DType::f32, {1, 65536, 1, 4});
  fill(test["x"], 2);
  ASSERT_TRUE(runs_right(test));
  // In f32, eps leaves the result one or two units below 1.
  for (const double y : values_of(test["out"])) ASSERT_NEAR(y, 1, 2e-7);
}

/// The simulator's runs, with warps of 32 and of 64, each compare with the CPU.
TEST(Faults, NoWarpSizeIsAssumed) {
  for (const Op op : {Op::rms_norm, Op::layer_norm, Op::rms_norm_quantize, Op::quantize}) {
    const Recipe recipe{.op = op, .tokens = 2, .width = 5120, .quant = {.group = kPerRow}};
    Case test(recipe);
    Case on_cpu(recipe, Device::cpu());
    for (Case* each : {&test, &on_cpu}) {
      reference::generate((*each)["x"], [](int64_t i) { return i % 64; });
    }
    EXPECT_TRUE(is_same(test, test.check(), on_cpu.check().hash));
  }
}

TEST(Faults, LargeGatesStayFinite) {
  for (const Op op : {Op::gated_activation, Op::gated_activation_quantize}) {
    for (Recipe recipe : variants(op)) {
      recipe.dtype = DType::f32;
      recipe.counts = false;
      recipe.types.erase("out");
      Case test(recipe);
      fill(test["gate"], {-200, -100, 100, 200});
      ASSERT_TRUE(runs_right(test));
      for (const double y : values_of(test[op == Op::gated_activation ? "out" : "codes"])) {
        ASSERT_TRUE(std::isfinite(y)) << describe(recipe);
      }
    }
  }
}

}  // namespace
}  // namespace mortar::test
