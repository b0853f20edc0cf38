#!/usr/bin/env bash
# Usage: rehearse_slurm.sh [NEW FOLDER]. Runs the jobs of docs/clusters.md under a private Slurm of two CPU nodes.
# It needs root, the activated environment, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail

# In namespaces of its own, the daemons have no network but a loopback, and they all end when this script does.
if [ $$ != 1 ]; then
  exec unshare --net --uts --pid --mount-proc --fork --kill-child bash "$0" "$@"
fi
trap 'exit 130' INT TERM # the first process of a namespace would ignore them
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, glibc resolves no IPv4 name for Slurm
hostname localhost

repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath "${1:-$(mktemp -u)}")
mkdir "$work"
cd "$work"
echo "The logs are in $work."
export SLURM_CONF=$work/slurm.conf OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore

cat > slurm.conf <<END
ClusterName=rehearsal
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=1
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=1
PartitionName=ordinary Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
END
mungekey --keyfile munge.key
munged --force --key-file munge.key --socket "$work/munge.socket" --pid-file munge.pid --log-file munge.log \
  --seed-file munge.seed
slurmctld -D > slurmctld.log 2>&1 &
slurmd -D -N node1 > node1.log 2>&1 &
slurmd -D -N node2 > node2.log 2>&1 &

# wait_for COMMAND... repeats it until it succeeds, for about ten minutes.
wait_for() {
  for _ in {1..3000}; do
    "$@" && return
    sleep 0.2
  done
  echo "Gave up waiting for: $*" >&2
  exit 1
}

has_ended() { [ -z "$(squeue --noheader --jobs "$1")" ]; }

# finish JOB RESTARTS waits for the job, which must succeed after so many restarts.
finish() {
  wait_for has_ended "$1"
  scontrol --oneliner show job "$1" | grep -q "JobState=COMPLETED .* Restarts=$2 " ||
    { echo "Job $1 did not succeed after $2 restarts; see $work/slurm-$1.out." >&2; exit 1; }
}

# preempt JOB SAVE_FOLDER takes both nodes away from the job once it has saved, and lets it finish afterwards.
preempt() {
  wait_for test -e "$2/checkpoint_last.pt"
  sbatch --quiet --wait --partition urgent --nodes 2 --wrap true
  cp "$2/checkpoint_last.pt" "stopped-$1.pt"
  finish "$1" 1
}

# same_weights NAME FOLDER FOLDER [CHECKPOINT AT WHICH THE SECOND WAS STOPPED]
same_weights() {
  python - "$@" <<'END'
import sys
import torch

name, expected, found, *stopped = sys.argv[1:]
paths = [f"{expected}/checkpoint_last.pt", f"{found}/checkpoint_last.pt", *stopped]
states = [torch.load(path) for path in paths]
unused = ("_float_tensor", "_weight", "_bias")  # some builds save uninitialised placeholders
weights = [{key: value for key, value in state["model"].items() if not key.endswith(unused)} for state in states[:2]]
torch.testing.assert_close(*weights, rtol=0, atol=0)
_, updates, *at = (state["optimizer_history"][-1]["num_updates"] for state in states)
assert all(each < updates for each in at), "The job had finished before it was pre-empted."
print(f"{name}: the same weights after {updates} updates", *(f"(resumed from {each})" for each in at))
END
}

sed -n '/^```bash$/,/^```$/{/^```/!p}' "$repository/docs/clusters.md" > train.sbatch
python - <<'END'
from pathlib import Path
from ccl_fairseq.data.synthetic import write_synthetic_corpus

write_synthetic_corpus(Path("text"), {"train": 600, "valid": 20, "test": 20})
END
ccl prepare text --train text/train --valid text/valid -s en -t xx --vocab-size 200 --out bin > prepare.log 2>&1
flags=(bin --cpu --task ccl_translation --criterion ccl_rdrop --ccl-schedule linear --ccl-duration 80
  --arch transformer --share-all-embeddings --{encoder,decoder}-{layers=1,embed-dim=16,ffn-embed-dim=16,attention-heads=2}
  --optimizer adam --lr 0.01 --max-tokens 256 --num-workers 0 --max-update 120
  --save-interval-updates 30 --keep-interval-updates 1 --no-epoch-checkpoints)

job=$(sbatch --parsable --nodes 2 train.sbatch "${flags[@]}" --save-dir nodes)
finish "$job" 0
torchrun --standalone --nproc-per-node 2 --no-python fairseq-train --user-dir ccl_fairseq "${flags[@]}" \
  --save-dir local > local.log 2>&1
same_weights 'Two nodes' local nodes

job=$(sbatch --parsable --nodes 2 train.sbatch "${flags[@]}" --save-dir requeued)
preempt "$job" requeued
same_weights 'Two nodes, requeued' local requeued "stopped-$job.pt"

train='ccl train text/train -s en -t xx --device cpu --processes 2 --updates 120 --encoder-layers 1 --decoder-layers 1'
train+=' --width 16 --ffn-width 16 --batch-tokens 512 --beam 1 --no-repeat 0 --validations 4'
$train --out model-local > model-local.log 2>&1
job=$(sbatch --parsable --ntasks 1 --requeue --open-mode append --wrap "$train --out model")
preempt "$job" model/run
same_weights 'ccl train, requeued' model-local/run model/run "stopped-$job.pt"
