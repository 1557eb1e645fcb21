# From a source, a teacher or an agent to slices.


rule probe_sources:
    """Choose a source for each game, before any costly job starts."""
    output:
        str(flow.data / "downloads" / "sources-{target,all|atc}-{digest}.json"),
    log:
        str(flow.results / "logs" / "probe_sources-{target}-{digest}.log"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: flow.probe_command(wildcards.target),
    shell:
        RUN_AND_LOG


DOWNLOAD = flow.rule(flow.data / "downloads", ".json")


rule download:
    """Fetch as much of a checkpoint's files as its rows take."""
    input:
        guarded(DOWNLOAD.inputs),
    output:
        DOWNLOAD.output,
    log:
        DOWNLOAD.log,
    wildcard_constraints:
        name=r"[^/]*/run[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=1000, minutes=60),
        downloads=1,
    params:
        command=DOWNLOAD.command,
    shell:
        RUN_AND_LOG


if flow.settings.cluster.download_on_login_node:

    localrules:
        download,


SLICE = flow.rule(flow.data / "slices", ".slice")


rule slice:
    """Make a slice from a download, without the network."""
    input:
        guarded(SLICE.inputs),
    output:
        SLICE.output,
    log:
        SLICE.log,
    wildcard_constraints:
        name=r"[^/]*/replay-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=1000, minutes=5),
    params:
        command=SLICE.command,
    shell:
        RUN_AND_LOG


RECORD_TEACHER = flow.rule(flow.data / "slices", ".slice")


rule record_teacher:
    """Record a slice from a scripted teacher."""
    input:
        guarded(RECORD_TEACHER.inputs),
    output:
        RECORD_TEACHER.output,
    log:
        RECORD_TEACHER.log,
    wildcard_constraints:
        name=r"[^/]*/teacher-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=1000, minutes=10),
    params:
        command=RECORD_TEACHER.command,
    shell:
        RUN_AND_LOG


TRAIN_AGENT = flow.rule(flow.results / "agents", ".safetensors")


rule train_agent:
    """Train the Rainbow expert, or an agent that records data."""
    input:
        guarded(TRAIN_AGENT.inputs),
    output:
        TRAIN_AGENT.output,
    log:
        TRAIN_AGENT.log,
    conda:
        ENVIRONMENT
    threads: flow.settings.jobs.threads
    resources:
        **place.resources(mem_mb=16000, minutes=1440, gpus=TRAIN_AGENT.gpus),
    params:
        command=TRAIN_AGENT.command,
    shell:
        RUN_AND_LOG


CUT = flow.rule(flow.data / "slices", ".slice")


rule cut:
    """Make a slice from an agent's log."""
    input:
        guarded(CUT.inputs),
    output:
        CUT.output,
    log:
        CUT.log,
    wildcard_constraints:
        name=r"[^/]*/agent-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=1000, minutes=5),
    params:
        command=CUT.command,
    shell:
        RUN_AND_LOG


SAMPLE_FRAMES = flow.rule(flow.results / "samples", ".png")


rule sample_frames:
    """Keep a few frames of a game for the contact sheet."""
    input:
        guarded(SAMPLE_FRAMES.inputs),
    output:
        SAMPLE_FRAMES.output,
    log:
        SAMPLE_FRAMES.log,
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=1000, minutes=5),
    params:
        command=SAMPLE_FRAMES.command,
    shell:
        RUN_AND_LOG
