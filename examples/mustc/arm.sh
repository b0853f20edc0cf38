# Sourced by the scripts that take WORK ARM. Sets arm, run, data and method, and leaves the flags in "$@".
source "$(dirname "$0")/corpus.sh"
work=${1:?give the folder that prepare.sh worked in}/$MODEL
arm=${2:?give an arm: $arms}
shift 2

run=$work/$arm
data=$work/data
case $arm in
  baseline) method=(--task speech_to_text --criterion label_smoothed_cross_entropy) ;;
  framemask | framemask-ccl) method=(--task ccl_speech_to_text --criterion ccl_framemask --ccl-alpha 0.9) ;;
  rdrop | rdrop-ccl) method=(--task ccl_speech_to_text --criterion ccl_rdrop --ccl-alpha 0.9) ;;
  *) echo "Unknown arm $arm: use one of $arms." >&2; exit 2 ;;
esac
add_schedule
