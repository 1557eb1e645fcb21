# From runs to figures, tables and the report.

from atari_pb.study.outputs import PUBLISHED_FIGURES, PUBLISHED_TABLES

FIGURES = flow.results / "figures"
TABLES = flow.results / "tables"
PUBLISHED = flow.results / "published"
LOGS = flow.results / "logs"


localrules:
    activate_settings,
    published,


rule activate_settings:
    """Store the settings that the figures and tables follow."""
    input:
        lambda wildcards: flow.active.newer_if_changed(),
    output:
        str(flow.active.path),
    log:
        str(LOGS / "activate_settings.log"),
    priority: 1  # `atari-pb report` reads it while the rest is running
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: flow.script("activate_settings", flow.active.path, flow.active.text),
    shell:
        RUN_AND_LOG


rule scores:
    """One row per run, and their aggregates."""
    input:
        str(flow.active.path),
        flow.paths(flow.reports.everything),
    output:
        str(TABLES / "scores.csv"),
        report(str(TABLES / "summary.csv"), category="Tables"),
    log:
        str(LOGS / "tables" / "scores.log"),
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: flow.script("report", flow.active.path, "scores"),
    shell:
        RUN_AND_LOG


rule figure:
    """One figure, as PDF and PNG."""
    input:
        guarded(lambda wildcards: flow.report_inputs("figure", wildcards.name)),
    output:
        str(FIGURES / "{name}.pdf"),
        report(str(FIGURES / "{name}.png"), category="Figures", labels={"figure": "{name}"}),
    log:
        str(LOGS / "figures" / "{name}.log"),
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: flow.script("report", flow.active.path, "figure", wildcards.name),
    shell:
        RUN_AND_LOG


rule table:
    """One table, as CSV and LaTeX."""
    input:
        guarded(lambda wildcards: flow.report_inputs("table", wildcards.name)),
    output:
        report(str(TABLES / "{name}.csv"), category="Tables", labels={"table": "{name}"}),
        str(TABLES / "{name}.tex"),
    log:
        str(LOGS / "tables" / "{name}.log"),
    wildcard_constraints:
        name=r"(?!scores\.|summary\.)[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: flow.script("report", flow.active.path, "table", wildcards.name),
    shell:
        RUN_AND_LOG


rule published:
    """The figures and tables that the paper's printed numbers allow. Trains nothing."""
    output:
        [str(PUBLISHED / "figures" / f"{name}.{kind}") for name in PUBLISHED_FIGURES for kind in ("pdf", "png")],
        [str(PUBLISHED / "tables" / f"{name}.{kind}") for name in PUBLISHED_TABLES for kind in ("csv", "tex")],
        [str(PUBLISHED / "tables" / f"{name}.csv") for name in ("scores", "summary")],
    log:
        str(LOGS / "published.log"),
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: flow.script("published", PUBLISHED),
    shell:
        RUN_AND_LOG


rule report:
    """One page with everything."""
    input:
        rules.scores.output,
        rules.published.output,
        [str(FIGURES / f"{name}.{kind}") for name in flow.reports.figures for kind in ("pdf", "png")],
        [str(TABLES / f"{name}.{kind}") for name in flow.reports.tables for kind in ("csv", "tex")],
        str(flow.active.path),
    output:
        str(flow.results / "report.html"),
    log:
        str(LOGS / "report.log"),
    conda:
        ENVIRONMENT
    resources:
        **place.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: flow.script("report", flow.active.path, "page"),
    shell:
        RUN_AND_LOG
