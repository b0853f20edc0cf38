# Sourced by every script here. The variables choose the model, and describe a corpus other than MuST-C en-de.
source "$(dirname "$0")/../steps.sh"
: "${MODEL:=s2t}" "${SOURCE:=en}" "${TARGET:=de}" "${VALID:=dev}" "${TEST:=tst-COMMON}"
paper_arms="baseline framemask framemask-ccl rdrop rdrop-ccl"
arms=$(echo baseline {framemask,rdrop}{,-ccl,-linear,-length,-nll,-frames} staged)
[ "$MODEL" = speechut ] || arms+=" best"

# The longest input: 60 s, in the units that the model counts.
case $MODEL in
  s2t) longest=6000 ;;
  speechut) longest=960000 ;;
  *) echo "Unknown MODEL $MODEL: use s2t or speechut." >&2; exit 2 ;;
esac
