# snakemake --profile profiles/slurm
# The account and the partitions are under `cluster` in config.yaml.
executor: slurm
jobs: 200 # pending or running; keep it below your MaxSubmitJobs
local-cores: 4 # for downloads and the like, on the login node
retries: 5 # each asks for more memory and time, and goes on from the job's resume state; long jobs get more
keep-going: true
latency-wait: 60
slurm-status-command: squeue # sacct hangs where accounting is off
default-resources: {mem_mb: 2000, runtime: 30}

# Jobs of seconds share a submission. Tables do not: Snakemake's checks of a group grow with the square of its inputs.
groups: [slice=slices, record_teacher=recordings, replay_log=replays, cut=cuts]
group-components: [slices=8, recordings=8, replays=8, cuts=8]

# As in profiles/default, which --workflow-profile would replace with this one.
rerun-triggers: [mtime]
ignore-incomplete: true
show-failed-logs: true
scheduler: greedy

# Reads --config and --configfile before Snakemake does, so that a mistake in them gets its line.
__use_yte__: true
__definitions__:
  - from atari_pb.workflow import check_snakemakes_flags
  - check_snakemakes_flags()
