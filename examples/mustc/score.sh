#!/usr/bin/env bash
# Usage: score.sh WORK [FLAG...], such as --comet. Writes WORK/MODEL/TEST.md for the arms that have translations.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
cd "${1:?give the folder that prepare.sh worked in}/$MODEL"
shift

files=(--ref "data/${TEST}_st.ref")
[ ! -e "data/${TEST}_st.src" ] || files+=(--src "data/${TEST}_st.src")
score_arms "$arms" "${files[@]}" -l "$SOURCE-$TARGET" "$@"
