// A driver is a library that `mortar bench` loads to time calls made from native code. Python
// describes each workload by the names of its arguments, so workloads are defined once, and every
// contender shares one process, one thread count and the same buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <type_traits>

#include "mortar/view.hpp"

namespace bench {

/// One call's arguments under their Python names. Members and tuples are dotted ("rope.cos",
/// "out.0"), and a choice among names is its enumerator's number.
struct Arguments {
  std::map<std::string, mortar::MutableView> views;
  std::map<std::string, double> numbers;

  /// An absent view if there is none.
  [[nodiscard]] mortar::MutableView view(const std::string& name) const {
    return views.contains(name) ? views.at(name) : mortar::MutableView{};
  }

  /// Zero if there is none.
  template <class T = float>
  [[nodiscard]] T get(const std::string& name) const {
    const double number = numbers.contains(name) ? numbers.at(name) : 0;
    if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(static_cast<std::underlying_type_t<T>>(number));
    } else {
      return static_cast<T>(number);
    }
  }
};

using Call = std::function<void()>;

/// `function`, to be called with copies of `values` that are made now, outside the timing.
template <class Function, class... Values>
Call deferred(Function function, const Values&... values) {
  return [=] { function(values...); };
}

/// The call of `operation` through `layer`, or an empty one if there is none. Each driver has its
/// own definition.
Call bind(const std::string& layer, const std::string& operation, const Arguments& arguments);

Call bind_cpp(const std::string& operation, const Arguments& arguments);
Call bind_c(const std::string& operation, const Arguments& arguments);

}  // namespace bench
