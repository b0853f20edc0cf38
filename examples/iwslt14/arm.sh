# Sourced by the scripts that take WORK ARM. Sets work, arm, run, data and method, and leaves the flags in "$@".
source "$(dirname "$0")/corpus.sh"
choose_arm "$@"
shift 2

run=$work/$seed_folder$arm
data=$work/bin
case $arm in
  baseline) method=(--task translation --criterion label_smoothed_cross_entropy) ;;
  rdrop* | staged) method=(--task ccl_translation --criterion ccl_rdrop --ccl-alpha 5) ;;
  best) method=(--task ccl_translation --criterion ccl_rdrop --ccl-alpha 3) ;;
  cipherdaug*)
    method=(--task ccl_translation --criterion ccl_cipherdaug --ccl-alpha 5 --ccl-alpha-warmup "${ALPHA_WARMUP:-500}")
    data=$work/bin-cipher
    ;;
esac
add_schedule
