#!/usr/bin/env bash
# Usage: score.sh WORK [FLAG...], such as --comet. Writes WORK/test.md for the arms that have translations.
set -euo pipefail
cd "${1:?give the folder that prepare.sh worked in}"
shift

# As in the paper, the tests of significance are against CL, so that comes first.
systems=()
for arm in cl plain ccl ccl-{linear,length,nll}; do
  [ ! -e "$arm.zh" ] || systems+=("$arm.zh")
done
ccl score "${systems[@]}" --ref reference.zh --src data/test.en -l en-zh "$@" > test.partial
mv test.partial test.md
cat test.md
