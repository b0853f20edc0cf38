#!/usr/bin/env bash
# Usage: score.sh WORK [FLAG...], such as --comet. Writes WORK/test.md for the arms that have translations.
set -euo pipefail
source "$(dirname "$0")/../steps.sh"
cd "${1:?give the folder that prepare.sh worked in}"
shift

TEST=test
score_arms "baseline rdrop rdrop-ccl cipherdaug cipherdaug-ccl" \
  --ref text/test.en --src text/test.de -l de-en --compound-split "$@"
