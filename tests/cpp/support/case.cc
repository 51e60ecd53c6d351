#include "support/case.hpp"

#include "support/customs.hpp"

namespace mortar::test {

Case::Case(const Recipe& plan, Device where) : device(where), arena(where, plan.seed) {
  static_cast<Invocation&>(*this) = build(plan, std::bind_front(&Arena::allocate, &arena));
}

Outcome Case::check(const Context& context) {
  return check([&] { launch(context); });
}

Outcome Case::check(const std::function<void()>& action) {
  expected_ = {};
  predict(expected_);
  arena.remember();
  return repeat(action);
}

Outcome Case::check_refusal() {
  expected_ = {};
  arena.remember();
  return repeat([&] { launch(); });
}

Outcome Case::repeat(const std::function<void()>& action) {
  arena.restore();
  Outcome outcome;
  try {
    action();
    synchronize(device);
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  outcome.verdict = expected_.compare();
  outcome.hash = expected_.hash();
  if (outcome.verdict.wrong > 0) {
    outcome.problem = std::to_string(outcome.verdict.wrong) + " of " +
                      std::to_string(outcome.verdict.elements) + " wrong; " +
                      outcome.verdict.first_wrong;
  } else {
    outcome.problem = arena.stray_write(expected_);
  }
  if (outcome.is_right() && !expected_.elements().empty()) {
    outcome.problem = customs_of(recipe.op).judge(*this);
  }
  return outcome;
}

}  // namespace mortar::test
