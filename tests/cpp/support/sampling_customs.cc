#include <algorithm>
#include <iterator>

#include "support/customs.hpp"

namespace mortar::test {
namespace {

std::vector<Recipe> filter_variants(const Recipe& plain) {
  std::vector<Recipe> all;
  const auto add = [&](Scalars options) -> Recipe& {
    all.push_back(plain);
    all.back().options = std::move(options);
    return all.back();
  };
  add({{"top_k", 7}, {"temperature", 1.5}});
  add({{"top_p", 0.9}, {"temperature", 0.7}});
  add({{"min_p", 0.05}}).extras = {"mask"};
  const Scalars penalties = {
      {"repetition_penalty", 1.3}, {"frequency_penalty", 0.4}, {"presence_penalty", 0.6}};
  add(penalties).extras = {"prompt_ids", "output_ids"};
  Recipe& everything = add(penalties);
  everything.options.insert({{"top_k", 50}, {"top_p", 0.3}, {"soft_cap", 30}});
  everything.extras = {"mask", "N", "prompt_ids", "output_ids", "prompt_counts", "output_counts"};
  everything.weight = true;
  everything.scale_kind = ScaleKind::tensor;
  everything.index_dtype = DType::i64;
  return all;
}

std::vector<Recipe> sampling_variants(Op op) {
  const Recipe plain{.op = op, .weight = false};
  std::vector<Recipe> all = {
      with(plain, [](Recipe& r) { r.options["temperature"] = 0; }),
      with(plain, [](Recipe& r) { r.scale_kind = ScaleKind::tensor; }),
  };
  const Signature& signature = signature_of(op);
  if (signature.find("top_k") != nullptr) {
    std::ranges::copy(filter_variants(plain), std::back_inserter(all));
  } else {
    all.push_back(with(plain, [](Recipe& r) { r.options["soft_cap"] = 2; }));
  }
  if (op == Op::logprobs) all[0].without = {"ids"};
  if (op != Op::logprobs && op != Op::sample) all.back().types["out"] = DType::f32;
  return all;
}

/// A mask may end before the row does, or after it.
std::optional<int64_t> free_size(const Recipe& r, std::string_view symbol) {
  const int64_t number = r.width + r.tokens + 2;
  if (symbol == "words") return std::max<int64_t>((r.width + 31) / 32 + number % 3 - 1, 1);
  if (symbol == "top") return std::min(r.width, 1 + number * 4 % 23);
  if (symbol == "prompt") return 1 + number * 11 % 40;
  if (symbol == "output") return 1 + number * 7 % 150;
  return std::nullopt;
}

void finish(Invocation& call, const Allocate& allocate) {
  const auto has = [&](std::string_view name) { return call.arguments.contains(name); };
  const auto leave_out = [&](std::string_view name) {
    call.arguments.erase(name);
    call.numbers.erase(name);
  };
  if (!has("output_ids") && !has("output_counts")) {
    leave_out("frequency_penalty");
    leave_out("presence_penalty");
    if (!has("prompt_ids") && !has("prompt_counts")) leave_out("repetition_penalty");
  }
  reference::Random random(call.recipe.seed);
  for (const char* name : {"seeds", "positions"}) {
    const reference::Row row = reference::row_of(call.find(name));
    for (int64_t i = 0; i < row.width; ++i) row.set_bits(i, random.bits());
  }
  const MutableView logits = call["logits"];
  if (!logits.device.is_gpu()) return;
  const int64_t bytes = sampling_workspace_bytes(logits.size(0), logits.size(1),
                                                 has("prompt_ids") || has("output_ids"));
  call.arguments["workspace"] = {
      allocate(DType::u8, {(bytes + 15) / 16 * 16}, Placement::contiguous, 1), true};
}

[[maybe_unused]] const bool kSamplingCustoms = set_customs(
    {Op::sample, Op::filter_logits, Op::logprobs, Op::softmax, Op::log_softmax},
    {.widest = kMaxVocabulary, .variants = sampling_variants, .size = free_size, .finish = finish});

}  // namespace
}  // namespace mortar::test
