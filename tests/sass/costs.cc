// Prints what the main kernels' SASS does in typical bf16 calls, as a Markdown table. An argument
// keeps the calls whose names contain it. It fails if a result is wrong.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "sass/tally.hpp"
#include "support/case.hpp"

namespace mortar::test {
namespace {

// An H100 SXM: each of 132 multiprocessors issues 128 thread instructions a cycle at up to 1.98
// GHz, and its memory moves up to 3.35 TB/s.
constexpr double kInstructionsPerByte = 132 * 128 * 1.98e9 / 3.35e12;

struct Workload {
  std::string name;
  Recipe recipe;
  double bytes;  ///< Read and written for an element, without weights, tables and scales.
};

std::vector<Workload> workloads() {
  std::vector<Workload> all;
  const auto add = [&](const char* name, Op op, double bytes, const Recipe& like) -> Recipe& {
    all.push_back({name, like, bytes});
    all.back().recipe.op = op;
    return all.back().recipe;
  };
  const Recipe row{
      .weight_dtype = DType::bf16, .tokens = 32, .width = 4096, .quant = {.group = 128}};
  add("RMSNorm", Op::rms_norm, 4, row);
  add("RMSNorm with a residual", Op::rms_norm, 8, row).residual = ResidualKind::in_place;
  add("LayerNorm", Op::layer_norm, 4, row);
  const Recipe many = with(row, [](Recipe& recipe) { recipe.tokens = 512; });
  add("SwiGLU", Op::gated_activation, 6, many);
  add("GeGLU, tanh", Op::gated_activation, 6, many).options["activation"] = Activation::gelu_tanh;
  add("GeGLU, erf", Op::gated_activation, 6, many).options["activation"] = Activation::gelu;
  add("Quantise to e4m3", Op::quantize, 3, row);
  add("Quantise to MXFP8", Op::quantize, 3, row).quant = {.format = Format::mxfp8};
  add("Quantise to NVFP4", Op::quantize, 2.5, row).quant = {.format = Format::nvfp4};
  add("Dequantise e4m3", Op::dequantize, 3, many);
  add("RMSNorm to e4m3", Op::rms_norm_quantize, 3, row);
  add("RMSNorm with a residual to e4m3", Op::rms_norm_quantize, 7, row).residual =
      ResidualKind::in_place;
  add("SwiGLU to e4m3", Op::gated_activation_quantize, 5, row);

  Recipe heads{.weight_dtype = DType::bf16,
               .tokens = 32,
               .heads = 32,
               .kv_heads = 8,
               .second_width = 128,
               .without = {"k_out"}};
  heads.rope.dim = 128;
  add("RoPE", Op::apply_rope, 4, heads);
  add("Q/K norm and RoPE", Op::qk_norm_rope, 4, heads);
  add("Q/K norm, RoPE and cache", Op::qk_norm_rope_cache, 4, heads);
  add("Cache write", Op::write_kv_cache, 4, heads);
  add("Cache write to e4m3", Op::write_kv_cache, 3, heads).cache_dtype = DType::e4m3;
  add("MLA", Op::mla_norm_rope_cache, 4, {.weight_dtype = DType::bf16, .tokens = 32, .width = 512});
  add("Indexer", Op::indexer_rope_quantize_cache, 3, {.tokens = 32, .heads = 64});
  return all;
}

int64_t elements_of(const Invocation& call) {
  int64_t total = 0;
  for (const char* name : {"x", "gate", "q", "k", "v", "latent", "k_rope"}) {
    const MutableView view = call.find(name);
    if (!view) continue;
    total += std::accumulate(view.shape.begin(), view.shape.begin() + view.rank, int64_t{1},
                             std::multiplies());
  }
  return total > 0 ? total : call.recipe.tokens * call.recipe.width;
}

void print_row(const Workload& workload) {
  sass::Tally tally;
  sass::current_tally = &tally;
  Case test(workload.recipe);
  const Outcome outcome = test.check();
  sass::current_tally = nullptr;
  if (!outcome.is_right()) throw std::runtime_error(outcome.error + outcome.problem);

  double issued = 0;
  for (const auto& [warp, visits] : tally.visits) {
    issued += 32.0 * std::accumulate(visits.begin(), visits.end(), 0);
  }
  double bytes = 0;
  for (const auto& [width, moved] : tally.bytes_by_width) bytes += moved;
  std::ranges::sort(tally.waits);
  std::printf("| %s | %d | %ld | %.0f%% | %d | %.1f | %.0f |\n", workload.name.c_str(),
              tally.kernel->registers, tally.stack_accesses, 100 * tally.bytes_by_width[16] / bytes,
              tally.waits[tally.waits.size() * 3 / 4], issued / elements_of(test),
              workload.bytes * kInstructionsPerByte);
}

}  // namespace
}  // namespace mortar::test

int main(int argc, char** argv) try {
  std::puts(
      "| Call | Registers | Local accesses | Bytes moved 16 at a time | Waits | Instructions "
      "| "
      "Allowed |\n"
      "|---|--:|--:|--:|--:|--:|--:|");
  int printed = 0;
  for (const auto& workload : mortar::test::workloads()) {
    if (argc > 1 && workload.name.find(argv[1]) == std::string::npos) continue;
    mortar::test::print_row(workload);
    ++printed;
  }
  if (printed == 0) throw std::runtime_error("no call has that name");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
