#!/usr/bin/env bash
# Usage: prepare.sh RELEASE WORK, where RELEASE is de-en.tgz or the folder it unpacks to.
# For a smaller run, TRAIN and VALID name other prefixes of tokenised text, and MERGES sets the BPE's size.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
release=${1:?give de-en.tgz}
work=${2:?give a folder to work in}

make_once "$work/text" ccl prepare iwslt14 "$release"

# The standard text is filtered by words already, and every arm is to see the same pairs.
text=(--train "${TRAIN:-$work/text/train}" --valid "${VALID:-$work/text/valid}" --test "$work/text/test"
  -s de -t en --bpe-merges "${MERGES:-10000}" --max-length 1000)
make_once "$work/bin" ccl prepare text "${text[@]}"
# The paper's cipher. The ciphertext shares the merges, so the other arms keep the standard folder.
make_once "$work/bin-cipher" ccl prepare text "${text[@]}" --cipher-keys 1 --cipher-alphabet latin
echo "The data is in $work/bin and $work/bin-cipher."
