#!/usr/bin/env bash
# Usage: train.sh DATA WORK ARM [FLAG...]. Run it again to resume. Later flags override the ones here.
set -euo pipefail
source "$(dirname "$0")/../llm_steps.sh"
data=${1:?give alpaca_gpt4_data.json}
work=${2:?give a folder to work in}
arm=${3:?give an arm: $arms}

: "${MODEL:=meta-llama/Llama-2-7b-hf}" "${STEPS:=1400}" "${BATCH:=128}" "${MICRO_BATCH:=4}"
[[ ${MODEL,,} = *13b* ]] && ALPHA_FROM=alpaca-13b || ALPHA_FROM=alpaca-7b
# The paper names no schedule or length; these are Stanford Alpaca's.
tune_arm "$work" "$arm" --data "$data" --template alpaca --max_length 512 \
  --learning_rate 2e-5 --lr_scheduler_type cosine --warmup_steps 0.03 --weight_decay 0 "${@:4}"
