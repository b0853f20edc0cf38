#!/usr/bin/env bash
# Usage: run.sh TEXT WORK [TRAINING FLAG...], where TEXT holds tokenised train, valid and test. Run it again to go on.
set -euo pipefail
source "$(dirname "$0")/../steps.sh"
text=$(realpath "${1:?give the folder of tokenised text}")
folder=${2:?give a folder to work in}
TEST=test arms="baseline rdrop rdrop-ccl staged" data=$folder/bin
read -ra generate_flags <<< "${GENERATE_FLAGS:-}"

make_once "$data" ccl prepare text --train "$text/train" --valid "$text/valid" --test "$text/test" -s en -t de \
  --bpe-merges "${MERGES:-40000}" --max-ratio 1.5

run_arm() {
  choose_arm "$folder" "$1"
  run=$work/$arm
  method=(--task ccl_translation --criterion ccl_rdrop --ccl-alpha 5)
  [ "$arm" != baseline ] || method=(--task translation --criterion label_smoothed_cross_entropy)
  add_schedule
  train_arm --arch transformer_vaswani_wmt_en_de_big --share-all-embeddings --dropout 0.3 --label-smoothing 0.1 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000 \
    --warmup-init-lr 1e-7 --max-tokens 3584 --max-update 300000 --ddp-backend legacy_ddp \
    --keep-last-epochs "${AVERAGE:-5}" "${@:2}"
  average_arm "$run" --last "${AVERAGE:-5}"
  generate_arm --beam 4 --lenpen 0.6 --post-process subword_nmt --max-tokens 4096 "${generate_flags[@]}"
}

for name in ${ARMS:-$arms}; do
  attempt "$name" run_arm "$name" "${@:3}"
done

cd "$folder"
score_arms "$arms" --ref "$text/test.de" --src "$text/test.en" -l en-de
