# From slices, or from nothing, or from a user's network, to encoders.


rule require_gpu:
    """Only on a machine without a GPU: say what training would cost there, and stop."""
    input:
        lambda wildcards: flow.source_gate(wildcards.target),
    output:
        str(flow.results / "logs" / "gpu_found-{target,all|atc}"),
    log:
        str(flow.results / "logs" / "require_gpu-{target}.log"),
    conda:
        ENVIRONMENT
    threads: flow.settings.jobs.threads
    params:
        command=lambda wildcards: flow.script("require_gpu", flow.active.text, wildcards.target),
    shell:
        RUN_AND_LOG


PRETRAIN = flow.rule(flow.results / "encoders", ".safetensors")


rule pretrain:
    """Pre-train one encoder with one objective."""
    input:
        guarded(PRETRAIN.inputs),
    output:
        PRETRAIN.output,
    log:
        PRETRAIN.log,
    wildcard_constraints:
        name=r"(?!random-|foreign-)[^/]*",
    conda:
        ENVIRONMENT
    threads: flow.settings.jobs.threads * flow.settings.jobs.gpus_per_pretraining
    resources:
        **place.resources(
            mem_mb=16000 * flow.settings.jobs.gpus_per_pretraining,
            minutes=1440,
            gpus=PRETRAIN.gpus,
            nodes=flow.settings.jobs.nodes_per_pretraining,
        ),
    params:
        command=PRETRAIN.command,
    shell:
        RUN_AND_LOG


INITIALISE = flow.rule(flow.results / "encoders", ".safetensors")


rule initialise:
    """Write the untrained encoder of the baselines."""
    input:
        guarded(INITIALISE.inputs),
    output:
        INITIALISE.output,
    log:
        INITIALISE.log,
    wildcard_constraints:
        name=r"random-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=2000, minutes=10),
    params:
        command=INITIALISE.command,
    shell:
        RUN_AND_LOG


IMPORT_ENCODER = flow.rule(flow.results / "encoders", ".safetensors")


rule import_encoder:
    """Turn a user's weights, function or timm model into an encoder file."""
    input:
        guarded(IMPORT_ENCODER.inputs),
    output:
        IMPORT_ENCODER.output,
    log:
        IMPORT_ENCODER.log,
    wildcard_constraints:
        name=r"foreign-[^/]*",
    localrule: True  # it may fetch weights
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=4000, minutes=20),
    params:
        command=IMPORT_ENCODER.command,
    shell:
        RUN_AND_LOG


PROBE = flow.rule(flow.results / "probes", ".json")


rule probe:
    """Score one frozen encoder with linear probes."""
    input:
        guarded(PROBE.inputs),
    output:
        PROBE.output,
    log:
        PROBE.log,
    conda:
        ENVIRONMENT
    threads: flow.settings.jobs.threads
    resources:
        **place.resources(mem_mb=8000, minutes=60, gpus=PROBE.gpus),
    params:
        command=PROBE.command,
    shell:
        RUN_AND_LOG
