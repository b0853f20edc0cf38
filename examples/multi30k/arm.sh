# Sourced by the scripts that take WORK ARM. Sets arm, run, data, task and method, and leaves the flags in "$@".
source "$(dirname "$0")/corpus.sh"
choose_arm "$@"
shift 2

run=$work/$MODEL/$seed_folder$arm
data=$work/$MODEL/bin
# T5's subwords are fixed. Otherwise the ciphertext shares them, so the other arms keep a folder without it.
[[ $arm != cipherdaug* || $MODEL = vl_t5 ]] || data=$data-cipher

if [ "$MODEL" != text ] && [ "$arm" != untuned ]; then
  task=(--task ccl_multimodal_translation --image-features "${FEATURES:-$work/features.h5}")
elif [[ $arm =~ ^(baseline|untuned)$ ]]; then
  task=(--task translation)
else
  task=(--task ccl_translation)
fi
case $arm in
  baseline | untuned) method=("${task[@]}" --criterion label_smoothed_cross_entropy) ;;
  staged | best) method=("${task[@]}" --criterion ccl_rdrop) ;;
  *) method=("${task[@]}" --criterion "ccl_${arm%-*}") ;;
esac
add_schedule
