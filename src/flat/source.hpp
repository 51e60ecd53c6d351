// A flat call has only tensors and scalars as arguments, outputs included. Python, the benchmark
// and the tests each have a Source of them, from which a binding reads in the order of the schema
// in torch.ops.mortar. Each of these takes the argument's name:
//
//     input, optional_input      a View, which may be absent
//     output, optional_output    a MutableView, which may be absent
//     number, optional_number    a float, or an optional one
//     integer, bit_set, flag     an int64_t, a uint32_t, a bool
//     optional_triple            three integers, which are zeros if absent
//     choice(name, names)        the enumerator that is named
//     gives(name, standard)      whether an argument that has a default follows
//
// The binding ends with run(largest, work, arguments...), for the source to call
// work(arguments..., context). The size of the view `largest` tells how long that will take.
#pragma once

#include <string_view>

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
  either.number = from.optional_number(number);
  return either;
}

}  // namespace mortar::flat
