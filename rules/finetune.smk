# From an encoder to a run, and the scores that runs are measured against.


OFFLINE_BC = planner.rule(planner.results / "runs" / "offline_bc", ".json")


rule offline_bc:
    """Clone one game's demonstrations on one encoder, and play."""
    input:
        or_exit(OFFLINE_BC.inputs),
    output:
        OFFLINE_BC.output,
    log:
        OFFLINE_BC.log,
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    resources:
        **placement.resources(mem_mb=placement.finetuning_mb("offline_bc"), minutes=180, gpus=OFFLINE_BC.gpus),
    params:
        command=OFFLINE_BC.command,
    shell:
        RUN_AND_LOG


ONLINE_RL = planner.rule(planner.results / "runs" / "online_rl", ".json")


rule online_rl:
    """Train Rainbow in one game on one encoder, and play."""
    input:
        or_exit(ONLINE_RL.inputs),
    output:
        ONLINE_RL.output,
    log:
        ONLINE_RL.log,
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    resources:
        **placement.resources(mem_mb=placement.finetuning_mb("online_rl"), minutes=240, gpus=ONLINE_RL.gpus),
    params:
        command=ONLINE_RL.command,
    shell:
        RUN_AND_LOG


ONLINE_PPO = planner.rule(planner.results / "runs" / "online_ppo", ".json")


rule online_ppo:
    """Train PPO in one game on one encoder, and play."""
    input:
        or_exit(ONLINE_PPO.inputs),
    output:
        ONLINE_PPO.output,
    log:
        ONLINE_PPO.log,
    conda:
        ENVIRONMENT
    threads: planner.settings.jobs.threads
    resources:
        **placement.resources(mem_mb=8000, minutes=1440, gpus=ONLINE_PPO.gpus),
    params:
        command=ONLINE_PPO.command,
    shell:
        RUN_AND_LOG


MEASURE = planner.rule(planner.results / "references", ".json")


rule measure:
    """Score a random agent, a teacher, each held action or a stored agent."""
    input:
        or_exit(MEASURE.inputs),
    output:
        MEASURE.output,
    log:
        MEASURE.log,
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=4000, minutes=120, gpus=MEASURE.gpus),
    params:
        command=MEASURE.command,
    shell:
        RUN_AND_LOG
