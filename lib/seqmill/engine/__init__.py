"""Plans, runs and stores jobs."""
