#!/bin/bash
# The shared library exports the functions of mortar.h, the C++ operators, the names in
# cpp_exports.txt, and no more.
set -euo pipefail
export LC_ALL=C
here=$(dirname "$0")

declared() {
  grep -v '^ *//' "$here/../../include/mortar/mortar.h" | grep -oP '^\w[\w* ]* \Kmortar_\w+(?=\()'
  sed -nE 's/^  (\w+),$/mortar::\1/p' "$here/../../src/ops/operator.hpp"
  cat "$here/cpp_exports.txt"
}

# A class counts once, whatever its members.
exported() {
  nm --dynamic --defined-only --demangle --format=just-symbols "$1" |
    sed -E 's/^(typeinfo|typeinfo name|vtable) for //; s/^(mortar::(Layout|Error|DeviceError))::.*/\1/; s/\(.*//'
}

diff --label declared --label exported -u <(declared | sort -u) <(exported "$1" | sort -u)
