#!/usr/bin/env bash
# Usage: run.sh WORK. Trains with CCL on a synthetic language pair, translates held-out sentences and scores them.
set -euo pipefail
work=${1:?give a folder to work in}
# A model this small gains nothing from threads.
export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore

python -m ccl_fairseq.data.synthetic "$work/corpus"
ccl prepare text --train "$work/corpus/train" --valid "$work/corpus/valid" --test "$work/corpus/test" \
  -s en -t xx --vocab-size 200 --out "$work/bin" --overwrite

echo "Training; the whole log is $work/train.log"
fairseq-train "$work/bin" --user-dir ccl_fairseq --task ccl_translation --criterion ccl_rdrop \
  --arch transformer --share-all-embeddings --dropout 0.1 \
  --encoder-layers 2 --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-attention-heads 4 \
  --decoder-layers 2 --decoder-embed-dim 64 --decoder-ffn-embed-dim 128 --decoder-attention-heads 4 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --lr 5e-3 --lr-scheduler inverse_sqrt --warmup-updates 100 \
  --label-smoothing 0.1 --max-tokens 512 --max-epoch 6 --num-workers 0 --log-format simple \
  --cpu --distributed-world-size 1 \
  --no-epoch-checkpoints --save-dir "$work/run" |
  tee "$work/train.log" | sed -n 's/.*| ccl_fairseq[a-z_.]* | /  /p'

fairseq-generate "$work/bin" --user-dir ccl_fairseq --path "$work/run/checkpoint_best.pt" \
  --post-process sentencepiece --cpu --no-progress-bar --results-path "$work" 2> "$work/generate.log" ||
  { cat "$work/generate.log" >&2; exit 1; }
grep '^D-' "$work/generate-test.txt" | cut -c3- | sort -n | cut -f3- > "$work/test.xx"

echo "Source, then translation:"
paste "$work/corpus/test.en" "$work/test.xx" | sed -n '1,3s/\(.*\)\t/  \1  ->  /p'
sacrebleu "$work/corpus/test.xx" -i "$work/test.xx" --format text | tee "$work/test.bleu"
