// One flat call: positional tensors and scalars, outputs included.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "flat/source.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"
#include "object.hpp"
#include "ops/operator.hpp"
#include "torch.hpp"

namespace mortar::python {

/// Who makes a call, which tells what has been seen to already.
enum class Caller {
  program,     ///< A call that PyTorch's dispatcher has to see is read, but not run.
  dispatcher,  ///< Autograd, modes and subclasses have had their turn.
  graph,       ///< Inductor's code, whose tensors were checked when it was traced, and which
               ///< tells autograd of its writes itself. It may give a view as a tuple.
};

/// Python's arguments, as a source for the bindings of flat/operators.hpp.
class ArgumentReader {
 public:
  ArgumentReader(const char* operator_name, std::span<PyObject* const> arguments, Caller caller)
      : operator_name_(operator_name), arguments_(arguments), caller_(caller) {}

  // None is an absent view in all four. The library refuses that where it needs the argument.
  View input(const char* name) { return array(name, false); }
  View optional_input(const char* name) { return array(name, false); }
  MutableView output(const char* name) { return array(name, true); }
  MutableView optional_output(const char* name) { return array(name, true); }

  float number(const char* name);
  std::optional<float> optional_number(const char* name);
  int64_t integer(const char* name);
  std::optional<int64_t> optional_integer(const char* name);
  uint32_t bit_set(const char* name);
  bool flag(const char* name);
  /// The dispatcher leaves out the last arguments where they have their defaults.
  [[nodiscard]] bool gives(const char* /*name*/, const char* /*standard*/) const {
    return position_ < arguments_.size();
  }
  /// None is all zeros.
  std::array<int64_t, 3> optional_triple(const char* name);

  template <class Enum, size_t kCount>
  Enum choice(const char* name, const std::array<flat::Named<Enum>, kCount>& choices) {
    const Argument argument = next(name, "str");
    const std::string_view given = text_or_empty(argument.object);
    for (const auto& choice : choices) {
      if (given == choice.name) return choice.value;
    }
    std::string names;
    for (const auto& choice : choices) names.append(", '").append(choice.name).append("'");
    argument.refuse_value("one of" + names.substr(1));
  }

  template <class Work, class... Arguments>
  void run(const Layout& largest, const Work& work, const Arguments&... arguments) {
    if (!is_ready()) return;
    Context context = torch::context_for(largest.device);
    // A program on arrays may have inherited PyTorch's pool by a fork that mortar never saw.
    if (numpy_argument_ != nullptr) context.parallel_for = nullptr;
    if (is_long(largest)) {
      without_gil([&] { work(arguments..., context); });
    } else {
      work(arguments..., context);
    }
    if (written_count_ > 0) torch::mark_written({written_.data(), written_count_});
  }

  [[nodiscard]] bool detoured() const { return detoured_; }

 private:
  static bool is_long(const Layout& largest);
  static std::string_view text_or_empty(PyObject* object);

  Argument next(const char* name, const char* type);
  MutableView array(const char* name, bool written);
  MutableView tensor(const Argument& argument, bool written);
  void examine(const Argument& tensor);
  MutableView window(const Argument& argument);
  [[nodiscard]] bool is_ready() const;

  const char* operator_name_;
  std::span<PyObject* const> arguments_;
  Caller caller_;
  size_t position_ = 0;

  bool detoured_ = false;
  std::optional<bool> grad_enabled_;  // Asked at the first tensor.
  const char* numpy_argument_ = nullptr;
  std::array<PyObject*, kMostWrittenViews> written_{};
  size_t written_count_ = 0;

  // Windows mostly lie in one buffer.
  PyObject* last_buffer_ = nullptr;
  torch::Start last_start_{};
};

}  // namespace mortar::python
