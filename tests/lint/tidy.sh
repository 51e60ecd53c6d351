#!/bin/sh
# Runs clang-tidy on all C++ and GPU code. Nearly all of its time goes on the standard headers, so
# each group of files is read as one translation unit, and private names must differ within a group.
# Usage: tidy.sh [GROUP]
# shellcheck disable=SC2046,SC2086  # Lists of files and flags are meant to be split.
set -eu
only=${1:-}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
status=0
: >"$folder/checked"
: >"$folder/every_plan.inc"

# check GROUP 'FLAGS' FILE...
check() {
  group=$1 flags=$2
  shift 2
  [ "${only:-$group}" = "$group" ] || return 0
  echo "clang-tidy: $group"
  printf '%s\n' "$@" >>"$folder/checked"
  printf '%s\n' "$@" | awk '{
    print "#define main main_" NR "  // NOLINT\n#include \"" $0 "\"  // NOLINT\n#undef main" }' \
    >"$folder/unit.cc"
  clang-tidy-19 --quiet --config-file=.clang-tidy "$folder/unit.cc" -- $flags -std=c++20 \
    -fno-caret-diagnostics -I"$PWD" -I"$PWD/include" -I"$PWD/src" -I"$PWD/tests" \
    -I"$PWD/tests/cpp" -I"$folder" || status=1
}

# check_with HEADER_FOLDER GROUP 'FLAGS' FILE...: for files that need an optional library.
check_with() {
  headers=$1 group=$2 flags=$3
  shift 3
  if [ -d "$headers" ]; then
    check "$group" "$flags -isystem $headers" "$@"
  elif [ "${only:-$group}" = "$group" ]; then
    echo "SKIPPED clang-tidy's group $group, since $headers is missing"
    printf '%s\n' "$@" >>"$folder/checked"
  fi
}

# Every check reads a template as it is written. One instance shows what its types resolve to.
check_kernels() {
  echo 'MORTAR_INSTANTIATE(QkPlan)' >"$folder/instance.inc"
  check "$1" "-DMORTAR_BACKEND=$2 -DMORTAR_BACKEND_HEADER=\"$3/backend.hpp\" $4" \
    src/kernels/fusions/*.hpp "$folder/instance.inc"
}

# but 'NAME|NAME' FILE...: the files with other names.
but() { printf '%s\n' "$@" | sed 1d | grep -vE "/($1)\.cc$"; }

avx2='-DHWY_COMPILE_ONLY_STATIC -DHWY_DISABLE_PCLMUL_AES -mavx2 -mfma -mf16c -mbmi -mbmi2'
simulated='-DMORTAR_GPU_PLATFORM="gpu_sim/platform.hpp"'
cuda=${CUDA_HOME:-/usr/local/cuda}/include
python=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')

check library '-fopenmp -DMORTAR_VERSION="0" -DMORTAR_WITH_SCALAR' \
  src/ops/*.cc src/cpu/*.cc src/runtime/*.cc src/gpu/none.cc
check c '' src/c/*.cc $(but none src/gpu/*.cc)
check python "-DPy_LIMITED_API=0x030B0000 -isystem $python" src/python/*.cc
check_kernels scalar scalar cpu -DMORTAR_SCALAR
if [ "$(uname -m)" = x86_64 ]; then
  check_kernels avx2 avx2 cpu "$avx2"
  check_kernels avx512 avx512 cpu "$avx2 -mavx512f -mavx512bw -mavx512dq -mavx512vl"
else
  check_kernels neon neon cpu -DHWY_COMPILE_ONLY_STATIC
fi
check_kernels gpu gpu gpu "$simulated"
check hip '-x hip --cuda-host-only -nogpulib --rocm-path=/usr' src/gpu/*.cu
check simulator "$simulated" tests/gpu_sim/*.cc
check reference '' tests/reference/*.cc examples/demo/*.cc
check support '' tests/cpp/support/*.cc tests/cpp/golden.cc
check tests -fopenmp $(but 'golden|heap|cuda_test' tests/cpp/*.cc)
check heap '' tests/cpp/heap.cc
check c-tests '' tests/c/*.cc
check fuzz "-I$PWD/tests/c" tests/fuzz/*.cc
check bench -fopenmp $(but 'onednn|llama' bench/*.cc)
check_with .deps/onednn/include onednn -fopenmp bench/onednn.cc
check_with .deps/llama/include llama -fopenmp bench/llama.cc
check_with "$cuda" cuda-tests '' tests/cpp/cuda_test.cc
check_with "$cuda" sass -DMORTAR_BACKEND=gpu tests/sass/*.cc

if [ -n "$only" ]; then
  grep -q / "$folder/checked" || { echo "there is no group called $only"; status=1; }
elif find bench examples src tests -name '*.cc' -o -name '*.cu' | grep -vxFf "$folder/checked"; then
  echo "These files are in no group of $0."
  status=1
fi
exit $status
