#!/bin/bash
# One neural model on every GPU of several nodes, which all see the study folder. Run notebook 01 first.
#   sbatch --nodes=4 scripts/slurm/nodes.sbatch STUDY_DIR MODEL ['{"seed": 1, "epochs": 3}']
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=0
#SBATCH --time=24:00:00
set -euo pipefail

usage="give STUDY_DIR MODEL, as in runs/tcga bert-max-pool"
study=${1:?$usage}
model=${2:?$usage}
options=${3:-"{}"}

hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000)) # so that two jobs on one node do not meet

# torchrun would give each process one thread, and some versions of srun each task one core.
cores=${SLURM_CPUS_PER_TASK:-1}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((cores > SLURM_GPUS_ON_NODE ? cores / SLURM_GPUS_ON_NODE : 1))}

srun --cpus-per-task="$cores" torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$SLURM_GPUS_ON_NODE" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="${hosts%%$'\n'*}:$port" \
  -m nbhelpers.worker "$study" "$model" "$options"
