# The steps that the recipes share. Each skips what is done already, so a recipe can be stopped and run again.
# A recipe's arm.sh sets arm, run and data, and the array method. The variable TEST names the split to translate.
examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# With SEEDS, a list, each seed's runs go into a folder seed-N of their own. SEED is the one that a step works on.
seed_folder=${SEED:+seed-$SEED/}

# make_once OUT COMMAND... runs the command with --out OUT. What another command made is neither used nor replaced.
make_once() {
  local out=$1
  shift
  if [ ! -e "$out" ]; then
    mkdir -p "$(dirname "$out")"
    printf '%s\n' "$*" > "$out.command"
    "$@" --out "$out"
  elif [ "$(cat "$out.command")" != "$*" ]; then
    echo "$out was made by: $(cat "$out.command"). Give the same corpus and variables, or another work folder." >&2
    exit 2
  fi
}

# is_current FILE SOURCE FLAGS: whether the file was made from the source as it is now, and with these flags.
is_current() {
  [ "$1" -nt "$2" ] && [ -e "$1.flags" ] && [ "$(cat "$1.flags")" = "$3" ]
}

# choose_arm WORK ARM sets work and arm, if the recipe's $arms has it.
choose_arm() {
  work=${1:?give the folder that prepare.sh worked in}
  arm=${2:?give an arm: $arms}
  [[ " $arms " = *" $arm "* ]] || { echo "Unknown arm $arm: use one of $arms." >&2; exit 2; }
}

# The paper's two runs: ARM has no curriculum, and ARM-ccl takes T_max from it. So do the rival measures of its
# Table 5, such as ARM-length. ARM-linear needs no other run.
add_schedule() {
  case $arm in
    *-ccl) method+=(--ccl-schedule gap --ccl-t-max "${run%-*}") ;;
    *-linear) method+=(--ccl-schedule linear) ;;
    *-*) method+=(--ccl-schedule gap --ccl-t-max "${run%-*}" --ccl-difficulty "${arm#*-}") ;;
    baseline | untuned) ;;
    staged | best) method+=(--ccl-recipe staged) ;;
    *) method+=(--ccl-schedule off) ;;
  esac
}

# best_optimiser UPDATES RATE sets the array optimiser to what ccl train uses. The variable UPDATES comes first.
best_optimiser() {
  local updates=${UPDATES:-$1}
  optimiser=(--optimizer ccl_muon --adam-betas '(0.9, 0.98)' --weight-decay 0.1 --{encoder,decoder}-normalize-before
    --lr "$2" --lr-scheduler polynomial_decay --warmup-updates $((updates / 10))
    --total-num-update "$updates" --max-update "$updates")
}

# train_arm FLAG...
train_arm() {
  [ -z "${SEED:-}" ] || set -- "$@" --seed "$SEED"
  if [ -e "$run/checkpoint_last.pt" ] && [ "$(cat "$run/method")" != "${method[*]}" ]; then
    echo "$run was begun with: $(cat "$run/method"). Give the same folder and variables, or another work folder." >&2
    exit 2
  fi
  # Started on a finished run, fairseq would make one more update.
  if [ -e "$run/trained" ] && [ "$(cat "$run/trained")" = "$*" ]; then
    echo "$arm is already trained."
    return
  fi
  if [[ $arm = *-* && $arm != *-linear && ! -e ${run%-*}/trained ]]; then
    echo "$arm takes T_max from the whole run without a curriculum; train ${arm%-*} first." >&2
    exit 2
  fi
  mkdir -p "$run"
  rm -f "$run/trained"
  printf '%s\n' "${method[*]}" > "$run/method"
  fairseq-train "$data" --user-dir ccl_fairseq "${method[@]}" --save-dir "$run" --log-format simple "$@" |
    tee -a "$run/train.log"
  printf '%s\n' "$*" > "$run/trained"
}

# average_arm INPUT...
average_arm() {
  local out=$run/checkpoint_average.pt
  is_current "$out" "$run/checkpoint_last.pt" "$*" && return
  ccl average "$@" --out "$out"
  printf '%s\n' "$*" > "$out.flags"
}

# generate_arm FLAG... writes TEST.best.txt and TEST.average.txt.
generate_arm() {
  local name out
  for name in best average; do
    out=$run/$TEST.$name.txt
    is_current "$out" "$run/checkpoint_$name.pt" "$*" && continue
    fairseq-generate "$data" --user-dir ccl_fairseq --path "$run/checkpoint_$name.pt" "$@" > "$out.partial"
    mv "$out.partial" "$out"
    printf '%s\n' "$*" > "$out.flags"
  done
}

# score_arms "ARM..." FLAG... writes TEST.md, in the current folder, for the runs of any seed that have translations.
score_arms() {
  local arm run control name systems scored=()
  for arm in $1; do
    # As in the paper, CCL is tested against its own consistency model. That one is tested against the baseline.
    [[ $arm = *-* ]] && control=${arm%-*} || control=baseline
    [[ ! $arm =~ ^(staged|best)$ ]] || control=rdrop
    for run in "$arm" seed-*/"$arm"; do
      [ -d "$run" ] || continue
      [ -e "$run/$TEST.average.txt" ] || { echo "$run has not translated $TEST, so it is left out." >&2; continue; }
      for name in "$TEST".{best,average}; do
        systems=("${run%"$arm"}$control/$name.txt" "$run/$name.txt")
        [ "$arm" != "$control" ] && [ -e "${systems[0]}" ] || systems=("$run/$name.txt")
        ccl score "${systems[@]}" --json "${@:2}" > "$run/$name.partial"
        mv "$run/$name.partial" "$run/$name.json"
      done
      scored+=("$run")
    done
  done
  python "$examples/table.py" "$TEST" "${scored[@]}" > "$TEST.partial"
  mv "$TEST.partial" "$TEST.md"
  cat "$TEST.md"
}

# attempt ARM COMMAND... runs one arm's steps. If they fail, the other arms still get their table, and the recipe
# fails at its end. An interruption stops it at once.
failed_arms=''
attempt() {
  [[ " $failed_arms " != *" $1 "* ]] || return 0
  set +e # after || the subshell would ignore its own errors
  (set -e; "${@:2}")
  local status=$?
  set -e
  case $status in
    0) ;;
    130 | 143) exit "$status" ;;
    *)
      failed_arms+=" $1"
      trap 'echo "These arms failed, as told above:$failed_arms. The same command tries them again." >&2; exit 1' EXIT
      ;;
  esac
}

# run_recipe "ARM..." CORPUS WORK [TRAINING FLAG...] runs the scripts beside the calling one.
run_recipe() {
  local here corpus=${2:?give the corpus} work=${3:?give a folder to work in} arm seed seeds generate_flags
  here=$(dirname "$0")
  read -ra generate_flags <<< "${GENERATE_FLAGS:-}"
  seeds=${SEEDS:-}
  read -ra seeds <<< "${seeds//,/ }"
  for seed in "${seeds[@]}"; do
    [[ $seed =~ ^[0-9]{1,9}$ ]] || { echo "SEEDS takes whole numbers, as in SEEDS='1 2 3', and not $seed." >&2; exit 2; }
  done
  "$here/prepare.sh" "$corpus" "$work"
  run_arm() {
    "$here/train.sh" "$work" "$arm" "$@"
    "$here/average.sh" "$work" "$arm"
    "$here/generate.sh" "$work" "$arm" "${generate_flags[@]}"
  }
  for seed in "${seeds[@]:-${SEED:-}}"; do
    for arm in ${ARMS:-$1}; do
      SEED=$seed attempt "${seed:+seed-$seed/}$arm" run_arm "${@:4}"
    done
  done
  "$here/score.sh" "$work"
}
