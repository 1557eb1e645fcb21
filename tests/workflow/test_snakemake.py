"""What rules/unofficial.smk takes from Snakemake, and how a workflow ends when things go wrong."""

import os
import re
import shutil
import signal
import subprocess
import time
import tomllib

import pytest
import snakemake
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.studies import ROOT, Project

pytestmark = pytest.mark.usefixtures("quick_starts")


def test_one_file_reaches_into_snakemake_and_its_version_is_bounded():
    reaching = re.compile(r"snakemake\.(?!utils)\w+ import|os\._exit|register_resource|workflow\.schedul|\"_cores")
    assert [path.name for path in (ROOT / "Snakefile", *ROOT.glob("rules/*")) if reaching.search(path.read_text())] == [
        "unofficial.smk"
    ]
    needs = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    allowed, tested = next(need.specifier for need in needs if need.name == "snakemake"), Version(snakemake.__version__)
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed


@pytest.mark.parametrize(("flags", "timed"), [([], False), (["--max-jobs-per-timespan", "5/1s"], True)])
@pytest.mark.slow
def test_the_scheduler_sets_timers_only_for_a_rate_limit_of_the_users(tmp_path, flags, timed):
    watched = (
        "from snakemake.cli import main; from snakemake.scheduling.job_scheduler import JobScheduler as S; "
        "assert S._schedule_reevalutation; S._schedule_reevalutation = lambda *_: print('a timer'); main()"
    )
    python, _, _, *arguments = Project(tmp_path).command("results/settings.json", *flags)
    assert ("a timer" in subprocess.check_output([python, "-c", watched, *arguments], cwd=tmp_path, text=True)) == timed


@pytest.mark.slow
def test_the_shortcuts_change_no_job(tmp_path):
    plain = tmp_path / "plain"
    for name in ("rules", "scales", "profiles", "envs"):
        shutil.copytree(ROOT / name, plain / name)
    for name in ("Snakefile", "config.yaml"):
        shutil.copy(ROOT / name, plain)
    before, after = (plain / "rules" / "setup.smk").read_text().split("spare_repeated_work()")
    (plain / "rules" / "setup.smk").write_text(before + after)

    def jobs(root):
        project = Project(tmp_path / "study", {"scale": "test", "offline_bc": {"shared_views": True}}, root)
        output = project.run("--dry-run", "--printshellcmds", seeds=[0, 1])
        notices = re.findall(r"^(?:local)?rule .*?\n(?= *\n|\[)", output, re.MULTILINE | re.DOTALL)
        # Numbers, the order of reasons and a temporary name differ between any two runs.
        return sorted(re.sub(r"    (jobid|reason): .*\n|outdated-\w+", "", notice) for notice in notices)

    found = jobs(ROOT)
    assert sum("Shell command" in notice and "input: " in notice for notice in found) > 20
    assert found == jobs(plain)


@pytest.mark.slow
def test_a_failing_job_stops_no_other_and_is_listed_at_the_end(tmp_path):
    own = {"methods": ["random", "bc"], "method_settings": {"bc": {"lr": 1e30, "clip": None}}}
    result = Project(tmp_path).attempt("results/tables/scores.csv", "--cores", "1", "--prioritize", "pretrain", **own)
    assert result.returncode != 0
    assert len(list(tmp_path.glob("results/runs/offline_bc/Breakout/random-*"))) == 1
    ending = result.stdout.partition("Failed jobs: 1.\n")[2].splitlines()
    assert ending[0].startswith("The loss became")
    assert re.fullmatch(r"    see results/logs/encoders/bc-\w+\.log", ending[1])
    assert "`atari-pb report`" in ending[2]


@pytest.mark.slow
def test_ctrl_c_saves_the_running_jobs(tmp_path):
    command = Project(tmp_path).command("encoders", pretrain={"epochs": 5000, "checks": 5000})
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not any(tmp_path.glob("results/logs/tensorboard/encoders/*/events.*")):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) != 0
    assert len(list(tmp_path.glob("results/resume/encoders/*/state.safetensors"))) == 1


def test_a_written_folder_imports_one_module():
    files = (ROOT / "Snakefile", *ROOT.glob("rules/*"), *ROOT.glob("profiles/*/*.yaml"))
    imported = {name for path in files for name in re.findall(r"(?:from|import) (atari_pb\S*)", path.read_text())}
    assert imported == {"atari_pb.workflow"}
