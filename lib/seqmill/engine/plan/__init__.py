"""From a config to checked settings, to jobs, to the jobs that must run."""
