#include <algorithm>

#include "reference/router.hpp"
#include "support/customs.hpp"

namespace mortar::test {
namespace {

using reference::generate;
using reference::Random;
using Size = std::optional<int64_t>;

Random random_for(const Invocation& call, std::string_view name) {
  return Random(mix_name(call.recipe.seed, name));
}

/// If the call has that tensor, fills it with indices below `end`. Some are -1, and the first few
/// recur.
void fill_indices(Invocation& call, std::string_view name, int64_t end) {
  if (!call.find(name)) return;
  Random random = random_for(call, name);
  generate(call[name], [&](int64_t) {
    return random.between(-1, (random.one_in(4) ? std::min<int64_t>(end, 3) : end) - 1);
  });
}

int64_t choices_of(const Recipe& r) {
  return r.options.contains("K") ? r.option("K").as<int64_t>() : 4;
}

// Routing

std::vector<Recipe> route_variants(Op op) {
  const auto routing = [&](Scoring scoring, bool bias, Scalars options) {
    if (scoring != Scoring::softmax) options["scoring"] = scoring;
    return Recipe{.op = op, .options = options, .weight = bias, .second_weight = false};
  };
  return {
      routing(Scoring::softmax, false, {{"renormalize", true}, {"K", 8}}),
      routing(Scoring::softmax, false, {{"groups", 8}, {"top_groups", 3}, {"K", 6}}),
      routing(Scoring::sigmoid, true, {{"groups", 8}, {"top_groups", 4}, {"renormalize", true}}),
      routing(Scoring::sigmoid, false, {{"K", 1}}),
      with(routing(Scoring::sqrt_softplus, true, {{"renormalize", true}, {"scale", 1.5}}),
           [](Recipe& r) { r.extras = {"ids"}; }),
  };
}

int64_t experts_in_play(const Recipe& r) {
  return r.width / r.option("groups").as<int64_t>() * r.option("top_groups").as<int64_t>();
}

Size route_size(const Recipe& r, std::string_view /*K*/) { return std::min<int64_t>(r.width, 4); }

void draw_route(Recipe& r, Random& random) {
  const int64_t groups = random.one_in(2) ? 1 : random.between(2, 20);
  r.width = std::max<int64_t>(r.width / groups, 1) * groups;
  r.weight = random.one_in(2);
  r.options["groups"] = groups;
  r.options["top_groups"] = random.between(1, groups);
  r.options["K"] =
      random.between(1, std::min<int64_t>(experts_in_play(r), random.pick({4, 16, 70})));
}

/// Rows in which rounding decides the choice: the reference has left them open.
std::string judge_route(const Invocation& call) {
  const RouteOptions options{.renormalize = call.get<bool>("renormalize"),
                             .bias = call.find("bias"),
                             .groups = call.get<int64_t>("groups"),
                             .top_groups = call.get<int64_t>("top_groups"),
                             .scale = call.get<float>("scale"),
                             .expert_scales = call.find("expert_scales")};
  const View logits = call.find("logits");
  for (int64_t token = 0; token < logits.size(0) && !call.find("ids"); ++token) {
    const reference::TokenRouter router(logits, token, call.get<Scoring>("scoring"), options);
    if (!router.has_answer()) continue;
    const reference::Row chosen = reference::row_of(call.find("expert_ids"), token);
    reference::TokenRouter::Ids ids(chosen.width);
    for (int64_t j = 0; j < chosen.width; ++j) ids[j] = static_cast<int64_t>(chosen[j]);
    const std::string whose = "token " + std::to_string(token) + " has ";
    if (!router.may_choose(ids)) return whose + "experts that no rounding explains";
    reference::Expected expected;
    expected.expect(reference::row_of(call.find("weights"), token), router.weights(ids));
    if (const auto verdict = expected.compare(); verdict.wrong > 0) {
      return whose + "a wrong weight: " + verdict.first_wrong;
    }
  }
  return "";
}

[[maybe_unused]] const bool kRouteCustoms =
    set_customs({Op::moe_route},
                {.widest = kMaxExperts,
                 .variants = route_variants,
                 .size = route_size,
                 .draw = draw_route,
                 .finish = [](Invocation& call,
                              const Allocate&) { fill_indices(call, "ids", call.recipe.width); },
                 .judge = judge_route});

// Sorting

std::vector<Recipe> sort_variants(Op op) {
  return {{.op = op, .index_dtype = DType::i64, .width = 5, .options = {{"K", 3}}},
          {.op = op, .width = 8, .options = {{"block", 4}}, .extras = {"expert_map"}}};
}

Size sort_size(const Recipe& r, std::string_view symbol) {
  if (symbol == "K") return choices_of(r);
  if (symbol == "all_experts") return std::min(2 * r.width + 1, kMaxExperts);
  const auto block = r.option("block").as<int64_t>();
  // Every other width gets more room than it needs.
  const int64_t length =
      moe_sorted_length(r.tokens * choices_of(r), r.width, block) + r.width % 2 * block;
  return symbol == "R" ? length : length / block;
}

void draw_choices(Recipe& r, Random& random) { r.options["K"] = random.between(1, 9); }

void draw_sort(Recipe& r, Random& random) {
  draw_choices(r, random);
  if (random.one_in(2)) r.width = r.width % 9 + 1;
  if (random.one_in(3)) r.tokens *= 11;
}

void finish_sort(Invocation& call, const Allocate& /*allocate*/) {
  const View map = call.find("expert_map");
  fill_indices(call, "ids", map ? map.size(0) : call.recipe.width);
  fill_indices(call, "expert_map", call.recipe.width);
}

[[maybe_unused]] const bool kSortCustoms = set_customs({Op::moe_sort}, {.widest = kMaxExperts,
                                                                        .variants = sort_variants,
                                                                        .size = sort_size,
                                                                        .draw = draw_sort,
                                                                        .finish = finish_sort});

// Permuting. A recipe's tokens are the rows that are written, and x has half as many.

std::vector<Recipe> permute_variants(Op op) {
  std::vector<Recipe> all = {{.op = op, .index_dtype = DType::i64}};
  for (const DType dtype : signature_of(op).find("x")->types) {
    if (std::ranges::count(kFloatTypes, dtype) == 0)
      all.push_back({.op = op, .types = {{"x", dtype}}});
  }
  return all;
}

void draw_permute(Recipe& r, Random& random) {
  const std::vector<DType>& types = signature_of(r.op).find("x")->types;
  r.types["x"] = types[random.below(std::ssize(types))];
  r.rank = 2;
  r.tokens *= 2;
}

void finish_permute(Invocation& call, const Allocate& /*allocate*/) {
  for (auto& [name, argument] : call.arguments) {
    argument.token_axis = argument.written || name == "routes" ? 0 : -1;
  }
  call["x"] = call["x"].slice(0, call.recipe.tokens / 2, call.recipe.tokens);
  const int64_t filler = call["x"].size(0) * call.get<int64_t>("top_k");
  Random random = random_for(call, "routes");
  generate(call["routes"],
           [&](int64_t) { return random.one_in(4) ? filler : random.below(filler); });
}

[[maybe_unused]] const bool kPermuteCustoms =
    set_customs({Op::moe_permute, Op::moe_permute_quantize},
                {.variants = permute_variants,
                 .size = [](const Recipe& r, std::string_view /*R*/) { return r.tokens; },
                 .draw = draw_permute,
                 .finish = finish_permute});

// Combining

std::vector<Recipe> combine_variants(Op op) {
  return {{.op = op,
           .index_dtype = DType::i64,
           .types = {{"weights", DType::f32}},
           .options = {{"K", 9}}},
          {.op = op, .without = {"places"}}};
}

Size combine_size(const Recipe& r, std::string_view symbol) {
  if (symbol == "K") return choices_of(r);
  return r.without.contains("places") ? r.tokens * choices_of(r) : r.tokens + 3;
}

void draw_combine(Recipe& r, Random& random) {
  draw_choices(r, random);
  r.types["weights"] = r.weight_dtype;
  r.types["shared_gate"] = r.table_dtype;
  if (random.one_in(3)) r.without.insert("places");
}

void finish_combine(Invocation& call, const Allocate& /*allocate*/) {
  if (call.find("places")) return fill_indices(call, "places", call["y"].size(0));
  call.arguments["y"] = {call["y"].unflatten(0, call.recipe.tokens, choices_of(call.recipe)), false,
                         0};
}

[[maybe_unused]] const bool kCombineCustoms =
    set_customs({Op::moe_combine}, {.variants = combine_variants,
                                    .size = combine_size,
                                    .draw = draw_combine,
                                    .finish = finish_combine});

// Top-k

std::vector<Recipe> top_k_variants(Op op) {
  return {{.op = op, .index_dtype = DType::i64, .extras = {"starts", "ends"}},
          {.op = op, .width = 400, .extras = {"ends", "block_table"}}};
}

Size top_k_size(const Recipe& r, std::string_view symbol) {
  return symbol == "K" ? std::min<int64_t>(r.width / 4 + 1, 100) : r.width / r.block_size + 1;
}

void draw_top_k(Recipe& r, Random& random) {
  r.options["K"] = random.between(1, r.width / random.pick({1, 8}) + 2);
}

void finish_top_k(Invocation& call, const Allocate& /*allocate*/) {
  const Recipe& r = call.recipe;
  Random random = random_for(call, "windows");
  // They meet, so some windows are empty.
  const int64_t middle = r.width / 4;
  if (call.find("starts"))
    generate(call["starts"], [&](int64_t) { return random.between(0, middle); });
  if (call.find("ends"))
    generate(call["ends"], [&](int64_t) { return random.between(middle, r.width); });
  fill_indices(call, "block_table", 1000);
  if (call.find("block_table")) call.numbers["block_size"] = r.block_size;
}

[[maybe_unused]] const bool kTopKCustoms = set_customs(
    {Op::top_k_indices},
    {.variants = top_k_variants, .size = top_k_size, .draw = draw_top_k, .finish = finish_top_k});

}  // namespace
}  // namespace mortar::test
