#!/usr/bin/env bash
# Usage: prepare.sh CORPUS WORK. For a smaller run, SIZES gives the numbers of training, validation and test pairs.
set -euo pipefail
source "$(dirname "$0")/../steps.sh"
corpus=${1:?give human_written_data/zhen}
work=${2:?give a folder to work in}

read -ra sizes <<< "${SIZES:+--sizes $SIZES}"
make_once "$work/data" python "$examples/alma/pairs.py" "$corpus" "${sizes[@]}"
