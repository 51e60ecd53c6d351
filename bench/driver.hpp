// A driver is a library that `mortar bench` loads to time calls made from native code. Python
// describes each workload by the names of its arguments, so workloads are defined once, and every
// contender shares one process, one thread count and the same buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "mortar/view.hpp"

namespace bench {

/// One call's arguments by name. The members of a list are dotted, as in "sections.0".
struct Arguments {
  std::map<std::string, mortar::MutableView> views;
  std::map<std::string, double> numbers;
  std::map<std::string, std::string> texts;

  /// An absent view if there is none.
  [[nodiscard]] mortar::MutableView view(const std::string& name) const {
    return views.contains(name) ? views.at(name) : mortar::MutableView{};
  }

  /// Zero if there is none.
  template <class T = float>
  [[nodiscard]] T get(const std::string& name) const {
    return static_cast<T>(numbers.contains(name) ? numbers.at(name) : 0);
  }
};

using Deferred = std::function<void()>;

/// `function`, to be called with copies of `values` that are made now, outside the timing.
template <class Function, class... Values>
Deferred deferred(Function function, const Values&... values) {
  return [=] { function(values...); };
}

/// The call of `operation` through `layer`, or an empty one if there is none. Each driver has its
/// own definition.
Deferred bind(const std::string& layer, const std::string& operation, const Arguments& arguments);

Deferred bind_cpp(const std::string& operation, const Arguments& arguments);

}  // namespace bench
