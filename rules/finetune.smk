# From an encoder to a run, and the scores that runs are measured against.


# One rule for each scenario, under its name: offline_bc, online_rl, online_ppo and online_sac.
for scenario in SCENARIOS.values():
    RUN = RUN_RULES[scenario.name]

    rule:
        """Learn a group of policies on one encoder, and play. Each run goes into runs/, and a kept policy into policies/."""
        name:
            scenario.name
        input:
            encoder=or_exit(RUN.input("encoder")),
            slices=or_exit(RUN.input("slices")) if scenario.needs_demonstrations else [],
            held_out=or_exit(RUN.input("held_out")) if scenario.needs_demonstrations else [],
            choice=or_exit(RUN.input("choice")) if scenario.needs_demonstrations else [],
            starts=or_exit(RUN.input("starts")) if planner.settings.play.segments else [],
            checks=or_exit(RUN.checks),
        output:
            touch(RUN.marker),
        log:
            RUN.log,
        retries: placement.retries(scenario.name)
        conda:
            ENVIRONMENT
        threads: planner.settings.jobs.threads
        resources:
            **placement.resources(
                mem_mb=scenario.memory_mb,
                minutes=scenario.minutes,
                gpus=RUN.gpus,
                job=RUN.job,
            ),
        params:
            command=RUN.command,
        shell:
            RUN_AND_LOG


MEASURE = planner.rule(planner.results / "references", ".json")


rule measure:
    """Score a random agent, a teacher, each held action, the blind policies or a stored agent."""
    input:
        agent=or_exit(MEASURE.input("agent")),
        slices=or_exit(MEASURE.input("slices")),
        starts=or_exit(MEASURE.input("starts")),
    output:
        MEASURE.output,
    log:
        MEASURE.log,
    wildcard_constraints:
        name=r"[^/]*/(?!open-)[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=120, gpus=MEASURE.gpus),
    params:
        command=MEASURE.command,
    shell:
        RUN_AND_LOG
