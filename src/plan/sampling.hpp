// The plans of the operators on logits.
#pragma once

#include <cstdint>

#include "plan/codes.hpp"
#include "plan/lookup.hpp"
#include "plan/plan.hpp"
#include "plan/split.hpp"

namespace mortar {

/// A number, or one for each row.
struct GivenInteger {
  Indices values;
  int64_t number = 0;

  MORTAR_SHARED int64_t operator()(int64_t row) const { return values ? values(row) : number; }
};

/// One row's options.
struct RowSettings {
  float temperature;
  float top_p;
  float min_p;
  float soft_cap;
  float repetition;
  float frequency;
  float presence;
  int64_t top_k;
  bool valid = true;
};

struct SettingsOfRows {
  GivenFloat temperature;
  GivenFloat top_p;
  GivenFloat min_p;
  GivenFloat soft_cap;
  GivenFloat repetition;
  GivenFloat frequency;
  GivenFloat presence;
  GivenInteger top_k;

  template <class Report>
  MORTAR_SHARED RowSettings operator()(int64_t row, const Report& report) const {
    constexpr float kLeast = 0x1p-126F;
    constexpr float kMost = 0x1.FFFFFEp127F;
    bool valid = true;
    auto checked = [&](const GivenFloat& given, IndexArgument argument, float least, float most)
        __attribute__((always_inline)) {
      const float value = given(row);
      if (!(value >= least && value <= most)) {
        report(argument, __builtin_bit_cast(uint32_t, value), 0);
        valid = false;
      }
      return value;
    };
    RowSettings found{checked(temperature, IndexArgument::temperature, 0, kMost),
                      checked(top_p, IndexArgument::top_p, kLeast, 1),
                      checked(min_p, IndexArgument::min_p, 0, 1),
                      checked(soft_cap, IndexArgument::soft_cap, 0, kMost),
                      checked(repetition, IndexArgument::repetition_penalty, kLeast, kMost),
                      checked(frequency, IndexArgument::frequency_penalty, -kMost, kMost),
                      checked(presence, IndexArgument::presence_penalty, -kMost, kMost),
                      top_k(row)};
    if (found.top_k < 0) report(IndexArgument::top_k, found.top_k, 0);
    found.valid = valid && found.top_k >= 0;
    return found;
  }
};

/// In all these Rows, a token is a row of logits.
struct LogitsPlan : SplitRowPlan {
  Rows logits;
  SettingsOfRows settings;
  Rows bias;
  bool masked = false;
  Indices mask;
  int64_t mask_words = 0;
  Rows prompt_counts;
  Rows output_counts;
  IndexLists prompt;
  IndexLists output;

  [[nodiscard]] MORTAR_SHARED bool has_histories() const {
    return prompt.length + output.length > 0;
  }

  /// A row's notes are three words for each chunk, then with histories one for each token.
  [[nodiscard]] MORTAR_SHARED int64_t note_bytes() const {
    const int64_t tokens = (grid.parts[0].width + kMostChunk - 1) / kMostChunk * kMostChunk;
    return 4 * (3 * tokens / kLeastChunk + (has_histories() ? tokens : 0));
  }
};

struct SamplePlan : LogitsPlan {
  GivenInteger seeds;
  GivenInteger positions;
  Rows ids;
};

struct FilterPlan : LogitsPlan {
  Rows out;
};

struct SoftmaxPlan : LogitsPlan {
  bool logarithm = false;
  Rows out;
};

struct LogprobsPlan : LogitsPlan {
  IndexLists ids;
  Rows chosen;
  Rows ranks;
  int32_t top = 0;
  Rows top_ids;
  Rows top_values;
  Rows logsumexp;
};

}  // namespace mortar
