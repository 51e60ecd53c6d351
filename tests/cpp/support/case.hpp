// A call with its own memory, and the judgement of what it did there.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "reference/expected.hpp"
#include "support/arena.hpp"
#include "support/backend.hpp"
#include "support/invocation.hpp"
#include "support/recipe.hpp"

namespace mortar::test {

struct Outcome {
  std::string error;    ///< The message, if the call threw Error.
  std::string problem;  ///< Empty if memory holds just what the reference expects.
  reference::Verdict verdict;
  uint64_t hash = 0;

  [[nodiscard]] bool is_right() const { return error.empty() && problem.empty(); }
};

class Case : public Invocation {
 public:
  explicit Case(const Recipe& plan, Device where = test_device());

  /// Makes the call and waits for it, or does `action` in its place, and judges the result.
  Outcome check(const Context& context = {});
  Outcome check(const std::function<void()>& action);

  /// Puts memory back as the last check found it, does `action`, and judges that by the same rules.
  Outcome repeat(const std::function<void()>& action);

  /// Makes a call that must write nothing: any change to memory is a problem.
  Outcome check_refusal();

  Device device;
  Arena arena;

 private:
  reference::Expected expected_;
};

}  // namespace mortar::test
