# Sourced by every script here. MODEL is text, tiny (with images) or vl_t5. TEST is test (2016), test2017 or mscoco.
source "$(dirname "$0")/../steps.sh"
: "${MODEL:=text}" "${TEST:=test}" "${T5:=google-t5/t5-base}"
paper_arms="baseline rdrop rdrop-ccl cipherdaug cipherdaug-ccl"
arms=$(echo untuned baseline {rdrop,cipherdaug}{,-ccl,-linear,-length,-nll,-objects} staged)
[ "$MODEL" = vl_t5 ] || arms+=" best"
[[ $MODEL =~ ^(text|tiny|vl_t5)$ ]] || { echo "Unknown MODEL $MODEL: use text, tiny or vl_t5." >&2; exit 2; }
