# From the entries of `datasets` to slices. Those in a layout of DQN Replay go through data.smk.

IMPORT_EPISODES = planner.rule(planner.data / "slices", ".slice")


rule import_episodes:
    """Make a slice from one game's npz or Minari files."""
    output:
        IMPORT_EPISODES.output,
    log:
        IMPORT_EPISODES.log,
    wildcard_constraints:
        name=r"[^/]*/episodes-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=120),
    params:
        command=or_exit(IMPORT_EPISODES.command),
    shell:
        RUN_AND_LOG


DOWNLOAD_AGENT = planner.rule(planner.data / "downloads", ".json")


rule download_agent:
    """Fetch a published DQN checkpoint. It goes into downloads/prefixes/."""
    output:
        DOWNLOAD_AGENT.output,
    log:
        DOWNLOAD_AGENT.log,
    wildcard_constraints:
        name=r"[^/]*/agent-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=60),
        downloads=1,
    params:
        command=or_exit(DOWNLOAD_AGENT.command),
    shell:
        RUN_AND_LOG


if planner.settings.cluster.download_on_login_node:

    localrules:
        download_agent,


RECORD_POLICY = planner.rule(planner.data / "slices", ".slice")


rule record_policy:
    """Record a slice from a user's policy, or from a DQN checkpoint."""
    input:
        agent=or_exit(RECORD_POLICY.input("agent")),
    output:
        RECORD_POLICY.output,
    log:
        RECORD_POLICY.log,
    wildcard_constraints:
        name=r"[^/]*/policy-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=60),
    params:
        command=or_exit(RECORD_POLICY.command),
    shell:
        RUN_AND_LOG


MEASURE_PLAYER = planner.rule(planner.results / "players", ".json")


rule measure_player:
    """Score a data set's player, for the normalisers."""
    input:
        agent=or_exit(MEASURE_PLAYER.input("agent")),
    output:
        MEASURE_PLAYER.output,
    log:
        MEASURE_PLAYER.log,
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=240),
    params:
        command=or_exit(MEASURE_PLAYER.command),
    shell:
        RUN_AND_LOG


rule check_datasets:
    """Bring in one slice of each game of each data set, before any costly job starts."""
    input:
        slices=or_exit(lambda wildcards: planner.paths(planner.dataset_samples(wildcards.target))),
    output:
        touch(str(planner.results / "logs" / "datasets_read-{target}-{digest}")),
    localrule: True
