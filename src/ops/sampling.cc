// The operators on logits.
#include <algorithm>
#include <string>
#include <utility>

#include "ops/lower.hpp"

namespace mortar {
namespace {

/// Checks the arguments that these operators share, and fills in that part of their plan.
class LogitsCall : public Call {
 public:
  LogitsCall(Operator op, const Context& context, const View& logits,
             const SamplingOptions& options, LogitsPlan& plan)
      : Call(op, context), plan_(plan) {
    const Argument& values = input("logits", logits, kFloats).expect_rank(2, 2);
    rows = logits.size(0);
    width = logits.size(1);
    if (width < 1 || width > kMaxVocabulary)
      values.refuse_shape("1 to " + std::to_string(kMaxVocabulary) + " tokens in a row");
    plan.needs.team_bytes = kSelectionBytes;
    plan.needs.stages = true;
    plan.logits = values.single_rows();
    plan.grid = {.tokens = rows,
                 .parts = {{1, static_cast<int32_t>(width)}},
                 .dtype = logits.dtype,
                 .effort = 6,
                 .traffic = 2};
    lower_settings(options);
    lower_adjustments(options);
    lower_workspace(options.workspace);
  }

  int64_t rows;
  int64_t width;

  GivenInteger integers(const char* name, const RowIntegers& option) {
    return {option.tensor ? for_each_row(name, option, kIntegers).indices() : Indices{},
            option.number.value_or(0)};
  }

  /// An output [N], which may be absent.
  Rows number_output(const char* name, const MutableView& view, DType dtype) {
    if (!view) return {};
    const Argument& values = output(name, view, dtype).expect_shape({rows});
    return {values.data, 0, values.byte_stride(0)};
  }

  Rows row_output(const MutableView& out) {
    return output("out", out, kFloats).expect_shape({rows, width}).single_rows();
  }

 private:
  template <class Number>
  const Argument& for_each_row(const char* name, const PerRow<Number>& option, Types types) {
    expect_absent(option.number.has_value(), name, "a number or a tensor, not both");
    return input(name, option.tensor, types).expect_shape({rows});
  }

  GivenFloat floats(const char* name, const RowFloats& option, float usual) {
    if (!option.tensor) return {nullptr, 0, option.number.value_or(usual)};
    const Argument& values = for_each_row(name, option, DType::f32);
    return {values.data, values.byte_stride(0), usual};
  }

  void lower_settings(const SamplingOptions& options) {
    const Penalties& penalties = options.penalties;
    SettingsOfRows& settings = plan_.settings;
    settings = {floats("temperature", options.temperature, 1),
                floats("top_p", options.top_p, 1),
                floats("min_p", options.min_p, 0),
                floats("soft_cap", options.soft_cap, 0),
                floats("repetition_penalty", penalties.repetition, 1),
                floats("frequency_penalty", penalties.frequency, 0),
                floats("presence_penalty", penalties.presence, 0),
                integers("top_k", options.top_k)};
    // Plain numbers are checked on any device.
    SettingsOfRows numbers = settings;
    bool varies = static_cast<bool>(options.top_k.tensor);
    for (GivenFloat* given :
         {&numbers.temperature, &numbers.top_p, &numbers.min_p, &numbers.soft_cap,
          &numbers.repetition, &numbers.frequency, &numbers.presence}) {
      varies = std::exchange(given->data, nullptr) != nullptr || varies;
    }
    numbers.top_k.values = {};
    const RowSettings usual = numbers(0, refuser());
    if (varies) check_indices(rows, settings);

    const bool has_output = penalties.output_ids || penalties.output_counts;
    const bool has_prompt = penalties.prompt_ids || penalties.prompt_counts;
    constexpr const char* kNeedsOutput = "it only with output_ids or output_counts";
    expect_absent(
        !has_output && !has_prompt && (usual.repetition != 1 || penalties.repetition.tensor),
        "repetition_penalty", "it only with the ids or counts of a prompt or an output");
    expect_absent(!has_output && (usual.frequency != 0 || penalties.frequency.tensor),
                  "frequency_penalty", kNeedsOutput);
    expect_absent(!has_output && (usual.presence != 0 || penalties.presence.tensor),
                  "presence_penalty", kNeedsOutput);
  }

  void lower_adjustments(const SamplingOptions& options) {
    if (options.bias) {
      const Argument& bias = input("bias", options.bias, kFloats).expect_rank(1, 2);
      plan_.bias = (bias->rank == 1 ? bias.expect_shape({width}) : bias.expect_shape({rows, width}))
                       .single_rows();
    }
    if (options.mask) {
      plan_.masked = true;
      plan_.mask = input("mask", options.mask, DType::i32).expect_shape({rows, kAny}).indices();
      plan_.mask_words = options.mask.size(1);
    }
    const auto counts = [&](const char* name, const View& view) {
      return view ? input(name, view, DType::i32).expect_shape({rows, width}).single_rows()
                  : Rows{};
    };
    const auto history = [&](const char* name, const View& view, IndexArgument argument) {
      if (!view) return IndexLists{};
      const Argument& ids = input(name, view, kIntegers).expect_shape({rows, kAny});
      if (view.size(1) > kMaxWidth)
        ids.refuse_shape("at most " + std::to_string(kMaxWidth) + " ids in a row");
      return lower_lists(*this, ids, width, argument);
    };
    const Penalties& penalties = options.penalties;
    plan_.prompt_counts = counts("prompt_counts", penalties.prompt_counts);
    plan_.output_counts = counts("output_counts", penalties.output_counts);
    plan_.prompt = history("prompt_ids", penalties.prompt_ids, IndexArgument::prompt_ids);
    plan_.output = history("output_ids", penalties.output_ids, IndexArgument::output_ids);
  }

  void lower_workspace(const MutableView& workspace) {
    plan_.needs.row_bytes = kPartialBytes + plan_.note_bytes();
    if (on_cpu() && !workspace) return;
    const Argument& memory = output("workspace", workspace, DType::u8).expect_rank(1, 1);
    if (on_cpu()) return;
    const int64_t needed = sampling_workspace_bytes(rows, width, plan_.has_histories());
    if (workspace.size(0) < needed)
      memory.refuse_shape("at least " + std::to_string(needed) + " bytes");
    if (memory.data != nullptr && workspace.stride(0) != 1)
      memory.refuse_strides("a last stride of 1");
    if (reinterpret_cast<uintptr_t>(memory.data) % 16 != 0)
      refuse("workspace", "has a misaligned address", "a multiple of 16");
    plan_.needs.workspace = memory.data;
  }

  LogitsPlan& plan_;
};

/// Whether some row may have another value than `usual`.
template <class Number>
int steps_for(const PerRow<Number>& option, Number usual, int steps) {
  return option.tensor || option.number.value_or(usual) != usual ? steps : 0;
}

SamplingOptions without_filters(const SoftmaxOptions& options) {
  return {.temperature = options.temperature,
          .soft_cap = options.soft_cap,
          .workspace = options.workspace};
}

void normalize(Operator op, const View& logits, const MutableView& out,
               const SoftmaxOptions& options, const Context& context) {
  SoftmaxPlan plan;
  const SamplingOptions all = without_filters(options);
  LogitsCall call(op, context, logits, all, plan);
  plan.logarithm = op == Operator::log_softmax;
  plan.out = call.row_output(out);
  plan.needs.steps = 2;
  call.launch(plan);
}

}  // namespace

void sample(const View& logits, const RowIntegers& seeds, const RowIntegers& positions,
            const MutableView& out, const SamplingOptions& options, const Context& context) {
  SamplePlan plan;
  LogitsCall call(Operator::sample, context, logits, options, plan);
  const bool greedy = options.temperature.number == 0.0F;
  constexpr const char* kExpected = "integers, unless temperature is the number 0";
  if (!greedy && !seeds) call.refuse("seeds", "is absent", kExpected);
  if (!greedy && !positions) call.refuse("positions", "is absent", kExpected);
  plan.seeds = call.integers("seeds", seeds);
  plan.positions = call.integers("positions", positions);
  if (!out) call.refuse("out", "is absent", "a tensor");
  plan.ids = call.number_output("out", out, DType::i64);
  plan.needs.steps =
      greedy ? 1 : 2 + steps_for<int64_t>(options.top_k, 0, 1) + steps_for(options.top_p, 1.0F, 2);
  if (greedy) plan.grid.effort = 1;
  call.launch(plan);
}

void filter_logits(const View& logits, const MutableView& out, const SamplingOptions& options,
                   const Context& context) {
  FilterPlan plan;
  LogitsCall call(Operator::filter_logits, context, logits, options, plan);
  plan.out = call.row_output(out);
  plan.needs.steps =
      1 + steps_for<int64_t>(options.top_k, 0, 1) + steps_for(options.top_p, 1.0F, 2);
  call.launch(plan);
}

void logprobs(const View& logits, const View& ids, const LogprobsOutputs& out,
              const SoftmaxOptions& options, const Context& context) {
  LogprobsPlan plan;
  const SamplingOptions all = without_filters(options);
  LogitsCall call(Operator::logprobs, context, logits, all, plan);
  if (ids || out.chosen || out.ranks) {
    plan.ids = lower_lists(call, call.input("ids", ids, kIntegers).expect_shape({call.rows}),
                           call.width, IndexArgument::ids);
  }
  plan.chosen = call.number_output("chosen", out.chosen, DType::f32);
  plan.ranks = call.number_output("ranks", out.ranks, DType::i64);
  plan.logsumexp = call.number_output("logsumexp", out.logsumexp, DType::f32);
  if (out.top_ids || out.top_values) {
    const Argument& top =
        call.output("top_ids", out.top_ids, DType::i64).expect_shape({call.rows, kAny});
    const int64_t most = std::min(call.width, kMaxTopLogprobs);
    if (top->size(1) > most) top.refuse_shape("a top of at most " + std::to_string(most));
    plan.top = static_cast<int32_t>(top->size(1));
    plan.top_ids = top.number_rows();
    plan.top_values = call.output("top_values", out.top_values, DType::f32)
                          .expect_shape(top.shape())
                          .number_rows();
  }
  plan.needs.steps = 2;
  call.launch(plan);
}

void softmax(const View& logits, const MutableView& out, const SoftmaxOptions& options,
             const Context& context) {
  normalize(Operator::softmax, logits, out, options, context);
}

void log_softmax(const View& logits, const MutableView& out, const SoftmaxOptions& options,
                 const Context& context) {
  normalize(Operator::log_softmax, logits, out, options, context);
}

}  // namespace mortar
