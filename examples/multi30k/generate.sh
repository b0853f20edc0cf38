#!/usr/bin/env bash
# Usage: generate.sh WORK ARM [FLAG...]. Translates the split TEST with the best and the averaged checkpoint.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

generate_arm "${task[@]}" --gen-subset "$TEST" --beam 5 --lenpen 1 --post-process sentencepiece --max-tokens 2048 "$@"
