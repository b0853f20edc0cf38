#!/usr/bin/env bash
# Usage: score.sh WORK [FLAG...], such as --comet. Writes WORK/test.md for the arms that have translations.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
cd "${1:?give the folder that prepare.sh worked in}"
shift

score_arms "$arms" --ref text/test.en --src text/test.de -l de-en --compound-split "$@"
