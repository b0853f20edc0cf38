#!/usr/bin/env bash
# Usage: run.sh RELEASE WORK [TRAINING FLAG...]. From the archive to the table. Run it again to go on.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"

run_recipe "$paper_arms" "$@"
