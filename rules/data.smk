# From a source, a teacher or an agent to slices.


rule probe_sources:
    """Choose a source for each game, before any costly job starts."""
    output:
        str(planner.data / "downloads" / "sources-{target}-{digest}.json"),
    log:
        str(planner.results / "logs" / "probe_sources-{target}-{digest}.log"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: planner.probe_command(wildcards.target),
    shell:
        RUN_AND_LOG


DOWNLOAD = planner.rule(planner.data / "downloads", ".json")


rule download:
    """Fetch as much of a checkpoint's files as its rows take. They go into downloads/prefixes/."""
    input:
        checks=or_exit(DOWNLOAD.checks),
    output:
        DOWNLOAD.output,
    log:
        DOWNLOAD.log,
    wildcard_constraints:
        name=r"[^/]*/run[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=60),
        downloads=1,
    params:
        command=DOWNLOAD.command,
    shell:
        RUN_AND_LOG


if planner.settings.cluster.download_on_login_node:

    localrules:
        download,


SLICE = planner.rule(planner.data / "slices", ".slice")


rule slice:
    """Make a slice from a download, without the network."""
    input:
        download=or_exit(SLICE.input("download")),
    output:
        SLICE.output,
    log:
        SLICE.log,
    wildcard_constraints:
        name=r"[^/]*/replay-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=5),
    params:
        command=SLICE.command,
    shell:
        RUN_AND_LOG


RECORD_TEACHER = planner.rule(planner.data / "slices", ".slice")


rule record_teacher:
    """Record a slice from a scripted teacher."""
    output:
        RECORD_TEACHER.output,
    log:
        RECORD_TEACHER.log,
    wildcard_constraints:
        name=r"[^/]*/teacher-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=10),
    params:
        command=or_exit(RECORD_TEACHER.command),
    shell:
        RUN_AND_LOG


TRAIN_AGENT = planner.rule(planner.results / "agents", ".safetensors")


rule train_agent:
    """Train the Rainbow expert, or an agent that records data. Its logs go into a folder of the same name."""
    input:
        start=or_exit(TRAIN_AGENT.input("start")),
        checks=or_exit(TRAIN_AGENT.checks),
    output:
        TRAIN_AGENT.output,
    log:
        TRAIN_AGENT.log,
    retries: placement.retries("train_agent")
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    resources:
        **placement.resources(mem_mb=16000, minutes=1440, gpus=TRAIN_AGENT.gpus, job=TRAIN_AGENT.job),
    params:
        command=TRAIN_AGENT.command,
    shell:
        RUN_AND_LOG


RECORD_AGENT = planner.rule(planner.data / "slices", ".slice")


rule record_agent:
    """Train an agent in a study's own scenario, and record a slice with it."""
    input:
        encoder=or_exit(RECORD_AGENT.input("encoder")),
        checks=or_exit(RECORD_AGENT.checks),
    output:
        RECORD_AGENT.output,
    log:
        RECORD_AGENT.log,
    wildcard_constraints:
        name=r"[^/]*/recorded-[^/]*",
    retries: placement.retries("record_agent")
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    resources:
        **placement.resources(mem_mb=8000, minutes=1440, gpus=RECORD_AGENT.gpus, job=RECORD_AGENT.job),
    params:
        command=RECORD_AGENT.command,
    shell:
        RUN_AND_LOG


CUT = planner.rule(planner.data / "slices", ".slice")


rule cut:
    """Make a slice from an agent's log."""
    input:
        agent=or_exit(CUT.input("agent")),
    output:
        CUT.output,
    log:
        CUT.log,
    wildcard_constraints:
        name=r"[^/]*/agent-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=5),
    params:
        command=CUT.command,
    shell:
        RUN_AND_LOG


SAMPLE_FRAMES = planner.rule(planner.results / "samples", ".png")


rule sample_frames:
    """Keep a few frames of a game for the contact sheet."""
    input:
        slices=or_exit(SAMPLE_FRAMES.input("slices")),
    output:
        SAMPLE_FRAMES.output,
    log:
        SAMPLE_FRAMES.log,
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=5),
    params:
        command=SAMPLE_FRAMES.command,
    shell:
        RUN_AND_LOG
