# The origin `open`: from a player to logs of its actions, and from those to slices. Shipped logs need the last two only.

TRAIN_PLAYER = planner.rule(planner.results / "players", ".safetensors")


rule train_player:
    """Train PPO on one game's console memory, on one core."""
    output:
        TRAIN_PLAYER.output,
    log:
        TRAIN_PLAYER.log,
    retries: placement.retries("train_player")
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=2000, minutes=30, job=TRAIN_PLAYER.job),
    params:
        command=or_exit(TRAIN_PLAYER.command),
    shell:
        RUN_AND_LOG


LOG_ACTIONS = planner.rule(planner.data / "action_logs", ".gz")


rule log_actions:
    """Let one checkpoint of a player play, and keep its actions."""
    input:
        player=or_exit(LOG_ACTIONS.input("player")),
    output:
        LOG_ACTIONS.output,
    log:
        LOG_ACTIONS.log,
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=2000, minutes=10, job=LOG_ACTIONS.job),
    params:
        command=LOG_ACTIONS.command,
    shell:
        RUN_AND_LOG


REPLAY_LOG = planner.rule(planner.data / "slices", ".slice")


rule replay_log:
    """Make a slice by playing a log's actions again."""
    input:
        actions=or_exit(REPLAY_LOG.input("log")),
    output:
        REPLAY_LOG.output,
    log:
        REPLAY_LOG.log,
    wildcard_constraints:
        name=r"[^/]*/open-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=20),
    params:
        command=REPLAY_LOG.command,
    shell:
        RUN_AND_LOG


SAVE_STARTS = planner.rule(planner.data / "starts", ".gz")


rule save_starts:
    """Replay a log, and keep the states that evaluation segments start from."""
    input:
        actions=or_exit(SAVE_STARTS.input("log")),
    output:
        SAVE_STARTS.output,
    log:
        SAVE_STARTS.log,
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=10),
    params:
        command=SAVE_STARTS.command,
    shell:
        RUN_AND_LOG


SCORE_LOGS = planner.rule(planner.results / "references", ".json")


rule score_logs:
    """Score a player by the episodes in its logs, for the normalisers."""
    input:
        actions=or_exit(SCORE_LOGS.input("logs")),
    output:
        SCORE_LOGS.output,
    log:
        SCORE_LOGS.log,
    wildcard_constraints:
        name=r"[^/]*/open-[^/]*",
    conda:
        ENVIRONMENT
    resources:
        **placement.resources(mem_mb=1000, minutes=5),
    params:
        command=SCORE_LOGS.command,
    shell:
        RUN_AND_LOG
