// Bad input gets an error that names it, and nothing is written.
#include <cmath>
#include <functional>
#include <map>
#include <vector>

#include "flat/operators.hpp"
#include "support/damage.hpp"
#include "testing.hpp"

namespace mortar::test {
namespace {

using Errors = EveryOperator;
INSTANTIATE_TEST_SUITE_P(, Errors, testing::ValuesIn(all_operators()),
                         testing::PrintToStringParamName());

TEST_P(Errors, EveryDamageToEveryArgumentIsRefused) {
  for (const Recipe& recipe : variants(GetParam())) {
    Case test(recipe);
    const Invocation sound = test;
    for (const auto& [name, argument] : sound.arguments) {
      for (const Damage& damage : all_damages()) {
        if (!damage.apply(test, name)) continue;
        ASSERT_TRUE(is_refused(test, damage.blames_argument ? name : ""))
            << name << " with " << damage.description;
        test.arguments = sound.arguments;
      }
    }
    ASSERT_TRUE(runs_right(test));
  }
}

TEST_P(Errors, AMissingArgumentIsRefused) {
  Case test({.op = GetParam()});
  const Invocation sound = test;
  for (const auto& [name, argument] : sound.arguments) {
    // Tables and scales are optional only in that other options may do without them.
    const Parameter& parameter = *signature_of(GetParam()).find(name);
    const bool implied = parameter.holds == Content::tables || parameter.holds == Content::scales;
    if (parameter.optional && parameter.follows.empty() && !implied) continue;
    test.arguments.erase(name);
    EXPECT_TRUE(is_refused(test, name));
    test.arguments = sound.arguments;
  }
}

TEST_P(Errors, AnOptionThatIsNoValueOfItsKindIsRefused) {
  const std::map<Kind, std::vector<Scalar>> impossible = {
      {Kind::number, {NAN}}, {Kind::choice, {-1, 99}}, {Kind::rounding, {32}}};
  for (const Parameter& option : signature_of(GetParam()).parameters) {
    if (!impossible.contains(option.kind)) continue;
    for (const Scalar value : impossible.at(option.kind)) {
      Case test({.op = GetParam()});
      test.numbers[option.name] = value;
      EXPECT_TRUE(is_refused(test, option.name));
    }
  }
}

/// Tries the mistakes on every operator that has an argument called `sign`.
void expect_refused_where(std::string_view sign, Recipe recipe,
                          const std::vector<Mistake>& mistakes) {
  for (const Op op : operators_taking(sign)) {
    recipe.op = op;
    expect_refused(recipe, mistakes);
  }
}

TEST(Options, Eps) { expect_refused_where("eps", {}, {setting("eps", -1e-6F)}); }

TEST(Options, Gates) {
  const Scalar past_the_last = flat::kActivationNames.size();
  expect_refused_where("up", {},
                       {setting("activation", past_the_last),
                        setting("limit", -1),
                        {"up", [](Case& c) { c["up"] = c["up"].slice(0, 0, 4); }}});
  expect_refused_where("counts", {.rank = 3, .counts = true},
                       {{"counts", [](Case& c) { c["counts"] = c["counts"].slice(0, 0, 4); }}});
}

TEST(Options, Ropes) {
  expect_refused_where(
      "cos", {},
      {setting("pairing", 0),
       setting("dim", 63),
       setting("dim", -64),
       setting("offset", -2),
       setting("offset", 66),
       setting("offset", INT64_MAX),
       {"sin", [](Case& c) { c["sin"] = c["sin"].slice(0, 0, 8); }},
       {"cos", [](Case& c) { c.numbers["dim"] = 48; }},
       {"cos", [](Case& c) { c.arguments.erase("positions"); }},
       {"positions", [](Case& c) { c["positions"] = c["positions"].slice(0, 0, 4); }},
       {"positions", [](Case& c) {
          c["positions"] = c.arena.allocate(DType::i32, {3, 5});
        }}});
  Recipe multimodal;
  multimodal.rope.sections = {8, 12, 12};
  expect_refused_where(
      "cos", multimodal,
      {{"sections", [](Case& c) { c.numbers[kSections[0]] = 9; }},
       {"sections",
        [](Case& c) {
          c.numbers[kSections[0]] = 40;
          c.numbers[kSections[1]] = c.numbers[kSections[2]] = -4;
        }},
       {"positions", [](Case& c) { c["positions"] = c["positions"].select(0, 0); }}});
}

TEST(Options, Caches) {
  expect_refused_where("slots", {}, {{"slots", [](Case& c) {
                                        c["slots"] = c.arena.allocate(DType::i32, {6});
                                        fill(c["slots"], -1);
                                      }}});
  expect_refused_where("k_cache", {},
                       {setting("k_scale", 1),
                        {"k_cache", [](Case& c) { c["k_cache"].dtype = DType::f16; }},
                        {"k_cache", [](Case& c) { c["k_cache"] = c["k_cache"].slice(2, 0, 1); }},
                        {"v_cache", [](Case& c) { c["v_cache"] = c["v_cache"].slice(1, 0, 2); }}});
  expect_refused_where("k_cache", {.cache_dtype = DType::e4m3},
                       {{"v_scale", [](Case& c) { c.numbers.erase("v_scale"); }},
                        setting("k_scale", 0),
                        setting("k_scale", INFINITY),
                        {"k_cache", [](Case& c) { c["k_cache"].dtype = DType::u8; }}});
  for (const Op op : {Op::mla_norm_rope_cache, Op::gather_kv_cache}) {
    expect_refused({.op = op}, {setting("scale", 1)});
    expect_refused(
        {.op = op, .cache_dtype = DType::e4m3},
        {{"scale", [](Case& c) { c.numbers.erase("scale"); }}, {"cache", [](Case& c) {
                                                                  c.numbers.erase("scale");
                                                                  c["cache"].dtype = DType::u8;
                                                                }}});
  }
  expect_refused({.op = Op::mla_norm_rope_cache, .width = 256, .cache_dtype = DType::u8},
                 {{"cache", [](Case&) {}}});
}

TEST(Options, Indexers) {
  for (const Op op : operators_taking("preshuffle")) {
    expect_refused({.op = op},
                   {setting("preshuffle", true),
                    setting("format", Format::e5m2),
                    {"cache", [](Case& c) { c["cache"] = c["cache"].slice(1, 0, 4, 2); }}});
  }
  const Op op = Op::indexer_rope_quantize_cache;
  expect_refused({.op = op, .width = 96}, {setting("hadamard", true),
                                           setting("weights_scale", kRequired),
                                           {"cache", [](Case& c) {
                                              c["cache"] = c.arena.allocate(DType::u8, {3, 4, 96});
                                            }}});
  expect_refused({.op = op, .width = kMaxIndexerWidth + 16}, {{"", [](Case&) {}}});
}

TEST(Options, Quantisation) {
  const auto quant = [](const Quant& value) { return [value](Case& c) { c.set(value); }; };
  for (const Op op : operators_taking("group")) {
    expect_refused({.op = op},
                   {{"format", quant({static_cast<Format>(flat::kFormatNames.size()), 32})},
                    {"group", quant({.group = 48})},
                    {"group", quant({.group = -3})},
                    {"group", quant({.group = kFormatGroup})},
                    {"scales", quant({.group = 64})},
                    {"codes", quant({Format::e5m2, 32})},
                    {"amax_floor", quant({.group = 32, .amax_floor = -1})},
                    {"max_code", quant({.group = 32, .max_code = 449})},
                    {"ocp", quant({.group = 32, .ocp = true})},
                    {"scale_layout", quant({.group = 32, .scale_layout = ScaleLayout::swizzled})},
                    {"scale_layout", quant({.group = 32, .scale_layout = ScaleLayout::packed})},
                    setting("scale", 1)});
    for (const Quant& scaled : {Quant{.group = kStatic}, Quant{.format = Format::nvfp4}}) {
      expect_refused({.op = op, .quant = scaled},
                     {{"scale", [](Case& c) { c.numbers.erase("scale"); }},
                      setting("scale", -1),
                      setting("scale", NAN)});
    }
    for (const Format format : {Format::mxfp8, Format::mxfp4, Format::nvfp4}) {
      expect_refused({.op = op, .width = 40, .quant = {format}}, {{"", [](Case&) {}}});
      expect_refused({.op = op, .quant = {format}}, {{"group", quant({format, 64})}});
    }
  }
}

TEST(Limits, AWidthPastTheLimitIsRefusedBeforeAnyDataIsRead) {
  expect_refused({.tokens = 1, .weight = false}, {{"x", [](Case& c) {
                                                     c["x"].shape[1] = kMaxWidth + 1;
                                                     c["out"] = c["x"];
                                                   }}});
}

TEST(Limits, TheWidestRowWorks) {
  Case test({.op = Op::rms_norm, .tokens = 1, .weight = false});
  const MutableView row = test.arena.allocate(DType::bf16, {kMaxWidth});
  auto* data = static_cast<bf16*>(row.data);
  std::fill_n(data, kMaxWidth, to_bf16(2));
  test["x"] = test["out"] = row;
  test.launch();
  synchronize(test.device);
  EXPECT_EQ(std::count(data, data + kMaxWidth, to_bf16(1)), kMaxWidth);
}

TEST(Overlap, OnlyTheInputItselfMayBeTheOutput) {
  expect_refused({.tokens = 128}, {{"out", [](Case& c) {
                                      c["x"] = c["x"].slice(0, 0, 127);
                                      c["out"] = c["x"];
                                      c["out"].data = reference::row_of(c["x"], 1).data;
                                    }}});
  expect_refused({.residual = ResidualKind::separate},
                 {{"residual_out", [](Case& c) { c["residual_out"] = c["out"]; }},
                  {"out", [](Case& c) { c["out"].strides[0] = 127; }}});
  expect_refused({.op = Op::gated_activation, .types = {{"out", DType::f32}}},
                 {{"out", [](Case& c) { c["gate"].data = c["out"].data; }}});
  expect_refused(
      {.op = Op::apply_rope, .heads = 2},
      {{"k", [](Case& c) { c["out"] = c["k"]; }}, {"out", [](Case& c) { c["k_out"] = c["out"]; }}});
  expect_refused({.op = Op::write_kv_cache, .second_width = 128},
                 {{"v_cache", [](Case& c) { c["v_cache"] = c["k_cache"]; }}});
}

TEST(Overlap, KAndVMayInterleaveInOneCache) {
  // [blocks, B, 2, H, D], [blocks, B, H, 2, D], and both again as HND.
  for (const int axis : {2, 3}) {
    for (const bool heads_first : {false, true}) {
      Case test({.op = Op::qk_norm_rope_cache, .kv_heads = 4, .second_width = 128});
      Shape shape = {3, 4, 4, 128};
      shape.insert(shape.begin() + axis, 2);
      const MutableView both = test.arena.allocate(DType::bf16, shape);
      test["k_cache"] = both.select(axis, 0).transpose(1, heads_first ? 2 : 1);
      test["v_cache"] = both.select(axis, 1).transpose(1, heads_first ? 2 : 1);
      EXPECT_TRUE(runs_right(test));
    }
  }
}

TEST(Overlap, TransposedSlicesOfPackedQkvRotateInPlace) {
  Case test({.op = Op::qk_norm_rope, .rank = 4});
  const MutableView qkv = test.arena.allocate(DType::bf16, {2, 7, 5, 128}).transpose(1, 2);
  reference::Random random(1);
  fill_randomly(qkv, random, Data::gaussian, 0, 1);
  test["q"] = test["out"] = qkv.slice(2, 0, 3);
  test["k"] = test["k_out"] = qkv.slice(2, 3, 5);
  EXPECT_TRUE(runs_right(test));
}

TEST(Indices, OutOfRangeAreReportedAndTouchNothing) {
  struct BadIndex {
    std::string_view name;
    double value;
  };
  // The first of each is one past the end: 12 slots in 3 blocks, 16 table rows, 3 rows an expert.
  const std::vector<BadIndex> all = {
      {"slots", 12},      {"slots", 0x1p32},     {"slots", 0x1p62},      {"positions", 16},
      {"positions", -1},  {"positions", 0x1p32}, {"counts", 4},          {"counts", -1},
      {"block_table", 3}, {"block_table", -1},   {"block_table", 0x1p62}};
  for (const Op op : all_operators()) {
    for (const auto& [name, value] : all) {
      Case test({.op = op, .index_dtype = DType::i64, .rank = 3, .counts = true});
      if (!test.find(name)) continue;
      SCOPED_TRACE(testing::Message() << name << " holds " << value);
      reference::element_of(test[name], name == "block_table" ? 0 : 2).set(0, value);
      expect_index_fault(test, name);
    }
  }
}

TEST(Indices, BadLengthsAreReportedAndTouchNothingOutOfBounds) {
  for (const Op op : operators_taking("cumulative_lengths")) {
    // Falling; longer than the block table allows; past the output; negative.
    for (const std::vector<double>& lengths : std::vector<std::vector<double>>{
             {0, 3, 1, 5}, {0, 0, 0, 5}, {0, 4, 8, 12}, {0, -2, 1, 5}}) {
      Case test({.op = op});
      fill(test["block_table"], 0);
      fill(test["cumulative_lengths"], lengths);
      Outcome outcome = test.check_refusal();
      if (test.device.is_gpu()) {
        // The sound sequences are still copied, and guard pages judge the rest. Each token checks
        // only the entries that it uses, so a fall may go unreported.
        if (lengths[1] > lengths[2]) continue;
        outcome.problem.clear();
      }
      EXPECT_TRUE(names(test, outcome, "cumulative_lengths")) << lengths[1];
    }
  }
}

TEST(Indices, TokensThatShareASlotHarmNothingElse) {
  for (const Op op : all_operators()) {
    Case test({.op = op});
    if (!test.find("slots")) continue;
    fill(test["slots"], {1, 2, 1, 3, 1});
    if (test.find("positions")) fill(test["positions"], 0);
    for (auto& [name, argument] : test.arguments) {
      // Equal tokens make the shared slot's content known, whichever of them wins.
      if (argument.token_axis == 0 && !argument.written && argument.view.rank > 1) {
        argument.view.strides[0] = 0;
      }
    }
    EXPECT_TRUE(runs_right(test));
  }
}

TEST(OnGpu, TheNextCallReportsAFaultAndWritesNothing) {
  if (!test_device().is_gpu()) GTEST_SKIP() << "needs a GPU back end";
  Case faulty({.op = Op::write_kv_cache});
  Case next({});
  fill(faulty["slots"], 12);
  faulty.launch();
  wait_for_gpu();
  next.arena.remember();
  EXPECT_THROW(next.launch(), Error);
  EXPECT_EQ(next.arena.stray_write({}), "");
  EXPECT_TRUE(runs_right(next));

  faulty.launch();
  EXPECT_THROW(synchronize(), Error);
}

TEST(Views, RefuseABadAxisOrRange) {
  std::vector<float> data(24);
  const MutableView view(data.data(), {4, 6});
  EXPECT_EQ(view.slice(1, 2, 6, 3).size(1), 2);
  EXPECT_THROW((void)view.slice(2, 0, 1), Error);
  EXPECT_THROW((void)view.slice(0, 1, 5), Error);
  EXPECT_THROW((void)view.slice(0, 0, 4, 0), Error);
  EXPECT_THROW((void)view.select(0, 4), Error);
  EXPECT_THROW((void)view.transpose(0, -3), Error);
  EXPECT_THROW((void)view.unflatten(1, 4, 2), Error);
  EXPECT_THROW(MutableView(data.data(), {4, 6}, {1}), Error);
  EXPECT_THROW(MutableView(data.data(), {1, 1, 1, 1, 1, 1}), Error);
}

}  // namespace
}  // namespace mortar::test
