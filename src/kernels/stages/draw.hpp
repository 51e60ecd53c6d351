// The Gumbel-max draw. A token's noise is a hash, whose leading bits bound it, so logarithms are
// taken only for the few tokens that could win.
#pragma once

#include <cstdint>

#include "kernels/stages/filters.hpp"

namespace mortar::MORTAR_BACKEND {

/// MurmurHash3_x86_32, with a hash seed of 0, of the seed's halves, the position and a token. Its
/// rotation of state ^ word is taken on each, so that a token's term is the same for every seed.
class TokenHash {
 public:
  struct Terms {
    template <class At>
    MORTAR_FN auto operator()(At at) const {
      // The lanes' products are constants.
      return from_bits(
          term_of(lane_numbers(As<typename At::Words>{}, 0) * kFirst + at.column * kFirst));
    }
  };

  MORTAR_FN TokenHash(uint64_t seed, uint64_t position) {
    auto absorb = [this](uint64_t word) {
      rotated_ = first_word(
          rotated_left<13>(absorbed(term_of(Word(static_cast<uint32_t>(word) * kFirst)))));
    };
    absorb(seed);
    absorb(seed >> 32);
    absorb(position);
  }

  /// The hash before its last step, which changes only the low 16 bits.
  template <class V>
  MORTAR_FN auto unfinished(V terms) const {
    auto h = absorbed(bits(terms)) ^ 16U;
    h = (h ^ (h >> 16)) * 0x85EBCA6BU;
    return (h ^ (h >> 13)) * 0xC2B2AE35U;
  }

  template <class W>
  MORTAR_FN static W finished(W h) {
    return h ^ (h >> 16);
  }

 private:
  static constexpr uint32_t kFirst = 0xCC9E2D51;

  template <class W>
  MORTAR_FN static W term_of(W product) {
    return rotated_left<13>(rotated_left<15>(product) * 0x1B873593U);
  }

  template <class W>
  MORTAR_FN W absorbed(W term) const {
    W h = term ^ rotated_;
    return (h << 2) + h + 0xE6546B64U;
  }

  uint32_t rotated_ = 0;
};

/// -ln(-ln(1 - u)), with u = (h + ½) / 2^32. Both u and 1 - u come from the integer, so neither is
/// 0.
template <class W>
MORTAR_FN auto gumbel_noise(W h) {
  auto fraction = [](W word) {
    return fma(to_float(word >> 8), 0x1p-24F, fma(to_float(word & 0xFFU), 0x1p-32F, 0x1p-33F));
  };
  auto log_of_rest = log_of_sum(fraction(h ^ 0xFFFFFFFFU), 0.0F - fraction(h));
  return 0.0F - log_of(near_power(0.0F - log_of_rest));
}

inline constexpr float kMostNoise = 23;

/// At least the noise of any hash with these top 16 bits. Noise is below -ln u, and a float's bits,
/// as a number, are below its logarithm.
template <class W>
MORTAR_FN auto noise_bound(W h) {
  auto scaled_u = to_float(h >> 16) + 0x1p-17F;
  return fma(to_float(bits(scaled_u)), static_cast<float>(-kLn2 * 0x1p-23),
             static_cast<float>(kLn2 * (kExponentBias + 16) + 0.001));
}

/// A step: the key of the token above the floor whose logit and noise have the largest sum.
MORTAR_FN Key draw(auto& logits, Distribution distribution, TokenHash hash) {
  auto score = [=](auto x, auto noise) {
    return fma(distribution.distance(x), distribution.to_nats.high, noise);
  };
  const int best = column_of(logits.best);
  const float best_noise =
      first_lane(gumbel_noise(hash.finished(hash.unfinished(TokenHash::Terms{}(one_lane(best))))));

  auto challenge = [&](Chunk chunk, Totals& leader) {
    auto may_win = [&](float noise) {
      return first_lane(score(Float(logits.top(chunk)), noise)) >= value_of(leader.first);
    };
    if (!logits.may_pass(chunk, logits.floor) || !may_win(kMostNoise)) return;
    if (logits.note(chunk) == kInfinity) {
      auto lesser = [](Word a, Word b) { return min(a, b); };
      auto terms = logits.row.remembered(chunk, TokenHash::Terms{});
      Word least = UINT32_MAX;
      logits.row.for_each_step(
          chunk, [&](auto at) { least = min(least, fold(hash.unfinished(terms(at)), lesser)); });
      logits.note(chunk) = first_lane(noise_bound(Word(across_lanes(least, lesser))));
    }
    const float most = logits.note(chunk);
    if (!may_win(most)) return;
    auto x = logits.values(chunk);
    logits.row.for_each_step(chunk, [&](auto at) {
      const float to_beat = just_below(value_of(leader.first));
      if (!any(to_beat < score(x(at), most))) return;
      auto h = hash.unfinished(TokenHash::Terms{}(at));
      if (!any(to_beat < score(x(at), noise_bound(h)))) return;
      auto scores = score(x(at), gumbel_noise(hash.finished(h)));
      auto lead = [&](int column, uint32_t rank) {
        leader.first = larger(leader.first, key_of(rank, column));
      };
      for_each_lane(to_beat < scores, at.column, lead, rank_of(scores));
    });
  };
  const int winner =
      column_of(logits.row.reduce(Combine::largest, {key_of(best_noise, best)}, challenge).first);
  return winner == best ? logits.best : logits.key_at(winner);
}

/// The draw among the tokens that top_p keeps, without finding them. A winner is among them if the
/// better tokens weigh less than is kept. If not, they all are better, so those are drawn from
/// again.
MORTAR_FN Key draw_within_top_p(auto& logits, Distribution distribution, TokenHash hash) {
  const float share = logits.settings.top_p;
  const Key floor = logits.floor;
  uint64_t total = 0;
  Key winner = floor;
  for (bool kept = false; !kept;) {
    logits.floor = winner;
    winner = draw(logits, distribution, hash);
    logits.floor = floor;
    if (share == 1 || winner == logits.best) break;
    auto [ahead, nearby] = logits.row.reduce(Combine::sum, {}, [&](Chunk chunk, Totals& sums) {
      if (!logits.may_pass(chunk, winner)) return;
      sums = combined(Combine::sum, sums,
                      weigh_ahead(logits, distribution, chunk, winner, total == 0));
    });
    if (total == 0) {
      // Often the mass of those few chunks already decides.
      if (ahead < share_of(nearby, share)) break;
      total = nearby + total_mass(logits, distribution,
                                  [&](Chunk chunk) { return !logits.may_pass(chunk, winner); });
    }
    kept = ahead < share_of(total, share);
  }
  return winner;
}

}  // namespace mortar::MORTAR_BACKEND
