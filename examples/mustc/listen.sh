#!/usr/bin/env bash
# Usage: listen.sh WORK [TRAINING FLAG...]. Shows that a model listens: trains a small one on synthetic speech, and
# scores held-out sentences with their own audio and with one another's. It needs espeak-ng.
set -euo pipefail
here=$(dirname "$0")
work=${1:?give a folder to work in}
shift
export MODEL=s2t SOURCE=en TARGET=xx VOCAB_SIZE=47 AVERAGE=3 ARMS=${ARMS:-framemask}

python "$here/synthesize.py" "$work/corpus"
for split in tst-COMMON tst-SHUFFLED; do
  TEST=$split "$here/run.sh" "$work/corpus" "$work" \
    --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --conv-channels 128 \
    --max-tokens 4000 --update-freq 1 --lr 3e-3 --warmup-updates 300 --max-epoch 16 "$@"
done
tail -n +1 "$work"/s2t/tst-*.md
