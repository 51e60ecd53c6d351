// The main driver's layers: mortar through C++, and a kernel that torch.compile generated.

#include <cstddef>
#include <utility>

#include "driver.hpp"

namespace bench {
namespace {

constexpr size_t kMaxPointers = 32;

template <size_t>
using Pointer = void*;

template <size_t... kIndex>
Deferred bind_pointers(const Arguments& arguments, std::index_sequence<kIndex...> /*indices*/) {
  if (arguments.views.size() == sizeof...(kIndex) + 1) {
    using Kernel = void (*)(Pointer<kIndex>...);
    return deferred(reinterpret_cast<Kernel>(arguments.view("kernel").data),
                    arguments.view(std::to_string(kIndex)).data...);
  }
  if constexpr (sizeof...(kIndex) < kMaxPointers) {
    return bind_pointers(arguments, std::make_index_sequence<sizeof...(kIndex) + 1>{});
  }
  return {};
}

}  // namespace

Deferred bind(const std::string& layer, const std::string& operation, const Arguments& arguments) {
  if (layer == "cpp") return bind_cpp(operation, arguments);
  // The function at "kernel" takes the addresses of the views "0", "1" and so on.
  if (layer == "generated") return bind_pointers(arguments, std::index_sequence<>{});
  return {};
}

}  // namespace bench
