// What the operators for experts, and top-k, refuse or report.
#include <cmath>

#include "testing.hpp"

namespace mortar::test {
namespace {

/// The mistake of giving these arguments this shape.
Mistake shaping(std::string_view blamed, const std::vector<std::string_view>& names,
                const Shape& shape) {
  return {blamed, [=](Case& c) {
            for (const std::string_view name : names) {
              c[name] = c.arena.allocate(c[name].dtype, shape);
              fill(c[name], 0);
            }
          }};
}

Mistake choosing(int64_t count) { return shaping("top_k", {"weights", "expert_ids"}, {5, count}); }

TEST(MoeErrors, Routing) {
  const Recipe plain{.op = Op::moe_route, .width = 12, .weight = false, .second_weight = false};
  expect_refused(
      plain,
      {choosing(13), choosing(0), setting("groups", 5), setting("groups", 24), setting("groups", 0),
       setting("groups", -3), setting("top_groups", 2), setting("top_groups", 0),
       setting("scoring", 0), setting("scale", INFINITY), shaping("logits", {"logits"}, {5, 0}),
       shaping("logits", {"logits"}, {5, kMaxExperts + 1}), shaping("logits", {"logits"}, {12}),
       shaping("weights", {"weights"}, {4, 4}), shaping("expert_ids", {"expert_ids"}, {5, 3})});
  expect_refused(with(plain,
                      [](Recipe& r) {
                        r.options = {{"groups", 3}, {"top_groups", 2}};
                      }),
                 {choosing(9), setting("top_groups", 4)});
  expect_refused(
      {.op = Op::moe_route, .width = 1024, .extras = {"ids"}},
      {choosing(kMaxExpertsOfToken + 1), setting("groups", 512), shaping("bias", {"bias"}, {1023}),
       shaping("expert_scales", {"expert_scales"}, {1}), shaping("ids", {"ids"}, {5, 3})});
}

TEST(MoeErrors, Sorting) {
  // 20 routes to 6 experts, in blocks of 4, need a length of 36.
  expect_refused(
      {.op = Op::moe_sort, .width = 6, .options = {{"block", 4}}, .extras = {"expert_map"}},
      {setting("block", 0),
       setting("block", -4),
       setting("block", INT64_MAX),
       shaping("routes", {"routes"}, {32}),
       shaping("routes", {"routes"}, {38}),
       shaping("block_experts", {"block_experts"}, {8}),
       shaping("places", {"places"}, {4, 5}),
       shaping("offsets", {"offsets"}, {1}),
       shaping("offsets", {"offsets"}, {kMaxExperts + 2}),
       shaping("ids", {"ids", "places"}, {1, kMaxExpertsOfToken + 1}),
       shaping("expert_map", {"expert_map"}, {kMaxExperts + 1}),
       {"ids", [](Case& c) {
          c["ids"].shape[0] = kMaxRoutes / 4;
          c["ids"].strides[0] = 0;
        }}});
}

TEST(MoeErrors, Permuting) {
  for (const Op op : {Op::moe_permute, Op::moe_permute_quantize}) {
    expect_refused(
        {.op = op},
        {setting("top_k", 0), setting("top_k", -1), setting("top_k", kMaxExpertsOfToken + 1),
         shaping("x", {"x"}, {3, 1, 128}), shaping("routes", {"routes"}, {5, 1}),
         shaping(op == Op::moe_permute ? "out" : "codes", {"routes"}, {6})});
  }
}

TEST(MoeErrors, Combining) {
  expect_refused({.op = Op::moe_combine},
                 {setting("scale", INFINITY),
                  shaping("y", {"y"}, {5, 4, 128}),
                  shaping("places", {"places"}, {5, 3}),
                  shaping("weights", {"weights", "places"}, {5, kMaxExpertsOfToken + 1}),
                  shaping("shared", {"shared"}, {4, 128}),
                  shaping("shared_gate", {"shared_gate"}, {5, 2}),
                  {"y", [](Case& c) { c.arguments.erase("places"); }},
                  {"shared", [](Case& c) { c.arguments.erase("shared"); }},
                  {"out", [](Case& c) { c["out"] = c["y"].slice(0, 0, 5); }}});
}

TEST(MoeErrors, TopK) {
  expect_refused({.op = Op::top_k_indices, .extras = {"starts", "ends"}},
                 {setting("block_size", 16), shaping("starts", {"starts"}, {4}),
                  shaping("ends", {"ends"}, {6}), shaping("out", {"out"}, {4, 8})});
  expect_refused({.op = Op::top_k_indices, .extras = {"block_table"}},
                 {setting("block_size", 0), setting("block_size", INT64_MAX),
                  shaping("block_table", {"block_table"}, {5, 31}),
                  shaping("block_table", {"block_table"}, {4, 33})});
}

TEST(MoeErrors, AnIndexOutOfRangeIsReportedAndHarmless) {
  struct BadIndex {
    Op op;
    std::set<std::string_view> extras;
    std::string_view name;
    Values nearest;  // Those just outside its range.
  };
  const std::vector<BadIndex> all = {{Op::moe_route, {"ids"}, "ids", {128, -2}},
                                     {Op::moe_sort, {}, "ids", {128, -2}},
                                     {Op::moe_sort, {"expert_map"}, "ids", {257, -2}},
                                     {Op::moe_sort, {"expert_map"}, "expert_map", {128, -2}},
                                     {Op::moe_permute, {}, "routes", {13, -1}},
                                     {Op::moe_permute_quantize, {}, "routes", {13, -1}},
                                     {Op::moe_combine, {}, "places", {8, -2}},
                                     {Op::top_k_indices, {"starts"}, "starts", {129, -1}},
                                     {Op::top_k_indices, {"ends"}, "ends", {129, -1}},
                                     {Op::top_k_indices, {"block_table"}, "block_table", {0x1p29}}};
  for (auto [op, extras, name, values] : all) {
    values.insert(values.end(), {0x1p32, 0x1p62});
    for (const double value : values) {
      SCOPED_TRACE(testing::Message() << name << " holds " << value);
      Case test({.op = op, .index_dtype = DType::i64, .extras = extras});
      reference::element_of(test[name], 2).set(0, value);
      // A GPU checks only the entries of a map that it uses.
      if (name == "expert_map") reference::element_of(test["ids"], 7).set(0, 2);
      if (name == "block_table") fill(test["scores"], 0);
      expect_index_fault(test, name);
    }
  }
}

TEST(MoeErrors, AWindowMustNotRunBackwardsOrPastItsBlockTable) {
  Case test({.op = Op::top_k_indices, .extras = {"starts", "ends", "block_table"}});
  fill(test["starts"], {0, 9, 0});
  fill(test["ends"], {20, 8, 20});
  expect_index_fault(test, "ends");

  test["block_table"] = test["block_table"].slice(1, 0, 5);
  fill(test["ends"], {20, 29, 20});
  EXPECT_TRUE(runs_right(test));
  fill(test["ends"], {20, 30, 20});
  expect_index_fault(test, "ends");
}

}  // namespace
}  // namespace mortar::test
