#!/usr/bin/env bash
# Usage: run.sh WORK. Trains a translator on a synthetic language pair, translates new sentences and exports the model.
set -euo pipefail
work=${1:?give a folder to work in}
# A model this small gains nothing from threads.
export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore

python -m ccl_fairseq.data.synthetic "$work/corpus"
paste "$work/corpus/train.en" "$work/corpus/train.xx" > "$work/pairs.tsv"

# The last line only makes it quick. Without it, ccl train chooses everything itself.
ccl train "$work/pairs.tsv" -s en -t xx --out "$work/model" \
  --updates 400 --width 64 --ffn-width 128 --batch-tokens 512 --dropout 0.1 --lr 0.01 --validations 4

ccl translate "$work/model" "$work/corpus/test.en" --out "$work/test.xx"
echo "New sentences, and their translations:"
paste "$work/corpus/test.en" "$work/test.xx" | sed -n '1,3s/\(.*\)\t/  \1  ->  /p'

ccl export "$work/model" --to ctranslate2 --out "$work/exported"
