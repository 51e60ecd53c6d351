// A flat call has only tensors and scalars as arguments, outputs included. Python, the benchmark
// and the tests each have a Source of them, from which a binding reads in the order of the schema
// in torch.ops.mortar. Each of these takes the argument's name:
//
//     input, optional_input      a View, which may be absent
//     output, optional_output    a MutableView, which may be absent
//     number, optional_number    a float, or an optional one
//     integer, optional_integer  an int64_t, or an optional one
//     bit_set, flag              a uint32_t, a bool
//     optional_triple            three integers, which are zeros if absent
//     choice(name, names)        the enumerator that is named
//     gives(name, standard)      whether an argument that has a default follows
//
// The binding ends with run(largest, work, arguments...), for the source to call
// work(arguments..., context). The size of the view `largest` tells how long that will take.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace mortar::flat {

/// The Python name of an enumerator.
template <class Enum>
struct Named {
  std::string_view name;
  Enum value;
};

template <class Source>
struct Binding {
  const char* name;
  void (*call)(Source& from);
};

template <class Either, class Source>
Either number_or_tensor(Source& from, const char* tensor, const char* number) {
  Either either(from.optional_input(tensor));
  if constexpr (std::is_same_v<typename decltype(either.number)::value_type, int64_t>) {
    either.number = from.optional_integer(number);
  } else {
    either.number = from.optional_number(number);
  }
  return either;
}

}  // namespace mortar::flat
