#!/usr/bin/env bash
# Usage: features.sh WORK IMAGE_DIR... [FLAG...]. Writes WORK/features.h5. Run it again to go on.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
work=${1:?give a folder to work in}
shift

make_once "$work/features.h5" ccl features "$@" --flip
