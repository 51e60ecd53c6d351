// Number formats and byte layouts: the reference's own against known values, then the library's
// against the reference.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "reference/formulas.hpp"
#include "reference/numbers.hpp"
#include "support/customs.hpp"
#include "testing.hpp"

namespace mortar::test {
namespace {

using reference::decode;
using reference::encode;

constexpr std::array kPlainFormats = {Format::e4m3, Format::e4m3fnuz, Format::e5m2, Format::int8};
constexpr std::array kBlockFormats = {Format::mxfp8, Format::mxfp4, Format::nvfp4};

TEST(Reference, DecodesPublishedValues) {
  struct Known {
    DType dtype;
    uint64_t bits;
    double value;
  };
  for (const auto& [dtype, bits, value] : std::vector<Known>{{DType::f32, 0x3FC00000, 1.5},
                                                             {DType::f32, 1, 0x1p-149},
                                                             {DType::f16, 0x7BFF, 65504},
                                                             {DType::f16, 0x8001, -0x1p-24},
                                                             {DType::bf16, 0x3F81, 1.0078125},
                                                             {DType::bf16, 0xFF80, -HUGE_VAL},
                                                             {DType::e4m3, 0x7E, 448},
                                                             {DType::e4m3, 0x01, 0x1p-9},
                                                             {DType::e4m3fnuz, 0x7F, 240},
                                                             {DType::e4m3fnuz, 0x01, 0x1p-10},
                                                             {DType::e5m2, 0x7B, 57344},
                                                             {DType::e5m2, 0x01, 0x1p-16},
                                                             {DType::e2m1x2, 0x1, 0.5},
                                                             {DType::e2m1x2, 0xF, -6},
                                                             {DType::e8m0, 0, 0x1p-127},
                                                             {DType::i8, 0x80, -128}}) {
    EXPECT_EQ(decode(dtype, bits), value) << name_of(dtype);
    EXPECT_EQ(encode(dtype, value), bits) << name_of(dtype);
  }
  EXPECT_TRUE(std::isnan(decode(DType::e4m3, 0xFF)));
  EXPECT_TRUE(std::isnan(decode(DType::e4m3fnuz, 0x80)));
  EXPECT_TRUE(std::isnan(decode(DType::e8m0, 0xFF)));
}

TEST(Reference, RoundsEveryTieToTheEvenCode) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::e4m3, DType::e4m3fnuz, DType::e5m2,
                            DType::e2m1x2, DType::i8}) {
    for (uint64_t bits = 0; decode(dtype, bits) < reference::largest(dtype); ++bits) {
      const double tie = (decode(dtype, bits) + decode(dtype, bits + 1)) / 2;
      ASSERT_EQ(encode(dtype, tie * (1 - 0x1p-40)), bits) << name_of(dtype);
      ASSERT_EQ(encode(dtype, tie), bits + bits % 2) << name_of(dtype);
      ASSERT_EQ(encode(dtype, tie * (1 + 0x1p-40)), bits + 1) << name_of(dtype);
    }
  }
}

TEST(Reference, NoticesOneWrongBitAndOneStrayByte) {
  Case test({.placement = Placement::padded});
  const auto flip_after_call = [&](int64_t column) {
    return test.check([&] {
      test.launch();
      synchronize(test.device);
      const reference::Row row = reference::row_of(test["out"], 1);
      row.set_bits(column, row.bits(column) ^ 1);
    });
  };
  EXPECT_EQ(flip_after_call(7).verdict.wrong, 1);
  EXPECT_TRUE(flip_after_call(test.recipe.width).problem.starts_with("stray write"));
}

TEST(Customs, MayFinishACallAndJudgeIt) {
  const Customs usual = customs_of(Op::rms_norm);
  set_customs({Op::rms_norm},
              {.finish = [](Invocation& call, const Allocate&) { fill(call["x"], 0); },
               .judge =
                   [](const Invocation& call) {
                     return values_of(call.find("out"))[0] == 0 ? "a zero" : "";
                   }});
  EXPECT_EQ(Case({.op = Op::rms_norm}).check().problem, "a zero");
  set_customs({Op::rms_norm}, usual);
}

/// Each value halfway between two codes, times `scale`, with its four nearest f32 values.
std::vector<double> ties_of(DType dtype, float scale) {
  std::vector<double> ties;
  for (uint64_t bits = 0; decode(dtype, bits) < reference::largest(dtype); ++bits) {
    const double tie = reference::round_to(
        DType::f32, (decode(dtype, bits) + decode(dtype, bits + 1)) / 2 * scale);
    for (int step = -2; step <= 2; ++step) {
      ties.push_back(tie + step * reference::unit_at(DType::f32, tie));
      ties.push_back(-ties.back());
    }
  }
  return ties;
}

TEST(HostConversions, RoundEveryTieAndKeepEveryValue) {
  for (const double tie : ties_of(DType::f16, 1)) {
    ASSERT_EQ(to_f16(static_cast<float>(tie)).bits, encode(DType::f16, tie)) << tie;
  }
  for (const double tie : ties_of(DType::bf16, 1)) {
    ASSERT_EQ(to_bf16(static_cast<float>(tie)).bits, encode(DType::bf16, tie)) << tie;
  }
  for (uint32_t i = 0; i < 65536; ++i) {
    const auto bits = static_cast<uint16_t>(i);
    ASSERT_TRUE(reference::Real(decode(DType::f16, bits)).allows(to_float(f16{bits}))) << bits;
    ASSERT_TRUE(reference::Real(decode(DType::bf16, bits)).allows(to_float(bf16{bits}))) << bits;
  }
}

/// relu2 of a gate of 1 passes an f32 `up` to a 16-bit output unchanged but for the rounding.
TEST(Narrowing, RoundsEveryTieAndKeepsEveryClassOfNan) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const std::vector<double> ties = ties_of(dtype, 1);
    Case test({.op = Op::gated_activation,
               .dtype = dtype,
               .types = {{"up", DType::f32}},
               .tokens = std::ssize(ties) / 1024 + 2,
               .width = 1024,
               .options = {{"activation", Activation::relu2}}});
    fill(test["gate"], 1);
    fill(test["up"], ties);
    const reference::Row last = reference::row_of(test["up"], test.recipe.tokens - 1);
    const std::array<uint64_t, 8> edges = {0x7F800001, 0x7F80FFFF, 0x7FBFFFFF, 0x7FFFFFFF,
                                           0x7F7FFFFF, 0x7F7F8000, 0x477FF000, 0x477FEFFF};
    for (int64_t i = 0; i < 16; ++i) last.set_bits(i, edges[i / 2] | (i % 2) << 31);
    EXPECT_TRUE(runs_right(test));
  }
}

Recipe quantizing(const Quant& quant, DType dtype, int64_t elements, float scale = 1) {
  return {.op = Op::quantize,
          .dtype = dtype,
          .tokens = (elements + 1023) / 1024,
          .width = 1024,
          .quant = quant,
          .scale = scale};
}

/// Starts each run of 16 with `amax`, and fills the rest with those `values` that are no larger.
/// Every group then has the same scale.
Case anchored(const Quant& quant, DType dtype, std::vector<double> values, double amax) {
  std::erase_if(values, [&](double value) { return !(std::abs(value) <= amax); });
  Case test(quantizing(quant, dtype, std::ssize(values) / 15 * 16 + 16));
  reference::generate(test["x"], [&](int64_t i) {
    return i % 16 == 0 ? amax : values[(i - i / 16 - 1) % std::ssize(values)];
  });
  return test;
}

TEST(Quantize, ConvertsEverySixteenBitInput) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const Format format : kPlainFormats) {
      for (const int64_t group : {kStatic, int64_t{128}}) {
        Case test(quantizing({format, group}, dtype, 65536));
        fill_with_all_patterns(test["x"]);
        EXPECT_TRUE(runs_right(test));
      }
    }
    for (const Format format : kBlockFormats) {
      Case test(quantizing({format}, dtype, 65536));
      fill_with_all_patterns(test["x"]);
      EXPECT_TRUE(runs_right(test));
      test.numbers["ocp"] = format != Format::nvfp4;
      EXPECT_TRUE(runs_right(test));
      const double top = reference::largest(reference::code_type(format));
      Case unscaled = anchored({format}, dtype, values_of(test["x"]), top);
      EXPECT_TRUE(runs_right(unscaled));
    }
  }
}

/// Multiplying by a reciprocal, in place of dividing, fails here for scales that are not powers
/// of two.
TEST(Quantize, RoundsEveryTieOfTheQuotient) {
  reference::Random random(1);
  for (int round = 0; round < 24; ++round) {
    const auto scale = static_cast<float>(round == 0 ? 1 : 1.5 + random.uniform() / 2);
    for (int index = 0; index <= static_cast<int>(Format::nvfp4); ++index) {
      const auto format = static_cast<Format>(index);
      const bool blocks = format >= Format::mxfp8;
      const DType codes = reference::code_type(format);
      const std::vector<double> ties = ties_of(codes, scale);
      Case dynamic = anchored({format, blocks ? kFormatGroup : 128}, DType::f32, ties,
                              reference::largest(codes) * scale);
      if (format == Format::nvfp4) dynamic.numbers["scale"] = scale;
      ASSERT_TRUE(runs_right(dynamic));
      if (blocks) continue;
      Case fixed(quantizing({format, kStatic}, DType::f32, std::ssize(ties), scale));
      fill(fixed["x"], ties);
      ASSERT_TRUE(runs_right(fixed));
    }
  }
}

TEST(Quantize, GivesAPositiveNanUnderAStaticScale) {
  for (const Format format : {Format::e4m3, Format::e5m2}) {
    Case test(quantizing({format, kStatic}, DType::bf16, 1));
    reference::row_of(test["x"]).set_bits(0, 0xFFC1);
    ASSERT_TRUE(runs_right(test));
    EXPECT_LT(bits_of(test["codes"])[0], 0x80U);
  }
}

TEST(Dequantize, DecodesEveryCode) {
  for (Recipe recipe : variants(Op::dequantize)) {
    for (const DType dtype : kFloatTypes) {
      recipe.dtype = dtype;
      recipe.width = 1024;
      Case test(recipe);
      for (int64_t i = 0; i < reference::element_count(test["codes"]); ++i) {
        reference::element_of(test["codes"], i).set_bits(0, i % 256);
      }
      ASSERT_TRUE(runs_right(test));
    }
  }
}

TEST(ScaleLayouts, HoldAcrossTilesAndPadding) {
  for (const Op op : {Op::quantize, Op::dequantize, Op::rms_norm_quantize}) {
    for (const Quant& quant :
         {Quant{.format = Format::mxfp4, .scale_layout = ScaleLayout::swizzled},
          Quant{.format = Format::nvfp4, .scale_layout = ScaleLayout::swizzled},
          Quant{.group = 32, .pow2 = true, .scale_layout = ScaleLayout::packed}}) {
      for (const int64_t rows : {127, 128, 261}) {
        ASSERT_TRUE(runs_right({.op = op, .tokens = rows, .width = 288, .quant = quant}));
      }
      ASSERT_TRUE(runs_right({.op = op, .rank = 3, .tokens = 2, .heads = 130, .quant = quant}));
    }
  }
}

TEST(ScaleLayouts, AcceptBytesAsU8) {
  Case test({.op = Op::quantize, .quant = {.format = Format::mxfp4}});
  const uint64_t typed = test.check().hash;
  test["codes"].dtype = test["scales"].dtype = DType::u8;
  EXPECT_TRUE(is_same(test, test.check(), typed));
}

/// Offsets worked out by hand, so that the library and the reference cannot be wrong together.
TEST(ByteLayouts, PutKnownElementsAtKnownBytes) {
  Case swizzled({.op = Op::quantize,
                 .tokens = 200,
                 .width = 256,
                 .quant = {.format = Format::mxfp8, .scale_layout = ScaleLayout::swizzled}});
  fill(swizzled["x"], 448);
  reference::row_of(swizzled["x"], 165).set(6 * 32, 1792);
  ASSERT_TRUE(runs_right(swizzled));
  EXPECT_EQ(bits_of(swizzled["scales"])[3 * 512 + 5 * 16 + 4 + 2], 129U);

  Case nibbles({.op = Op::quantize, .tokens = 1, .quant = {.format = Format::mxfp4}});
  fill(nibbles["x"], {0.5, -6});
  ASSERT_TRUE(runs_right(nibbles));
  EXPECT_EQ(bits_of(nibbles["codes"])[0], 0xF1U);

  Case indexer({.op = Op::write_indexer_cache,
                .tokens = 1,
                .options = {{"preshuffle", true}},
                .block_size = 64});
  fill(indexer["slots"], 64 + 19);
  fill(indexer["k"], 0);
  reference::row_of(indexer["k"]).set(37, 448);
  ASSERT_TRUE(runs_right(indexer));
  const std::vector<uint64_t> block = bits_of(indexer["cache"].select(0, 1));
  EXPECT_EQ(block[2048 + 512 + 48 + 5], 0x7EU);
  EXPECT_EQ(block[8192 + 76 + 3], 0x3FU);  // The top byte of a scale of 1.
}

/// Ascend ATB's NormRopeReshape, as its users call it.
TEST(Mla, TakesPerTokenTablesWhoseHalvesDiffer) {
  EXPECT_TRUE(runs_right({.op = Op::mla_norm_rope_cache,
                          .dtype = DType::f16,
                          .weight_dtype = DType::f16,
                          .table_dtype = DType::f16,
                          .rank = 3,
                          .tokens = 70,
                          .width = 512,
                          .options = {{"eps", 1e-5F}},
                          .full_tables = true,
                          .positions = false,
                          .block_size = 128}));
}

TEST(Indexer, HoldsAtTheModelsSizes) {
  for (const bool hadamard : {false, true}) {
    EXPECT_TRUE(runs_right({.op = Op::indexer_rope_quantize_cache,
                            .tokens = 3,
                            .heads = 64,
                            .options = {{"preshuffle", true}, {"hadamard", hadamard}},
                            .block_size = 64}));
  }
}

}  // namespace
}  // namespace mortar::test
