# What the Alpaca and ALMA recipes share. Variables: MODEL, STEPS, BATCH (examples an update), MICRO_BATCH (examples a
# forward pass), INTERVAL (updates between two readings of the curriculum) and GPUS (above 1, the model is sharded).
source "$(dirname "${BASH_SOURCE[0]}")/steps.sh"

arms="plain cl ccl ccl-linear ccl-length ccl-nll"

# tune_arm WORK ARM FLAG... The paper's CCL takes T_max from the run without a curriculum, and so do the rival measures
# of its Table 5. ccl-linear needs no other run.
tune_arm() {
  local work=$1 arm=$2 gpus=${GPUS:-1} method launch=(ccl)
  local interval=(--ccl_interval "${INTERVAL:-$(((STEPS + 9) / 10))}" --ccl_alpha_from "$ALPHA_FROM")
  shift 2
  case $arm in
    plain) method=(--single_view) ;;
    cl) method=("${interval[@]}" --ccl_schedule off) ;;
    ccl) method=("${interval[@]}" --ccl_schedule gap --ccl_t_max "$work/cl") ;;
    ccl-length | ccl-nll)
      method=("${interval[@]}" --ccl_schedule gap --ccl_t_max "$work/cl" --ccl_difficulty "${arm#*-}")
      ;;
    ccl-linear) method=("${interval[@]}" --ccl_schedule linear) ;;
    *) echo "Unknown arm $arm: use one of $arms." >&2; exit 2 ;;
  esac
  if [[ ${method[*]} = *--ccl_t_max* && ! -e $work/cl/config.json ]]; then
    echo "$arm takes T_max from the whole run without a curriculum; train cl first." >&2
    exit 2
  fi
  if ((BATCH % (MICRO_BATCH * gpus))); then
    echo "BATCH ($BATCH) must be a multiple of MICRO_BATCH ($MICRO_BATCH) times GPUS ($gpus)." >&2
    exit 2
  fi
  ((gpus == 1)) || launch=(accelerate launch --config_file "$examples/fsdp.yaml" --num_processes "$gpus" -m ccl_fairseq)
  mkdir -p "$work/$arm"
  "${launch[@]}" finetune --model "$MODEL" --output_dir "$work/$arm" "${method[@]}" --max_steps "$STEPS" --bf16 \
    --per_device_train_batch_size "$MICRO_BATCH" --gradient_accumulation_steps $((BATCH / MICRO_BATCH / gpus)) \
    --save_steps $(((STEPS + 4) / 5)) --eval_strategy epoch --disable_tqdm true "$@" 2>&1 | tee -a "$work/$arm/train.log"
}

# report_curves WORK writes WORK/report.html, on the arms that have been tuned.
report_curves() {
  local arm runs=()
  for arm in $arms; do
    [ ! -e "$1/$arm/config.json" ] || runs+=("$1/$arm")
  done
  ccl report "${runs[@]}" --out "$1/report.html"
}
