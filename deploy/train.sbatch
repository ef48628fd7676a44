#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --requeue

# The lab's sidecar. The compute nodes need to reach nothing else.
export RANKLOG_ADDRESS=tcp://sidecar.lab.example:7266
export RANKLOG_TOKEN_FILE=$HOME/.ranklog-token

# Optional. With it, a requeue continues the run even where Slurm numbers its steps on.
export RANKLOG_RUN_ID=slurm-$SLURM_JOB_ID

srun python train.py
