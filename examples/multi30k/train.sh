#!/usr/bin/env bash
# Usage: train.sh WORK ARM [FLAG...]. Run it again to resume. Later flags override the ones here.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

if [ "$MODEL" = vl_t5 ]; then
  # The paper's Table 6, and for the rest VL-T5's own recipe.
  settings=(--arch vl_t5 --t5-model "$T5" --adam-eps 1e-6 --weight-decay 0.01 --clip-norm 5
    --lr 5e-5 --lr-scheduler polynomial_decay --warmup-updates 3000 --total-num-update 30000 --max-update 30000
    --batch-size 30 --required-batch-size-multiple 1 --seed 9595)
else
  [ "$MODEL" = tiny ] && settings=(--arch multimodal_transformer_tiny) || settings=(--arch transformer)
  settings+=(--share-all-embeddings --{encoder,decoder}-{layers=4,embed-dim=128,ffn-embed-dim=256,attention-heads=4})
  [ "$arm" = best ] || settings+=(--adam-betas '(0.9, 0.98)' --label-smoothing 0.1
    --lr 5e-3 --lr-scheduler inverse_sqrt --warmup-updates 2000 --warmup-init-lr 1e-7
    --max-tokens 4096 --update-freq 2 --max-epoch 120)
fi
if [ "$arm" = best ]; then
  best_optimiser 17000 1e-2
  set -- "${optimiser[@]}" --label-smoothing 0.1 --dropout 0.15 --max-tokens 2048 "$@"
fi
# The pretrained model as it is, on text alone, in a checkpoint.
[ "$arm" != untuned ] || set -- "$@" --lr 0 --max-update 1

train_arm "${settings[@]}" --optimizer adam --dropout 0.3 \
  --eval-bleu --eval-bleu-remove-bpe sentencepiece --eval-bleu-args '{"beam": 1, "max_len_a": 1.2, "max_len_b": 10}' \
  --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --keep-last-epochs "${AVERAGE:-10}" \
  --distributed-world-size 1 --ddp-backend legacy_ddp "$@"
