// The operators of a mixture of experts.
#include <cmath>
#include <type_traits>
#include <utility>

#include "ops/lower.hpp"

namespace mortar {
namespace {

using std::to_string;

void lower_groups(const Call& call, const RouteOptions& options, int64_t experts, RoutePlan& plan) {
  const int64_t groups = options.groups;
  if (groups < 1 || groups > kMaxExpertsOfToken || experts % groups != 0) {
    call.refuse("groups", "is " + to_string(groups),
                "a divisor of the " + to_string(experts) + " experts, at most " +
                    to_string(kMaxExpertsOfToken));
  }
  if (options.top_groups < 1 || options.top_groups > groups) {
    call.refuse("top_groups", "is " + to_string(options.top_groups), "1 to " + to_string(groups));
  }
  plan.groups = static_cast<int32_t>(groups);
  plan.top_groups = static_cast<int32_t>(options.top_groups);
}

/// An output of one axis.
const Argument& list_output(Call& call, const char* name, const MutableView& view, int64_t length) {
  return call.output(name, view, DType::i32).expect_shape({length});
}

template <class Output>
void permute(Operator op, const View& x, const View& routes, int64_t top_k, const Output& out,
             const Context& context) {
  constexpr bool kQuantizes = std::is_same_v<Output, MutableQuantized>;
  constexpr Types kMovable =
      kFloats | kFp8 | DType::e2m1x2 | DType::e8m0 | DType::i8 | DType::u8 | DType::i32;
  Call call(op, context);
  const Argument& tokens = call.input("x", x, kQuantizes ? kFloats : kMovable).expect_rank(2, 2);
  const Argument& list = call.input("routes", routes, kIntegers).expect_rank(1, 1);
  call.expect(top_k >= 1 && top_k <= kMaxExpertsOfToken, "top_k", static_cast<double>(top_k),
              "1 to 256");
  const int64_t places = routes.size(0);
  std::conditional_t<kQuantizes, PermuteQuantizePlan, PermutePlan> plan;
  plan.x = tokens.single_rows();
  plan.x.batch_stride = std::exchange(plan.x.token_stride, 0);
  plan.routes = {list.indices(), x.size(0) * top_k, Divisor(top_k)};
  plan.grid = {.tokens = places,
               .parts = {{1, static_cast<int32_t>(x.size(1))}},
               .dtype = kFloats.has(x.dtype) ? x.dtype : DType::f32,
               .traffic = 2 * size_of(x.dtype),
               .separable = true};
  if constexpr (kQuantizes) {
    Layout shape = x;
    shape.shape[0] = places;
    plan.out = lower_quantized(call, tokens.as_if(shape), out);
    for (Rows* rows : {&plan.out.codes, &plan.out.scales.keys})
      rows->token_stride = std::exchange(rows->row_stride, 0);
    describe_output(plan.grid, plan.out);
  } else {
    plan.out = call.output("out", out, x.dtype).expect_shape({places, x.size(1)}).single_rows();
  }
  call.check_indices(places,
                     [&](int64_t place, const auto& report) { plan.routes(0, place, report); });
  call.launch(plan);
}

}  // namespace

void moe_route(const View& logits, Scoring scoring, const MutableView& weights,
               const MutableView& expert_ids, const RouteOptions& options, const Context& context) {
  Call call(Operator::moe_route, context);
  const Argument& values = call.input("logits", logits, kFloats).expect_rank(2, 2);
  const int64_t tokens = logits.size(0);
  const int64_t experts = logits.size(1);
  if (experts < 1 || experts > kMaxExperts)
    values.refuse_shape("1 to " + to_string(kMaxExperts) + " experts");
  call.expect(scoring >= Scoring::softmax && scoring <= Scoring::sqrt_softplus, "scoring",
              static_cast<int>(scoring), "softmax, sigmoid or sqrt_softplus");
  call.expect(std::isfinite(options.scale), "scale", options.scale, "a finite number");
  RoutePlan plan;
  plan.logits = values.single_rows();
  plan.scoring = scoring;
  plan.renormalize = options.renormalize;
  plan.scale = options.scale;
  plan.bias = lower_parameter(call, "bias", options.bias, experts);
  plan.expert_scales = lower_parameter(call, "expert_scales", options.expert_scales, experts);
  lower_groups(call, options, experts, plan);

  const Argument& out = call.output("weights", weights, DType::f32).expect_shape({tokens, kAny});
  const int64_t top_k = weights.size(1);
  const int64_t most =
      std::min(options.ids ? experts : experts / plan.groups * plan.top_groups, kMaxExpertsOfToken);
  if (top_k < 1 || top_k > most) {
    call.refuse("top_k", "is " + to_string(top_k) + ", the width of weights",
                "1 to " + to_string(most));
  }
  plan.top_k = static_cast<int32_t>(top_k);
  plan.weights = out.number_rows();
  plan.ids =
      call.output("expert_ids", expert_ids, DType::i32).expect_shape(out.shape()).number_rows();
  if (options.ids) {
    plan.given =
        lower_lists(call, call.input("ids", options.ids, kIntegers).expect_shape(out.shape()),
                    experts, IndexArgument::expert_ids);
    plan.bias = {};
    plan.groups = plan.top_groups = 1;
  }
  const int padded = RoutePlan::padded(static_cast<int>(experts));
  plan.needs.threads = 32;
  // As Router lays it out, with a key for each group or two for each of a GPU's steps.
  plan.needs.team_bytes =
      4 * (padded + RoutePlan::padded(plan.top_k)) + 8 * std::max(padded / 4, plan.groups);
  plan.grid = {.tokens = tokens,
               .parts = {{1, static_cast<int32_t>(experts)}},
               .dtype = logits.dtype,
               .effort = 12,
               .traffic = 2};
  call.launch(plan);
}

void moe_sort(const View& ids, const SortedRoutes& out, const SortOptions& options,
              const Context& context) {
  Call call(Operator::moe_sort, context);
  const Argument& choices = call.input("ids", ids, kIntegers).expect_rank(2, 2);
  const Argument& offsets = list_output(call, "offsets", out.offsets, kAny);
  const int64_t experts = out.offsets.size(0) - 1;
  if (experts < 1 || experts > kMaxExperts) {
    call.refuse("experts", "is " + to_string(experts) + ", one less than the offsets",
                "1 to " + to_string(kMaxExperts));
  }
  const int64_t block = options.block;
  call.expect(block >= 1 && block <= 65536, "block", static_cast<double>(block), "1 to 65536");
  const int64_t least = moe_sorted_length(ids.size(0) * ids.size(1), experts, block);
  if (least > kMaxRoutes || ids.size(1) > kMaxExpertsOfToken) {
    choices.refuse_shape("at most 256 choices a token, and 2^30 routes with their padding");
  }
  const Argument& routes = list_output(call, "routes", out.routes, kAny);
  const int64_t length = out.routes.size(0);
  if (length < least || length > kMaxRoutes || length % block != 0) {
    routes.refuse_shape("a multiple of the block, from " + to_string(least) + " to 2^30");
  }
  SortPlan plan;
  plan.tokens = ids.size(1) > 0 ? ids.size(0) : 0;
  plan.experts = static_cast<int32_t>(experts);
  plan.block = static_cast<int32_t>(block);
  plan.length = static_cast<int32_t>(length);
  plan.routes = routes.number_rows();
  plan.offsets = offsets.number_rows();
  plan.places =
      call.output("places", out.places, DType::i32).expect_shape(choices.shape()).number_rows();
  plan.block_experts =
      list_output(call, "block_experts", out.block_experts, length / block).number_rows();
  int64_t known = experts;
  if (options.expert_map) {
    const Argument& map = call.input("expert_map", options.expert_map, kIntegers).expect_rank(1, 1);
    known = map->size(0);
    if (known > kMaxExperts) map.refuse_shape("at most " + to_string(kMaxExperts) + " experts");
    plan.expert_map = lower_lists(call, map, experts, IndexArgument::expert_map);
  }
  plan.ids = lower_lists(call, choices, known, IndexArgument::expert_ids);
  plan.needs.threads = 256;
  plan.needs.team_bytes = kMostTeamBytes;
  plan.grid = {.parts = {{1, 1}}};
  call.launch(plan);
}

void moe_permute(const View& x, const View& routes, int64_t top_k, const MutableView& out,
                 const Context& context) {
  permute(Operator::moe_permute, x, routes, top_k, out, context);
}

void moe_permute_quantize(const View& x, const View& routes, int64_t top_k,
                          const MutableQuantized& out, const Context& context) {
  permute(Operator::moe_permute_quantize, x, routes, top_k, out, context);
}

void moe_combine(const View& y, const View& weights, const View& places, const MutableView& out,
                 const CombineOptions& options, const Context& context) {
  Call call(Operator::moe_combine, context);
  const Argument& rows = call.input("y", y, kFloats);
  const Argument& factors = call.input("weights", weights, kFloats).expect_rank(2, 2);
  const int64_t tokens = weights.size(0);
  const int64_t top_k = weights.size(1);
  if (top_k > kMaxExpertsOfToken) factors.refuse_shape("at most 256 choices a token");
  call.expect(std::isfinite(options.scale), "scale", options.scale, "a finite number");
  CombinePlan plan;
  plan.y = (places ? rows.expect_rank(2, 2) : rows.expect_shape({tokens, top_k, kAny})).rows();
  const int64_t width = y.size(-1);
  plan.weights = factors.number_rows();
  plan.top_k = static_cast<int32_t>(top_k);
  plan.scale = options.scale;
  const Argument* shared = nullptr;
  if (options.shared || options.shared_gate) {
    shared = &call.input("shared", options.shared, y.dtype).expect_shape({tokens, width});
    plan.shared = shared->single_rows();
  }
  if (options.shared_gate) {
    const Argument& gate =
        call.input("shared_gate", options.shared_gate, kFloats).expect_rank(1, 2);
    gate->rank == 1 ? gate.expect_shape({tokens}) : gate.expect_shape({tokens, 1});
    plan.shared_gate = {gate.data, 0, gate.byte_stride(0), 0, gate->dtype};
  }
  plan.out = call.output("out", out, y.dtype, {shared}).expect_shape({tokens, width}).single_rows();
  if (places) {
    const Argument& lists = call.input("places", places, kIntegers).expect_shape(factors.shape());
    plan.tokens.places = lower_lists(call, lists, y.size(0), IndexArgument::places);
  }
  plan.grid = {.tokens = tokens,
               .parts = {{1, static_cast<int32_t>(width)}},
               .dtype = y.dtype,
               .traffic = (plan.top_k + (shared != nullptr ? 2 : 1)) * size_of(y.dtype)};
  call.launch(plan);
}

}  // namespace mortar
