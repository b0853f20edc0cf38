#!/usr/bin/env bash
# Usage: run.sh DATA WORK [FLAG...]. Later flags go to ccl compare, and override the ones here.
# It stops after STEP (default 9.75m; 0 for no limit) with status 124. Run it again to go on.
set -euo pipefail
data=${1:?give the folder with train2020.hsb.gz and the other files}
work=${2:?give a folder to work in}

# The model and optimiser of examples/iwslt14/train.sh.
paper='--arch transformer_iwslt_de_en --share-all-embeddings --dropout 0.3 --label-smoothing 0.1
  --optimizer adam --adam-betas "(0.9, 0.98)" --weight-decay 1e-4 --max-tokens 4096
  --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000 --warmup-init-lr 1e-7'

status=0
timeout --foreground "${STEP:-9.75m}" \
  ccl compare --train "$data/train2020" --train "$data/train2021" --valid "$data/valid" --test "$data/test" \
  -s hsb -t de --vocab-size 10000 --base-flags "$paper" --device cuda --precision bf16 --processes 1 \
  --seeds 1 --jobs 2 --minutes 3.5 --validations 5 \
  --beam 5 --length-penalty 1 --no-repeat 0 --out "$work" "${@:3}" || status=$?
((status != 124)) || echo "This step's time is up. Run the same command again to go on." >&2
exit "$status"
