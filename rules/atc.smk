# The ATC study. Its slices, encoders and runs are made by the other stages' rules.

ATC = planner.results / "atc"


rule atc_scores:
    """One row per run of the ATC study, and their aggregates."""
    input:
        or_exit(lambda wildcards: planner.atc_inputs()),
    output:
        str(ATC / "tables" / "scores.csv"),
        str(ATC / "tables" / "summary.csv"),
    log:
        str(LOGS / "atc" / "scores.log"),
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: planner.script("atc_report", planner.active.path),
    shell:
        RUN_AND_LOG


rule atc_figure:
    """One figure of the ATC study, as PDF and PNG."""
    input:
        or_exit(lambda wildcards: planner.atc_inputs(wildcards.name)),
    output:
        str(ATC / "figures" / "{name}.pdf"),
        report(str(ATC / "figures" / "{name}.png"), category="ATC study", labels={"figure": "{name}"}),
    log:
        str(LOGS / "atc" / "figures" / "{name}.log"),
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: planner.script("atc_report", planner.active.path, wildcards.name),
    shell:
        RUN_AND_LOG
