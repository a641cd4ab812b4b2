"""The code behind a result: its fingerprints, its release, and the snapshots that jobs run."""
