# snakemake --profile slurm all
# Partition, account, GPUs, memory and time come from the config: see docs/cluster.md.
executor: slurm
jobs: 100
local-cores: 2
keep-going: true
# sacct, the default, hangs where accounting is off, and after scancel.
slurm-status-command: squeue
# A training that outlasts its time limit puts itself back into the queue.
slurm-requeue: true
