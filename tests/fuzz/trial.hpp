/// One fuzzed call: a valid one, in buffers that the Trial owns, with some arguments then damaged.
/// It is made through the C interface, and every byte is checked afterwards.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "reference/random.hpp"
#include "support/invocation.hpp"

namespace mortar::fuzz {

using Buffer = std::vector<uint8_t>;

class Trial {
 public:
  /// Each choice takes a byte of `input`, or 0 once that has run out.
  explicit Trial(std::span<const uint8_t> input);

  [[nodiscard]] test::Op op() const { return call_.recipe.op; }
  /// Returns whether the call was accepted. Aborts, saying why, if it breaks a promise.
  bool run();

 private:
  MutableView allocate(DType dtype, const test::Shape& shape, int dense_axes);
  Buffer* buffer_holding(const View& view);
  template <class Container>
  auto& element_of(Container& container) {
    return *std::next(container.begin(), choices_.below(std::ssize(container)));
  }

  int64_t wild_integer(int64_t near);
  void damage();
  void damage_view(MutableView& view);
  void damage_index();
  void damage_option();

  [[nodiscard]] std::vector<test::Argument> arguments_in_use() const;
  void check_accepted(const std::vector<test::Argument>& arguments, std::deque<Buffer>& before);
  void require(bool condition, const char* failure) const;

  reference::Random choices_;
  std::deque<Buffer> buffers_;
  uint32_t noise_ = 1;
  test::Invocation call_;
  std::vector<View> index_views_;
};

}  // namespace mortar::fuzz
