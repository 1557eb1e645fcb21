# From slices, or from nothing, or from a user's network, to encoders.


rule require_gpu:
    """Only on a machine without a GPU: say what training would cost there, and stop."""
    input:
        sources=lambda wildcards: planner.source_checks(wildcards.target),
    output:
        str(planner.results / "logs" / "gpu_found-{target}"),
    log:
        str(planner.results / "logs" / "require_gpu-{target}.log"),
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    params:
        command=lambda wildcards: planner.study_script("require_gpu", "none", study=wildcards.target),
    shell:
        RUN_AND_LOG


IMPORTED = r"(?:foreign|[^/]*-imported)-[0-9a-f]+"  # the first is release 0.1's name
PRETRAIN = planner.rule(planner.results / "encoders", ".safetensors")


rule pretrain:
    """Pre-train one encoder with one objective. Epochs that are kept wait in encoders/kept/ for their own jobs."""
    input:
        slices=or_exit(PRETRAIN.input("slices")),
        held_out=or_exit(PRETRAIN.input("held_out")),
        full_run=or_exit(PRETRAIN.input("full_run")),
        start=or_exit(PRETRAIN.input("start")),
        trial=or_exit(PRETRAIN.input("trial")),
        checks=or_exit(PRETRAIN.checks),
    output:
        PRETRAIN.output,
    log:
        PRETRAIN.log,
    wildcard_constraints:
        name=rf"(?!random-|{IMPORTED})[^/]*",
    retries: placement.retries("pretrain")
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads * planner.settings.jobs.gpus_per_pretraining
    resources:
        **placement.resources(
            mem_mb=16000 * planner.settings.jobs.gpus_per_pretraining,
            minutes=1440,
            gpus=PRETRAIN.gpus,
            nodes=planner.settings.jobs.nodes_per_pretraining,
            job=PRETRAIN.job,
        ),
    params:
        command=PRETRAIN.command,
    shell:
        RUN_AND_LOG


INITIALISE = planner.rule(planner.results / "encoders", ".safetensors")


rule initialise:
    """Write the untrained encoder of the baselines."""
    output:
        INITIALISE.output,
    log:
        INITIALISE.log,
    wildcard_constraints:
        name=r"random-[0-9a-f]+",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=2000, minutes=10),
    params:
        command=or_exit(INITIALISE.command),
    shell:
        RUN_AND_LOG


IMPORT_ENCODER = planner.rule(planner.results / "encoders", ".safetensors")


rule import_encoder:
    """Turn a user's weights, function or timm model into an encoder file."""
    output:
        IMPORT_ENCODER.output,
    log:
        IMPORT_ENCODER.log,
    wildcard_constraints:
        name=IMPORTED,
    priority: 1
    localrule: True  # it may fetch weights
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=20),
    params:
        command=or_exit(IMPORT_ENCODER.command),
    shell:
        RUN_AND_LOG


rule imports:
    """Every network of the user's own, as it starts. Requests for time and memory then follow its measured sizes."""
    input:
        encoders=lambda wildcards: planner.paths(
            job for job in planner.study.jobs.values() if job.rule == "import_encoder"
        ),


TRY_BACKBONE = planner.rule(planner.results / "trials", ".json")


rule try_backbone:
    """Pass a few frames through an objective on a user's backbone. Downloads and training wait for this."""
    input:
        start=or_exit(TRY_BACKBONE.input("start")),
    output:
        TRY_BACKBONE.output,
    log:
        TRY_BACKBONE.log,
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=20),
    params:
        command=TRY_BACKBONE.command,
    shell:
        RUN_AND_LOG


PROBE = planner.rule(planner.results / "probes", ".json")


rule probe:
    """Score one frozen encoder with linear probes."""
    input:
        encoder=or_exit(PROBE.input("encoder")),
        slices=or_exit(PROBE.input("slices")),
    output:
        PROBE.output,
    log:
        PROBE.log,
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    resources:
        **placement.resources(mem_mb=8000, minutes=60, gpus=PROBE.gpus),
    params:
        command=PROBE.command,
    shell:
        RUN_AND_LOG
