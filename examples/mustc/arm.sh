# Sourced by the scripts that take WORK ARM. Sets arm, run, data and method, and leaves the flags in "$@".
source "$(dirname "$0")/corpus.sh"
choose_arm "$@"
work+=/$MODEL
shift 2

run=$work/$seed_folder$arm
data=$work/data
case $arm in
  baseline) method=(--task speech_to_text --criterion label_smoothed_cross_entropy) ;;
  staged) method=(--task ccl_speech_to_text --criterion ccl_rdrop --ccl-alpha 0.9) ;;
  best) method=(--task ccl_speech_to_text --criterion ccl_rdrop --ccl-alpha 1 --speed-change 0.1) ;;
  *) method=(--task ccl_speech_to_text --criterion "ccl_${arm%-*}" --ccl-alpha 0.9) ;;
esac
add_schedule
