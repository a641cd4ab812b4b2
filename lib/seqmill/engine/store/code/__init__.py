"""The code behind a result: its fingerprints, its release, and the snapshots that jobs run.

`store/code/<hash>/` holds a snapshot. `store/baselines/` holds seqmill's code as each release
first found it, to tell edits from upgrades.
"""
