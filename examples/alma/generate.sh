#!/usr/bin/env bash
# Usage: generate.sh WORK ARM [FLAG...]. Translates the test set into Chinese, as WORK/ARM.zh.
set -euo pipefail
source "$(dirname "$0")/../steps.sh"
work=${1:?give the folder that prepare.sh worked in}
arm=${2:?give an arm that is trained}
shift 2

is_current "$work/$arm.zh" "$work/$arm/config.json" "$*" && exit
ccl generate --model "$work/$arm" --data "$work/data/test.jsonl" -l en-zh --beam 4 --temperature 0.1 \
  --out "$work/$arm.zh" --references "$work/reference.zh" "$@"
printf '%s\n' "$*" > "$work/$arm.zh.flags"
