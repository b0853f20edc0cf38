#!/usr/bin/env bash
# Usage: score.sh WORK [FLAG...], such as --comet. Writes WORK/MODEL/TEST.md for the arms that have translations.
set -euo pipefail
source "$(dirname "$0")/corpus.sh"
cd "${1:?give the folder that prepare.sh worked in}/$MODEL"
shift

declare -A names=([valid]=val [test]=test_2016_flickr [test2017]=test_2017_flickr [mscoco]=test_2017_mscoco
  [test2018]=test_2018_flickr)
text=raw/${names[$TEST]:?is not a split of Multi30K}
[ -e "$text.de" ] && ending= || ending=.gz
# VL-T5's BLEU, and so the paper's, is lower-cased.
[ "$MODEL" != vl_t5 ] || set -- --lowercase "$@"
score_arms "$arms" --ref "$text.de$ending" --src "$text.en$ending" -l en-de "$@"
