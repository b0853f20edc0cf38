#!/usr/bin/env bash
# Usage: run.sh DATA WORK [TRAINING FLAG...]. From the records to the tables. Run it again to go on.
# ARMS chooses the arms, and BENCHMARK_FLAGS goes to ccl benchmark.
set -euo pipefail
here=$(dirname "$0")
source "$here/../llm_steps.sh"
data=${1:?give alpaca_gpt4_data.json}
work=${2:?give a folder to work in}
read -ra benchmark_flags <<< "${BENCHMARK_FLAGS:-}"

for arm in ${ARMS:=plain cl ccl}; do
  attempt "$arm" "$here/train.sh" "$data" "$work" "$arm" "${@:3}"
done
report_curves "$work"
for arm in $ARMS; do
  attempt "$arm" ccl benchmark "$work/$arm" --out "$work/$arm.benchmark" "${benchmark_flags[@]}"
done
