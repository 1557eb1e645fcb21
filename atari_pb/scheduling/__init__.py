"""From jobs to Snakemake's inputs, commands and resources, and how far the jobs are."""
