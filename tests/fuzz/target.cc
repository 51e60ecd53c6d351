/// The fuzz target: an input's first byte picks the operator, and the rest shape its call.
#include "target.hpp"

#include <array>
#include <iomanip>
#include <iostream>
#include <map>
#include <string>

#include "trial.hpp"

namespace mortar::fuzz {
namespace {

/// Counts each operator's calls, and prints them at exit to show how far the inputs got.
class Tally {
 public:
  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;

  ~Tally() {
    for (const auto& [name, calls] : counts_) {
      std::cout << std::setw(28) << name << std::setw(10) << calls[1] << " accepted"
                << std::setw(10) << calls[0] << " refused\n";
    }
  }

  void count(test::Op op, bool accepted) { ++counts_[test::name_of(op)][accepted ? 1 : 0]; }

 private:
  std::map<std::string, std::array<int64_t, 2>> counts_;
};

}  // namespace
}  // namespace mortar::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static mortar::fuzz::Tally tally;
  mortar::fuzz::Trial trial({data, size});
  tally.count(trial.op(), trial.run());
  return 0;
}
