#include "ops/lower.hpp"

namespace mortar {

void top_k_indices(const View& scores, const MutableView& out, const TopKOptions& options,
                   const Context& context) {
  Call call(Operator::top_k_indices, context);
  const Argument& values = call.input("scores", scores, kFloats).expect_rank(2, 2);
  const int64_t rows = scores.size(0);
  const int64_t columns = scores.size(1);
  TopKPlan plan;
  plan.scores = values.single_rows();
  const auto bounds = [&](const char* name, const View& view) {
    return view ? call.input(name, view, kIntegers).expect_shape({rows}).indices() : Indices{};
  };
  plan.windows = {bounds("starts", options.starts), bounds("ends", options.ends), columns, columns};
  const int64_t block_size = options.block_size;
  if (options.block_table) {
    const Argument& table =
        call.input("block_table", options.block_table, kIntegers).expect_shape({rows, kAny});
    call.expect(block_size >= 1 && block_size <= kMaxWidth, "block_size",
                static_cast<double>(block_size), "1 to 2^24");
    plan.windows.longest = std::min(table->size(1), columns) * block_size;
    if (!options.starts && !options.ends && plan.windows.longest < columns)
      table.refuse_shape("a block for every candidate");
    plan.slots = {table.indices(), Divisor(block_size), (int64_t{INT32_MAX} + 1) / block_size};
  } else {
    call.expect_absent(block_size != 0, "block_size", "it only with a block_table");
  }
  const Argument& indices = call.output("out", out, DType::i32).expect_shape({rows, kAny});
  if (out.size(1) > kMaxWidth) indices.refuse_shape("a k of at most " + std::to_string(kMaxWidth));
  plan.out = indices.number_rows();
  plan.k = static_cast<int32_t>(out.size(1));
  call.check_indices(plan.k > 0 ? rows : 0, [&](int64_t row, const auto& report) {
    const int64_t width = plan.windows(row, report).width;
    for (int64_t index = 0; block_size > 0 && index < width; index += block_size)
      plan.slots(row, index, report);
  });
  plan.needs.threads = 256;
  plan.needs.team_bytes = kSelectionBytes;
  // A row with no candidates still has its padding written.
  plan.grid = {.tokens = plan.k > 0 ? rows : 0,
               .parts = {{1, static_cast<int32_t>(std::max<int64_t>(columns, 1))}},
               .dtype = scores.dtype,
               .effort = 2,
               .traffic = 4};
  if (options.starts) call.note_unaligned();
  call.launch(plan);
}

}  // namespace mortar
