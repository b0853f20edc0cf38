#!/usr/bin/env bash
# Usage: gpu.sh [PREPARED]. The GPU tests, then the GPU benchmarks. With no folder, on a synthetic corpus.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("This torch sees no GPU."); print(torch.cuda.get_device_name())'
status=0
python -m pytest -m gpu || status=$?

for shape in iwslt llama3; do
  echo "The loss at $shape's shape, in bf16:"
  python scripts/benchmark_loss.py --device cuda --dtype bfloat16 --shape $shape --arms plain torch triton liger ||
    status=$?
done

data=${1:-}
if [ -z "$data" ]; then
  work=$(mktemp -d)
  trap 'rm -r "$work"' EXIT
  python scripts/synthetic_corpus.py "$work"
  data=$work/bin
  ccl prepare text --train "$work/train" --valid "$work/valid" -s xx -t yy --out "$data"
fi
echo "An update of transformer_iwslt_de_en, in fp16:"
python scripts/benchmark_update.py "$data" --device cuda --precision fp16 --model iwslt --updates 50 \
  --arms fairseq-rdrop ccl_rdrop triton-kernel single-view
exit $status
