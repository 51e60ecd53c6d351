// The noise of `sample`, measured from outside by seeds that give a token a chosen hash.
#include <algorithm>
#include <bit>

#include "reference/noise.hpp"
#include "sampling_cases.hpp"

namespace mortar::test {
namespace {

using reference::gumbel_noise;
using reference::scrambled;
using reference::token_hash;

/// Modulo 2^32, by Newton's method.
constexpr uint32_t inverse_of(uint32_t odd) {
  uint32_t inverse = odd;
  for (int step = 0; step < 4; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

/// The seed that gives `token` this hash at position 0: MurmurHash3, backwards.
uint32_t seed_for(uint32_t hash, uint32_t token) {
  uint32_t h = (hash ^ hash >> 16) * inverse_of(0xC2B2AE35);
  h = (h ^ h >> 13 ^ h >> 26) * inverse_of(0x85EBCA6B);
  h = h ^ h >> 16 ^ 16;
  for (const uint32_t word : {token, 0U, 0U, 0U}) {
    h = std::rotr((h - 0xE6546B64) * inverse_of(5), 13) ^ scrambled(word);
  }
  return std::rotr(h * inverse_of(0x1B873593), 15) * inverse_of(0xCC9E2D51);
}

/// Beside each power of two, from either end; and on the CPU, the largest noise that a value of the
/// top 16 bits can have, since the kernel bounds the noise by those.
std::vector<uint32_t> telling_hashes() {
  std::vector<uint32_t> hashes;
  for (int bit = 0; bit < 32; ++bit) {
    for (const uint32_t hash : {(1U << bit) - 1, 1U << bit})
      hashes.insert(hashes.end(), {hash, ~hash});
  }
  for (uint32_t top = 1; top < 65536 && !test_device().is_gpu(); top += top < 2048 ? 1 : 29) {
    hashes.push_back(top << 16);
  }
  return hashes;
}

/// Token 0's only rival. They are in different chunks, so that each is bounded alone.
constexpr uint32_t kRival = 256;

/// A row for each hash, which the rival gets.
class Duels : public Case {
 public:
  explicit Duels(const std::vector<uint32_t>& hashes)
      : Case(on_logits(Op::sample, std::ssize(hashes), kRival + 1, {{"positions", 0}})) {
    Values seeds;
    for (const uint32_t hash : hashes) {
      seeds.push_back(seed_for(hash, kRival));
      EXPECT_EQ(token_hash(seed_for(hash, kRival), 0, kRival), hash);
    }
    give(*this, "seeds", DType::i64, {std::ssize(seeds)}, seeds);
    fill(find("logits"), kDropped);
    fill(find("logits").select(1, 0), 0);
  }

  [[nodiscard]] MutableView rivals() const { return find("logits").select(1, kRival); }
};

/// The rival wins by the margin, or loses by it. So its noise is accurate, and no bound hides it.
TEST(SamplingNoise, IsAccurateAndWithinItsBounds) {
  const std::vector<uint32_t> hashes = telling_hashes();
  Duels test(hashes);
  for (const double margin : {8e-6, -8e-6}) {
    reference::generate(test.rivals(), [&](int64_t row) {
      const uint32_t first = token_hash(seed_for(hashes[row], kRival), 0, 0);
      return gumbel_noise(first) - gumbel_noise(hashes[row]) + margin;
    });
    const Values ids = launched(test);
    for (size_t row = 0; row < ids.size(); ++row) {
      ASSERT_EQ(ids[row], margin > 0 ? kRival : 0) << "hash " << hashes[row];
    }
  }
}

TEST(SamplingFaults, NoNoiseIsInfinite) {
  Duels test({0, UINT32_MAX});
  fill(test.rivals(), -30);
  EXPECT_EQ(result_of(test), (Values{0, 0}));
  fill(test.rivals(), 30);
  EXPECT_EQ(result_of(test), (Values{kRival, kRival}));
  give(test, "mask", DType::i32, {2, kRival / 32 + 1}, {1, 0, 0, 0, 0, 0, 0, 0, 0});
  EXPECT_EQ(result_of(test), (Values{0, 0}));
}

/// Other back ends give the CPU's bits.
TEST(OnCpuSampling, DrawsPassAChiSquaredTest) {
  constexpr int64_t kDraws = 40'000;
  constexpr int64_t kWidth = 300;
  constexpr int64_t kKept = 41;
  // The value that 40 degrees of freedom pass once in 10,000 times.
  constexpr double kLimit = 82.06;
  const auto logit = [](int64_t token) { return static_cast<double>(token * 7 % kWidth) / 16; };
  Values weights(kWidth);
  double total = 0;
  double kept = 0;
  for (int64_t token = 0; token < kWidth; ++token) {
    const double weight = std::exp(logit(token) / 1.25);
    total += weight;
    if (token * 7 % kWidth >= kWidth - kKept) kept += weights[token] = weight;
  }
  const Scalars filters[] = {{{"top_k", kKept}}, {{"top_p", kept / total - 1e-3}}};
  for (const char* counter : {"seeds", "positions"}) {
    for (const Scalars& filter : filters) {
      Case test(on_logits(Op::sample, 1, kWidth, filter), Device::cpu());
      test.numbers["temperature"] = 1.25;
      reference::generate(test["logits"], logit);
      test["logits"].shape[0] = kDraws;
      test["logits"].strides[0] = 0;
      test["out"] = test.arena.allocate(DType::i64, {kDraws});
      give(test, counter, DType::i32, {kDraws}, {0});
      reference::generate(test[counter], [](int64_t row) { return row; });

      Values counts(kWidth);
      for (const double id : launched(test)) ++counts.at(static_cast<size_t>(id));
      double statistic = 0;
      for (int64_t token = 0; token < kWidth; ++token) {
        const double wanted = kDraws * weights[token] / kept;
        ASSERT_EQ(counts[token] > 0, wanted > 0) << "token " << token;
        if (wanted > 0) statistic += std::pow(counts[token] - wanted, 2) / wanted;
      }
      EXPECT_LT(statistic, kLimit) << counter << ", " << describe(test.recipe);
    }
  }
}

}  // namespace
}  // namespace mortar::test
