#!/bin/bash
# One GPU job for each pair of model and seed, all on one study folder. Run notebook 01 first.
#   sbatch --array=0-5 scripts/slurm/array.sbatch STUDY_DIR cnn,hisan 0,1,2 [-p NAME VALUE ...]
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=24:00:00
set -euo pipefail

usage="give STUDY_DIR MODELS SEEDS, as in runs/tcga cnn,hisan 0,1,2"
study=${1:?$usage}
IFS=, read -ra models <<<"${2:?$usage}"
IFS=, read -ra seeds <<<"${3:?$usage}"

last=$((${#models[@]} * ${#seeds[@]} - 1))
job=${SLURM_ARRAY_TASK_ID:?submit with --array=0-$last}
if ((job > last)); then
  echo "Job $job has no model and seed. Submit with --array=0-$last." >&2
  exit 2
fi

# The model goes to the notebook that is about it, and the others are skipped.
# Some versions of srun do not inherit the job's cores, and give the task one.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" nbhelpers run 02 03 04 05 06 07 -p study_dir "$study" \
  -p models "${models[job / ${#seeds[@]}]}" -p seeds "${seeds[job % ${#seeds[@]}]}" "${@:4}"
