#!/usr/bin/env bash
# Usage: run.sh CORPUS WORK [TRAINING FLAG...]. From ALMA's files to the tables. Run it again to go on.
# ARMS chooses the arms, and GENERATE_FLAGS goes to ccl generate.
set -euo pipefail
here=$(dirname "$0")
source "$here/../llm_steps.sh"
work=${2:?give the corpus, and a folder to work in}
read -ra generate_flags <<< "${GENERATE_FLAGS:-}"

"$here/prepare.sh" "$1" "$work"
for arm in ${ARMS:-plain cl ccl}; do
  attempt "$arm" "$here/train.sh" "$work" "$arm" "${@:3}"
  attempt "$arm" "$here/generate.sh" "$work" "$arm" "${generate_flags[@]}"
done
report_curves "$work"
"$here/score.sh" "$work"
