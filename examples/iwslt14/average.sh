#!/usr/bin/env bash
# Usage: average.sh WORK ARM. Averages the last five epochs, as CipherDAug does, or the last AVERAGE.
set -euo pipefail
source "$(dirname "$0")/arm.sh"

average_arm "$run" --last "${AVERAGE:-5}"
