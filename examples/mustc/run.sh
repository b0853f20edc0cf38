#!/usr/bin/env bash
# Usage: run.sh ROOT WORK [TRAINING FLAG...]. From the corpus to the table. Run it again to go on.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"

run_recipe "$paper_arms" "$@"
