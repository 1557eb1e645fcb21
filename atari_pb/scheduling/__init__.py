"""Give Snakemake each job's inputs, command and resources, and report the jobs' progress."""
