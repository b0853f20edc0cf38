#!/usr/bin/env bash
# Usage: gpu.sh [PREPARED]. `make gpu` in an environment of your own.
exec python "$(dirname "$0")/check_gpu.py" "$@"
