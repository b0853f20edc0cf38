#!/usr/bin/env bash
# Usage: prepare.sh ROOT WORK, where ROOT is a clone of the Multi30K repository.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
root=${1:?give the Multi30K repository}
work=${2:?give a folder to work in}/$MODEL

cipher=(--cipher-keys 1 --cipher-alphabet latin)
if [ "$MODEL" = vl_t5 ]; then
  make_once "$work/bin" ccl prepare multi30k "$root" --tokenizer "$T5" "${cipher[@]}"
else
  make_once "$work/bin" ccl prepare multi30k "$root" --vocab-size "${VOCAB_SIZE:-10000}"
  make_once "$work/bin-cipher" ccl prepare multi30k "$root" --vocab-size "${VOCAB_SIZE:-10000}" "${cipher[@]}"
fi
[ ! -d "$root/data/task1" ] || root=$root/data/task1
ln -sfn "$(realpath "$root/raw")" "$work/raw"
echo "The data is in $work."
