#!/usr/bin/env bash
# Usage: generate.sh WORK ARM [FLAG...]. Translates the test set with the best and the averaged checkpoint.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

generate_arm --beam 5 --lenpen 1 --post-process subword_nmt --max-tokens 4096 "$@"
