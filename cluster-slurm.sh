#!/usr/bin/env bash
# One `platform` command on a SLURM allocation. See docs/slurm.md. From the root of the checkout:
#   sbatch --nodes=2 --gpus-per-node=1 --time=2:00:00 cluster-slurm.sh search timit --data /data/timit --name first
#SBATCH --job-name=speaker-platform
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
# Two minutes before the time limit, the search stops and is saved.
#SBATCH --signal=B:TERM@120
set -euo pipefail

# torch brings its own CUDA libraries, and fails if a module's cuDNN is found first.
# Remove this line if your Python comes from a module that needs the variable.
unset LD_LIBRARY_PATH
ulimit -n "$(ulimit -Hn)"

exec "${PLATFORM_PYTHON:-.venv/bin/python}" -m speaker_platform.cluster.slurm "$@"
