#!/usr/bin/env bash
# Usage: run.sh ROOT WORK [TRAINING FLAG...]. From the text to a table for each of TESTS. Run it again to go on.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"

for split in ${TESTS:-test test2017 mscoco}; do
  TEST=$split run_recipe "$paper_arms" "$@"
done
