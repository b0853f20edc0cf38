#!/usr/bin/env bash
# Usage: run.sh CLONE WORK [FLAG...], where CLONE is besacier/mboshi-french-parallel-corpus. Run it again to go on.
# The flags go to ccl train and ccl compare. README.md lists the variables.
set -euo pipefail
source "$(dirname "$0")/../steps.sh"
clone=${1:?give a clone of the corpus} work=${2:?give a folder to work in}
shift 2
python "$examples/mboshi/tables.py" "$clone" "$work"
corpus=("$work/train.tsv" --test "$work/dev.tsv" -s mdw -t fr)

run_part() {
  local out=(--out "$work/$1" "${@:2}") length=(--minutes "${MINUTES:-150}")
  case $1 in
    transcribed) ccl train "${corpus[@]}" "${length[@]}" "${out[@]}" ;;
    untranscribed) ccl train "$work/train-untranscribed.tsv" "${corpus[@]:1}" "${length[@]}" "${out[@]}" ;;
    whisper)
      # Its usual rate is for a language that it knows.
      ccl train "${corpus[@]}" --from "${WHISPER:-openai/whisper-tiny}" --lr 1e-4 \
        --method baseline --minutes "${WHISPER_MINUTES:-60}" "${out[@]}"
      ;;
    arms)
      ccl compare "${corpus[@]}" --arms baseline,rdrop,ccl,framemask,framemask-ccl --seeds "${SEED_COUNT:-1}" \
        --minutes "${ARM_MINUTES:-20}" "${out[@]}"
      ;;
    *) echo "Unknown part $1: use transcribed, untranscribed, whisper or arms." >&2; exit 2 ;;
  esac
}

for part in ${PARTS:-transcribed untranscribed whisper arms}; do
  attempt "$part" run_part "$part" "$@"
done
python "$examples/mboshi/scores.py" "$work" > "$work/dev.partial"
mv "$work/dev.partial" "$work/dev.md"
cat "$work/dev.md"
