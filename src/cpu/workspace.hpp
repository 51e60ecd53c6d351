// Who owns a CPU call's scratch memory, and for how long.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace mortar::cpu {

/// Scratch for each task of one call. The calling thread keeps it for its next call, which then
/// allocates nothing, unless a task needs more than kMostKeptBytes.
class Workspace {
 public:
  /// Enough for rows as wide as any vocabulary.
  static constexpr int64_t kMostKeptBytes = int64_t{8} << 20;

  /// A call may hold one of each.
  enum class Use { tasks, order };

  /// Throws std::bad_alloc. Pages that no kernel touches cost nothing.
  Workspace(int64_t tasks, int64_t floats_per_task, Use use = Use::tasks);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// It starts on a cache line, and holds whatever an earlier call left.
  [[nodiscard]] float* of_task(int64_t task) const { return first_ + task * stride_; }

 private:
  struct Free {
    void operator()(void* memory) const;
  };
  struct Block {
    std::unique_ptr<void, Free> memory;
    size_t bytes = 0;
  };

  int64_t stride_;
  float* first_ = nullptr;
  Block block_;
  Block* home_ = nullptr;  ///< Where block_ goes back to; null if the memory is mapped instead.
  size_t mapped_bytes_ = 0;
};

}  // namespace mortar::cpu
