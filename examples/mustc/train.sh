#!/usr/bin/env bash
# Usage: train.sh WORK ARM [FLAG...]. Run it again to resume. Later flags override the ones here.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

# The published batches, on one device.
if [ "$arm" = best ]; then
  best_optimiser 100000 2e-3
  settings=(--arch ccl_speech_transformer --encoder-layers 12 --decoder-layers 4 --encoder-embed-dim 256
    --encoder-ffn-embed-dim 1024 --label-smoothing 0.1 --max-tokens 40000 --keep-last-epochs "${AVERAGE:-10}")
  set -- "${optimiser[@]}" "$@"
elif [ "$MODEL" = s2t ]; then
  settings=(--arch s2t_transformer_s --label-smoothing 0.1 --clip-norm 10
    --lr 2e-3 --lr-scheduler inverse_sqrt --warmup-updates 10000 --max-update 100000
    --max-tokens 40000 --update-freq 8 --keep-last-epochs "${AVERAGE:-10}")
else
  settings=(--arch speechut_st --apply-mask --dropout 0.3 --label-smoothing 0.3 --clip-norm 1
    --lr 3e-5 --lr-scheduler polynomial_decay --warmup-updates 5000 --total-num-update 50000 --max-update 50000
    --max-tokens 800000 --batch-size 16 --update-freq 32 --no-epoch-checkpoints
    --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric --keep-best-checkpoints "${AVERAGE:-5}")
fi
train_arm --config-yaml config_st.yaml --train-subset train_st --valid-subset "${VALID}_st" "${settings[@]}" \
  --max-source-positions "$longest" --optimizer adam --report-accuracy --seed 1 \
  --distributed-world-size 1 --ddp-backend legacy_ddp "$@"
