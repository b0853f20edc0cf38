#!/usr/bin/env bash
# Usage: run.sh TABLE ROOT WORK [FLAG...]. Repeats a table of docs/results.md with ccl compare, which gets the flags.
# ROOT is a clone of multi30k/dataset, or AmericasNLP's folder of language pairs. Run it again to go on.
# PERCENT=1 trains for a hundredth of the updates.
set -euo pipefail
source "$(dirname "$0")/../steps.sh"
tables="third parts sixth whole wixarika misaligned paper"
table=${1:?give one of $tables} root=${2:?give the corpus} work=${3:?give a folder to work in}
flags=("${@:4}") source=en target=de

updates() { echo $((($1 * ${PERCENT:-100} + 99) / 100)); }

# prepare NAME CORPUS TEST_SPLIT FLAG... cuts the corpus, and makes the prepared folder $data.
prepare() {
  data=$work/$1-bin text=$work/$2-text
  make_once "$text" python "$examples/results/cut.py" "$2" "$root"
  make_once "$data" ccl prepare text --train "$text/train" --valid "$text/valid" --test "$text/$3" \
    -s $source -t $target "${@:4}"
}

# arm NAME UPDATES FLAG... adds an arm with a length of its own to the next trial.
names='' arms=()
arm() {
  names+=,$1 arms+=(--arm "$1=${*:3} --max-update $(updates "$2")")
}

# trial OUT FLAG... runs those arms with the settings that all trials of the staged curriculum share.
trial() {
  ccl compare "$data" -s $source -t $target --out "$work/$1" --arms "${names#,}" "${arms[@]}" --seeds "${seeds:-1}" \
    --encoder-layers "${layers:-2}" --decoder-layers "${layers:-2}" --width 128 --ffn-width 256 --heads 4 \
    --batch-tokens "${tokens:-1024}" --lr 1e-2 --dropout "${dropout:-0.1}" --alpha 2.5 --precision bf16 \
    --processes 1 --validations 3 --no-repeat 0 --fairseq-flags '--adam-betas (0.9,0.999)' "${flags[@]}"
  names='' arms=()
}

# The staged curriculum as it is in a long run.
long_form=(staged --ccl-views 1,2@0.6 --ccl-swapped 0.3@0.35,0@0.7 --ccl-reversed 0.5@0.3,0@0.3)

case $table in
  third)
    prepare third third test --vocab-size 4000
    arm rdrop 4200
    arm staged 5500
    arm two-views-last 4600 "${long_form[@]}"
    seeds=3 trial third
    ;;
  parts) # the selection set stands in the test set's place
    prepare parts third selection --vocab-size 4000
    arm baseline 6800 --dropout 0.2
    arm rdrop 4200
    arm rdrop-alpha-1 4200 --ccl-alpha 1
    arm rdrop-alpha-5 4200 --ccl-alpha 5
    arm simcut 4200 --ccl-view cutoff --ccl-divergence simcut --ccl-alpha 3
    arm staged 5500
    arm half-time 2600 staged
    arm two-views-last 4600 "${long_form[@]}"
    arm two-views-last-4900 4900 "${long_form[@]}"
    arm constant 4600 "${long_form[@]}" --ccl-swapped 0.16 --ccl-reversed 0.15
    arm no-swaps 4800 "${long_form[@]}" --ccl-swapped 0
    arm no-reversed 4600 "${long_form[@]}" --ccl-reversed 0
    arm no-average 4600 "${long_form[@]}" --ccl-average 0
    arm long-rdrop 9000 --dropout 0.2
    arm long-late-end 9600 "${long_form[@]}" --ccl-views 1,2@0.55 --ccl-swapped 0.3@0.45,0@0.85
    arm long-light-start 9000 "${long_form[@]}" --ccl-views 1,2@0.55 --dropout 0.15 --ccl-dropout-scale 0.3@0.4,1@0.7
    trial parts
    ;;
  sixth)
    prepare sixth sixth selection --vocab-size 2000
    sampling=(--ccl-alpha 1 --ccl-reversed 0.5@0.5,0@0.5 --ccl-subword-dropout 0.15,0@0.75 --ccl-cutoff 0.03)
    arm rdrop 4200 --dropout 0.2
    arm sampled 3800 "${sampling[@]}" --dropout 0.2
    arm short-rdrop 1200 --ccl-alpha 1
    arm short-full-strength 1090 "${sampling[@]}"
    trial sixth
    ;;
  whole)
    prepare whole whole test --bpe-merges 10000
    arm staged 17000
    layers=4 tokens=2048 dropout=0.15 trial whole
    # The table's scores are of detokenised text, and published ones are not.
    sacrebleu "$text/test.de" -i "$work/whole/runs/staged_seed-1/translations/test.en-de.hyp" \
      -m bleu chrf --tokenize none --force -w 2 -f text
    ;;
  wixarika)
    source=es target=hch
    prepare wixarika wixarika test --vocab-size 2000
    arm rdrop 4600
    arm staged 5500
    trial wixarika
    ;;
  misaligned)
    prepare misaligned third-misaligned test --vocab-size 4000
    arm kept-in 4600 "${long_form[@]}"
    arm dropping 4600 "${long_form[@]}" --ccl-drop-implausible
    trial misaligned
    prepare cleaned third-cleaned test --vocab-size 4000
    arm taken-out 4600 "${long_form[@]}"
    trial cleaned
    ;;
  paper)
    prepare cipher third test --vocab-size 4000 --cipher-keys 1 --cipher-alphabet latin
    prepare third third test --vocab-size 4000
    base="--arch transformer $(echo --{encoder,decoder}-{layers=2,embed-dim=128,ffn-embed-dim=256,attention-heads=4})
      --encoder-normalize-before --decoder-normalize-before --share-all-embeddings --label-smoothing 0.1
      --optimizer adam --adam-betas (0.9,0.98) --lr 3e-3 --lr-scheduler inverse_sqrt --warmup-updates 800
      --warmup-init-lr 1e-7 --max-tokens 1024 --max-tokens-valid 4096 --keep-last-epochs 5
      --eval-bleu-remove-bpe sentencepiece --eval-bleu-args '{\"beam\":1,\"max_len_a\":1.2,\"max_len_b\":10}'"
    study=(ccl compare "$data" --cipher-data "$work/cipher-bin" -s en -t de --out "$work/paper" --base-flags "$base"
      --equal updates --updates "$(updates 4824)" --dropout 0.2 --alpha 1 --length-penalty 1 --no-repeat 0
      --processes 1 --arms rdrop,ccl --arm 'baseline=--criterion label_smoothed_cross_entropy'
      --arm 'linear=--ccl-schedule linear')
    "${study[@]}" --seeds 1 --arms cipherdaug-ccl --arm 'cipherdaug=--ccl-alpha-warmup 500' \
      --arm 'length=ccl --ccl-difficulty length' --arm 'nll=ccl --ccl-difficulty nll' \
      --arm 'shuffled=ccl --ccl-shuffle-weights' "${flags[@]}"
    "${study[@]}" --seeds 3 "${flags[@]}"
    ((${PERCENT:-100} >= 25)) || exit 0 # the column of averaged checkpoints needs five epochs
    for run in "$work"/paper/runs/*/run; do
      average_arm "$run" --last "${AVERAGE:-5}"
      ccl translate "$run/checkpoint_average.pt" "$text/test.en" > "$run/test.average.txt"
    done
    ccl score "$work"/paper/runs/*/run/test.average.txt --ref "$text/test.de" -l en-de
    ;;
  *)
    echo "Unknown table $table: use one of $tables." >&2
    exit 2
    ;;
esac
