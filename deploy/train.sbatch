#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --requeue

# ranklog needs no setting here; see docs/slurm.md. To use a lab's standing daemon in place of the job's own:
# export RANKLOG_ADDRESS=tcp://sidecar.lab.example:7266
# export RANKLOG_TOKEN_FILE=$HOME/.ranklog-token

srun python train.py
