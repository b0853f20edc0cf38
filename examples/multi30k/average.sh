#!/usr/bin/env bash
# Usage: average.sh WORK ARM. Averages the last ten epochs, or the last AVERAGE.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

if [ "$arm" = untuned ]; then
  average_arm "$run/checkpoint_last.pt"
else
  average_arm "$run" --last "${AVERAGE:-10}"
fi
