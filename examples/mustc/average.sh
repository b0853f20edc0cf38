#!/usr/bin/env bash
# Usage: average.sh WORK ARM. Averages the last ten epochs, or the last AVERAGE; for SpeechUT, the best kept.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

if [ "$MODEL" = s2t ]; then
  average_arm "$run" --last "${AVERAGE:-10}"
else
  average_arm "$run"/checkpoint.best_accuracy_*.pt
fi
