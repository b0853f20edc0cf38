# Sourced by the scripts that take WORK ARM. Sets work, arm, run, data and method, and leaves the flags in "$@".
source "$(dirname "$0")/../steps.sh"
TEST=test
arms="baseline, rdrop, rdrop-ccl, cipherdaug or cipherdaug-ccl"
work=${1:?give the folder that prepare.sh worked in}
arm=${2:?give an arm: $arms}
shift 2

run=$work/$arm
data=$work/bin
case $arm in
  baseline) method=(--task translation --criterion label_smoothed_cross_entropy) ;;
  rdrop | rdrop-ccl) method=(--task ccl_translation --criterion ccl_rdrop --ccl-alpha 5) ;;
  cipherdaug | cipherdaug-ccl)
    method=(--task ccl_translation --criterion ccl_cipherdaug --ccl-alpha 5 --ccl-alpha-warmup "${ALPHA_WARMUP:-500}")
    data=$work/bin-cipher
    ;;
  *) echo "Unknown arm $arm: use $arms." >&2; exit 2 ;;
esac
add_schedule
