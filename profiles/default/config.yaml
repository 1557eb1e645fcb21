cores: all
# A costly file's name holds its settings, so nothing else needs to trigger a rerun.
rerun-triggers: [mtime]
# Files are written under a temporary name and renamed, so one that exists is whole.
ignore-incomplete: true
# One failing job does not stop the others.
keep-going: true
show-failed-logs: true
# Jobs are many and alike; the default scheduler spends longer on its choice than it gains.
scheduler: greedy

# Reads --config and --configfile before Snakemake does, so that a mistake in them gets its line.
__use_yte__: true
__definitions__:
  - from atari_pb.workflow import check_snakemakes_flags
  - check_snakemakes_flags()
