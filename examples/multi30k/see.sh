#!/usr/bin/env bash
# Usage: see.sh WORK [TRAINING FLAG...]. Shows that MODEL (tiny or vl_t5) sees: trains it on synthetic pictures, and
# scores held-out ones with their own sentences and with one another's.
set -euo pipefail
here=$(dirname "$0")
work=${1:?give a folder to work in}
shift
export MODEL=${MODEL:-tiny} T5=google-t5/t5-small VOCAB_SIZE=130 AVERAGE=1 ARMS=${ARMS:-baseline} TESTS=test

python "$here/synthesize.py" "$work/corpus"
"$here/features.sh" "$work" "$work/corpus/images" --regions 4
[ "$MODEL" = tiny ] && size=(--lr 1e-3 --update-freq 1 --max-epoch 30) || size=(--lr 1e-3 --max-epoch 8)
for images in shuffled own; do
  [ $images = own ] && shuffle= || shuffle=--shuffle-images
  GENERATE_FLAGS="--max-len-b 30 $shuffle" "$here/run.sh" "$work/corpus" "$work" \
    "${size[@]}" --batch-size 16 --warmup-updates 30 --dropout 0.1 "$@"
  cp "$work/$MODEL/test.md" "$work/$MODEL/images-$images.md"
done
tail -n +1 "$work/$MODEL"/images-*.md
