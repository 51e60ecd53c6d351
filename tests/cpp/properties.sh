#!/bin/sh
# Runs the same random calls on every back end, and fails unless all print the same digest.
# Usage: properties.sh FOLDER_OF_THE_TEST_PROGRAMS
set -eu
programs=$1
first=

run() {
  program=$1
  shift
  status=0
  output=$(env "$@" "$programs/$program" --gtest_filter='Properties.*') || status=$?
  if [ "$status" -eq 77 ]; then
    echo "$*: skipped, since this processor lacks it"
    return
  fi
  [ "$status" -eq 0 ] || { echo "$output"; exit 1; }
  summary=$(echo "$output" | grep '^properties:')
  echo "$*: $summary"
  [ "${first:=$summary}" = "$summary" ] || { echo "the back ends disagree"; exit 1; }
}

for isa in scalar avx2 avx512 neon; do
  run mortar_tests MORTAR_ISA=$isa
done
run mortar_tests_sim MORTAR_SIM_WARP=32 MORTAR_SIM_ORDER=forward
run mortar_tests_sim MORTAR_SIM_WARP=64 MORTAR_SIM_ORDER=reverse
