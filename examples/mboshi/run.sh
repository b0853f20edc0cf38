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
    sounds)
      [ -e "$work/train-sounds.tsv" ] ||
        python "$examples/mboshi/sounds.py" openai/whisper-base "$work"/train-{untranscribed,sounds}.tsv
      ccl train "$work/train-sounds.tsv" "${corpus[@]:1}" "${length[@]}" "${out[@]}"
      ;;
    whisper)
      [ -e "$work/short-whisper" ] ||
        python "$examples/mboshi/short_whisper.py" "${WHISPER:-openai/whisper-tiny}" 8 "$work/short-whisper"
      # Its usual rate is for a language that it knows.
      ccl train "${corpus[@]}" --from "$work/short-whisper" --lr 1e-4 --method baseline \
        --minutes "${WHISPER_MINUTES:-30}" "${out[@]}"
      # Those minutes leave time to score only a few clips.
      [ "$work/whisper.txt" -nt "$work/whisper/model" ] ||
        ccl translate "$work/whisper" "$work/dev.tsv" --beam 1 --out "$work/whisper.txt"
      ;;
    arms)
      # The paper's arms also start from a model that can hear. From nothing, short runs would only learn that.
      local start=$work/transcribed
      ccl compare "${corpus[@]}" --arms baseline,rdrop,ccl,framemask,framemask-ccl --seeds "${SEED_COUNT:-1}" \
        --config "$start/choices.yaml" --fairseq-flags="--load-pretrained-encoder-from $(printf %q "$start/model.pt")" \
        --minutes "${ARM_MINUTES:-10}" "${out[@]}"
      ;;
    *) echo "Unknown part $1: use transcribed, untranscribed, sounds, whisper or arms." >&2; exit 2 ;;
  esac
}

for part in ${PARTS:-transcribed untranscribed sounds whisper arms}; do
  attempt "$part" run_part "$part" "$@"
done
python "$examples/mboshi/scores.py" "$work" > "$work/dev.partial"
mv "$work/dev.partial" "$work/dev.md"
cat "$work/dev.md"
