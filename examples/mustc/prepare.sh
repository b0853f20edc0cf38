#!/usr/bin/env bash
# Usage: prepare.sh ROOT WORK, where ROOT holds en-de/data. SUBWORD_MODEL and DICTIONARY name a pretrained
# SpeechUT's files; without them, VOCAB_SIZE subwords are learned.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
root=${1:?give the folder that holds $SOURCE-$TARGET}
data=${2:?give a folder to work in}/$MODEL/data

flags=(-s "$SOURCE" -t "$TARGET" --vocab-size "${VOCAB_SIZE:-8000}")
[ "$MODEL" = s2t ] || flags+=(--waveforms)
[ -z "${SUBWORD_MODEL:-}" ] || flags+=(--subword-model "$SUBWORD_MODEL")
[ -z "${DICTIONARY:-}" ] || flags+=(--dictionary "$DICTIONARY")
make_once "$data" ccl prepare mustc "$root" "${flags[@]}"
echo "The data is in $data."
