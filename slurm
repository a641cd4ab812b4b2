# The profile that `snakemake --profile slurm all` finds. It is YAML.
# Partition, account, GPUs, memory and time come from the config: see docs/cluster.md.
executor: slurm
jobs: 100
local-cores: 2
keep-going: true
seconds-between-status-checks: 15
slurm-status-command: squeue
# A training that outlasts its time limit puts itself back into the queue.
slurm-requeue: true
