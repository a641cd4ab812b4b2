# Snakemake reads this by itself. seqmill's planning decides what is fresh, and the store has its
# own locks, so Snakemake's bookkeeping is off and several runs may share a checkout.
nolock: true
ignore-incomplete: true
drop-metadata: true
rerun-triggers: mtime
scheduler: greedy
latency-wait: 60
quiet: [host, reason]
