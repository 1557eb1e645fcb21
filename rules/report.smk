# From runs to figures, tables and the report. Each job also leaves a receipt of what it read, in receipts/.


REPORT = reporting.folder()
LOGS = planner.results / "logs" / REPORT.relative_to(planner.results)
# Snakemake refuses an output that is older than an input.
TOUCH_AND_RUN = " && ".join(["touch {input.outdated:q}", RUN_AND_LOG])


localrules:
    activate_settings,
    published,


onsuccess:
    for warning in reporting.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    if reporting.ranks and (REPORT / RANKING).exists():
        print(f"\n{(REPORT / RANKING).read_text()}", file=sys.stderr)
    if PAGE in reporting.ranks:
        print(f"The report is {rules.report.output[0]}", file=sys.stderr)


rule activate_settings:
    """Store the settings, and remove the figures and tables of other settings."""
    input:
        outdated=lambda wildcards: reporting.newer_than_anything(),
    output:
        str(planner.active.path),
    log:
        str(LOGS / "activate_settings.log"),
    priority: 1  # `atari-pb report` reads it while the rest is running
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: reporting.activation_command(),
    shell:
        TOUCH_AND_RUN


# Each study has these three rules: scores, figure and table; atc_scores, atc_figure and atc_table; and so on.
for study in STUDIES:
    FOLDER = reporting.folder(study)
    STUDY_LOGS = LOGS / FOLDER.relative_to(REPORT)

    rule:
        """One row per run, and their aggregates."""
        name:
            rule_name(study, SCORES)
        input:
            settings=part_input("settings", study, SCORES),
            runs=part_input("jobs", study, SCORES),
        output:
            scores=str(FOLDER / "tables" / "scores.csv"),
            summary=report(str(FOLDER / "tables" / "summary.csv"), category="Tables", subcategory=study),
            ranking=str(FOLDER / "tables" / "summary.tex"),
        log:
            str(STUDY_LOGS / "tables" / "scores.log"),
        conda:
            ENVIRONMENT
        resources:
            **placement.resources(mem_mb=4000, minutes=30),
        params:
            command=of_part(reporting.command, study, SCORES),
        shell:
            RUN_AND_LOG

    rule:
        """One figure of atari_pb/report/."""
        name:
            rule_name(study, "figures/")
        input:
            settings=part_input("settings", study, "figures/{name}"),
            shown=part_input("jobs", study, "figures/{name}"),
        output:
            pdf=str(FOLDER / "figures" / "{name}.pdf"),
            png=report(
                str(FOLDER / "figures" / "{name}.png"),
                category="Figures",
                subcategory=study,
                labels={"figure": "{name}"},
            ),
            captions=[str(FOLDER / "figures" / "{name}") + f".caption.{kind}" for kind in ("txt", "tex")],
        log:
            str(STUDY_LOGS / "figures" / "{name}.log"),
        conda:
            ENVIRONMENT
        resources:
            **placement.resources(mem_mb=4000, minutes=30),
        params:
            command=of_part(reporting.command, study, "figures/{name}"),
        shell:
            RUN_AND_LOG

    rule:
        """One table of atari_pb/report/."""
        name:
            rule_name(study, "tables/")
        input:
            settings=part_input("settings", study, "tables/{name}"),
            shown=part_input("jobs", study, "tables/{name}"),
        output:
            csv=report(
                str(FOLDER / "tables" / "{name}.csv"), category="Tables", subcategory=study, labels={"table": "{name}"}
            ),
            tex=str(FOLDER / "tables" / "{name}.tex"),
        log:
            str(STUDY_LOGS / "tables" / "{name}.log"),
        wildcard_constraints:
            name=r"(?!scores\.|summary\.)[^/]*",
        conda:
            ENVIRONMENT
        resources:
            **placement.resources(mem_mb=4000, minutes=30),
        params:
            command=of_part(reporting.command, study, "tables/{name}"),
        shell:
            RUN_AND_LOG


rule published:
    """The figures and tables that the paper's printed numbers allow. Trains nothing."""
    output:
        reporting.published,
    log:
        str(LOGS / "published.log"),
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: planner.study_script("published", REPORT / "published"),
    shell:
        RUN_AND_LOG


rule report:
    """One page with everything. Where every run is finished, it also draws the figures and tables that are outdated."""
    input:
        settings=part_input("settings", BENCHMARK, PAGE),
        figures_and_tables=part_input("parts", BENCHMARK, PAGE),
        shown=part_input("jobs", BENCHMARK, PAGE),
        current=ancient(part_input("current", BENCHMARK, PAGE)),
    output:
        str(REPORT / "report.html"),
    log:
        str(LOGS / "report.log"),
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        **placement.resources(mem_mb=4000, minutes=30),
    params:
        command=of_part(reporting.command, BENCHMARK, PAGE),
    shell:
        RUN_AND_LOG
