# Atari-PB: download or record, slice, pre-train, fine-tune, report. `snakemake --cores all` makes everything.

from snakemake.utils import min_version

min_version("9.27")


include: "rules/setup.smk"
include: "rules/data.smk"
include: "rules/open_data.smk"
include: "rules/datasets.smk"
include: "rules/pretrain.smk"
include: "rules/finetune.smk"
include: "rules/report.smk"


rule all:
    """Every figure and table, and the report."""
    default_target: True
    input:
        page=rules.report.output,
        runs=lambda wildcards: planner.outputs(job for job in planner.study.everything if not planner.finished(job)),


rule slices:
    """The data that the encoders and runs still to be made will need."""
    input:
        slices=lambda wildcards: planner.paths(planner.study.slices_left()),


rule encoders:
    """Every encoder."""
    input:
        encoders=lambda wildcards: planner.paths(job for *_, job in planner.study.encoders),


rule probes:
    """A quick look at each frozen encoder, without playing."""
    input:
        table=str(reporting.folder() / "tables" / "probes.csv"),


# One target for each other study, under its name: atc, atc_control and atc_first_person.
for study in [name for name in STUDIES if name != BENCHMARK]:

    rule:
        """One of the ATC paper's studies: an encoder learnt online, apart from the policy, and its offline rivals."""
        name:
            study
        input:
            figures_and_tables=or_exit(lambda wildcards, study=study: reporting.files(study)),
