// The driver of llama.cpp's sampler chain, which takes one row of f32 logits at a time.

#include <llama.h>

#include <memory>
#include <vector>

#include "driver.hpp"

namespace bench {
namespace {

using Chain = std::shared_ptr<llama_sampler>;

/// In llama.cpp's own order, which puts the temperature last.
Chain chain_for(const Arguments& arguments, int64_t row) {
  Chain chain(llama_sampler_chain_init(llama_sampler_chain_default_params()), llama_sampler_free);
  const auto add = [&](llama_sampler* step) { llama_sampler_chain_add(chain.get(), step); };
  if (const mortar::MutableView history = arguments.view("output_ids")) {
    add(llama_sampler_init_penalties(
        static_cast<int32_t>(history.size(1)), arguments.get("repetition_penalty"),
        arguments.get("frequency_penalty"), arguments.get("presence_penalty")));
    const int64_t* ids = static_cast<const int64_t*>(history.data) + row * history.stride(0);
    for (int64_t entry = 0; entry < history.size(1); ++entry) {
      if (ids[entry] >= 0) llama_sampler_accept(chain.get(), static_cast<llama_token>(ids[entry]));
    }
  }
  if (arguments.get("temperature") == 0) {
    add(llama_sampler_init_greedy());
    return chain;
  }
  add(llama_sampler_init_top_k(arguments.get<int32_t>("top_k")));
  add(llama_sampler_init_top_p(arguments.get("top_p"), 1));
  add(llama_sampler_init_temp(arguments.get("temperature")));
  add(llama_sampler_init_dist(static_cast<uint32_t>(row)));
  return chain;
}

}  // namespace

// Each row does what llama_sampler_sample() does once it has a context's logits.
Deferred bind(const std::string& /*layer*/, const std::string& /*operation*/,
              const Arguments& arguments) {
  const mortar::MutableView logits = arguments.view("logits");
  const mortar::MutableView out = arguments.view("out");
  std::vector<Chain> chains(logits.size(0));
  for (int64_t row = 0; row < logits.size(0); ++row) chains[row] = chain_for(arguments, row);
  return [=, candidates = std::vector<llama_token_data>(logits.size(1))]() mutable {
    for (int64_t row = 0; row < logits.size(0); ++row) {
      const float* values = static_cast<const float*>(logits.data) + row * logits.stride(0);
      for (llama_token id = 0; id < std::ssize(candidates); ++id)
        candidates[id] = {id, values[id], 0};
      llama_token_data_array left{candidates.data(), candidates.size(), -1, false};
      llama_sampler_apply(chains[row].get(), &left);
      static_cast<int64_t*>(out.data)[row * out.stride(0)] = left.data[left.selected].id;
    }
  };
}

}  // namespace bench
