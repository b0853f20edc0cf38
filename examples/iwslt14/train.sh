#!/usr/bin/env bash
# Usage: train.sh WORK ARM [FLAG...]. Run it again to resume. Later flags override the ones here.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

optimiser=(--optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay 1e-4 --seed 64
  --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000 --warmup-init-lr 1e-7
  --max-tokens 4096 --distributed-world-size 1 --max-update 300000)
if [ "$arm" = best ]; then
  best_optimiser 100000 1e-3
  optimiser+=(--seed 64 --max-tokens 4096 --distributed-world-size 1)
fi

train_arm --arch transformer_iwslt_de_en --share-all-embeddings --dropout 0.3 --label-smoothing 0.1 "${optimiser[@]}" \
  --eval-bleu --eval-bleu-remove-bpe subword_nmt --eval-bleu-detok moses \
  --eval-bleu-args '{"beam": 5, "max_len_a": 1.2, "max_len_b": 10}' \
  --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --keep-last-epochs "${AVERAGE:-5}" "$@"
