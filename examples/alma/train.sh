#!/usr/bin/env bash
# Usage: train.sh WORK ARM [FLAG...]. Run it again to resume. Later flags override the ones here.
set -euo pipefail
source "$(dirname "$0")/../llm_steps.sh"
work=${1:?give the folder that prepare.sh worked in}
arm=${2:?give an arm: $arms}

: "${MODEL:=haoranxu/ALMA-7B-Pretrain}" "${STEPS:=4200}" "${BATCH:=8}" "${MICRO_BATCH:=1}"
ALPHA_FROM=alma
# The paper names no schedule or length; these are ALMA's.
tune_arm "$work" "$arm" --data "$work/data/train.jsonl" --valid "$work/data/valid.jsonl" --max_length 512 \
  --learning_rate 2e-5 --lr_scheduler_type inverse_sqrt --warmup_steps 0.01 --weight_decay 0.01 "${@:3}"
