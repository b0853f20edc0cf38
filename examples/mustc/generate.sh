#!/usr/bin/env bash
# Usage: generate.sh WORK ARM [FLAG...]. Translates the test set with the best and the averaged checkpoint.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

if [ "$MODEL" = s2t ]; then
  search=(--beam 5 --max-tokens 50000)
else
  search=(--beam 10 --max-len-b 512 --max-tokens 2000000)
fi
generate_arm --task ccl_speech_to_text --config-yaml config_st.yaml --gen-subset "${TEST}_st" \
  --max-source-positions "$longest" --lenpen 1 "${search[@]}" "$@"
