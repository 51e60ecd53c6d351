// Random calls. MORTAR_TEST_CASES sets how many, and MORTAR_TEST_SEED the first seed.
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <string>

#include "support/damage.hpp"
#include "testing.hpp"

namespace mortar::test {
namespace {

uint64_t from_environment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

/// Damages one argument at random. False if that damage does not apply to it.
bool damage_is_refused(Case& test, reference::Random& random) {
  const auto name =
      std::next(test.arguments.begin(), random.below(std::ssize(test.arguments)))->first;
  const Damage& damage = all_damages()[random.below(std::ssize(all_damages()))];
  if (!damage.apply(test, name)) return false;
  EXPECT_TRUE(is_refused(test, damage.blames_argument ? name : ""))
      << name << " with " << damage.description;
  return true;
}

TEST(Properties, EachCallIsRightEverywhereOrRefusedUntouched) {
  const std::vector<Op> operators = all_operators();
  const uint64_t first_seed = from_environment("MORTAR_TEST_SEED", 1000);
  const uint64_t count = from_environment("MORTAR_TEST_CASES", 200 * operators.size());
  ASSERT_GT(count, 0U);
  uint64_t valid = 0;
  uint64_t refused = 0;
  uint64_t digest = 0;
  for (uint64_t seed = first_seed; seed < first_seed + count && !HasFailure(); ++seed) {
    SCOPED_TRACE("MORTAR_TEST_CASES=1 MORTAR_TEST_SEED=" + std::to_string(seed));
    const Recipe recipe = random_recipe(operators[seed % operators.size()], seed);
    Case test(recipe);
    const Outcome outcome = test.check();
    ASSERT_TRUE(is_right(test, outcome));
    digest = reference::mix(digest, outcome.hash);

    // The same values in plain buffers on the CPU give the same bits.
    Case plain(with(recipe,
                    [](Recipe& r) {
                      r.placement = Placement::contiguous;
                      r.in_place = r.interleaved = false;
                    }),
               Device::cpu());
    ASSERT_TRUE(is_same(plain, plain.check(), outcome.hash));

    ++valid;
    reference::Random random(seed);
    refused += static_cast<int>(damage_is_refused(test, random));
  }
  // Runs with the same seeds print the same digest on every back end.
  std::printf("properties: %" PRIu64 " valid cases, %" PRIu64 " refused, digest %016" PRIx64 "\n",
              valid, refused, digest);
}

}  // namespace
}  // namespace mortar::test
