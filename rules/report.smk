# From runs to figures, tables and the report.

from atari_pb.study.outputs import PUBLISHED_FIGURES, PUBLISHED_TABLES

FIGURES = planner.results / "figures"
TABLES = planner.results / "tables"
PUBLISHED = planner.results / "published"
LOGS = planner.results / "logs"


localrules:
    activate_settings,
    published,


rule activate_settings:
    """Store the settings that the figures and tables follow."""
    input:
        lambda wildcards: planner.active.newer_if_changed(),
    output:
        str(planner.active.path),
    log:
        str(LOGS / "activate_settings.log"),
    priority: 1  # `atari-pb report` reads it while the rest is running
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: planner.script("activate_settings", planner.active.path, planner.active.text),
    shell:
        RUN_AND_LOG


rule scores:
    """One row per run, and their aggregates."""
    input:
        str(planner.active.path),
        planner.paths(planner.reports.everything),
    output:
        str(TABLES / "scores.csv"),
        report(str(TABLES / "summary.csv"), category="Tables"),
    log:
        str(LOGS / "tables" / "scores.log"),
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: planner.script("report", planner.active.path, "scores"),
    shell:
        RUN_AND_LOG


rule figure:
    """One figure, as PDF and PNG."""
    input:
        or_exit(lambda wildcards: planner.report_inputs("figure", wildcards.name)),
    output:
        str(FIGURES / "{name}.pdf"),
        report(str(FIGURES / "{name}.png"), category="Figures", labels={"figure": "{name}"}),
    log:
        str(LOGS / "figures" / "{name}.log"),
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: planner.script("report", planner.active.path, "figure", wildcards.name),
    shell:
        RUN_AND_LOG


rule table:
    """One table, as CSV and LaTeX."""
    input:
        or_exit(lambda wildcards: planner.report_inputs("table", wildcards.name)),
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
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: planner.script("report", planner.active.path, "table", wildcards.name),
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
        command=lambda wildcards: planner.script("published", PUBLISHED),
    shell:
        RUN_AND_LOG


rule report:
    """One page with everything."""
    input:
        rules.scores.output,
        rules.published.output,
        [str(FIGURES / f"{name}.{kind}") for name in planner.reports.figures for kind in ("pdf", "png")],
        [str(TABLES / f"{name}.{kind}") for name in planner.reports.tables for kind in ("csv", "tex")],
        str(planner.active.path),
    output:
        str(planner.results / "report.html"),
    log:
        str(LOGS / "report.log"),
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=lambda wildcards: planner.script("report", planner.active.path, "page"),
    shell:
        RUN_AND_LOG
