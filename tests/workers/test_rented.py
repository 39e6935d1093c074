import json
import shutil
import threading
import time
import zipfile
from pathlib import Path

import pytest
import torch

from rewardlab import RewardLabError, load_episodes
from rewardlab.envs import registry
from rewardlab.experiment.self_test import prove_learner
from rewardlab.hub import backup, packages, sync
from rewardlab.hub.hardware import parse_time_limit
from rewardlab.hub.user_code import needs_of
from rewardlab.learner.learner import Learner
from rewardlab.recipe import PRESETS
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows
from rewardlab.store.status import read_status, write_status
from rewardlab.workers.control import delete_run
from rewardlab.workers.rented import bootstrap, endings, follow, inside
from rewardlab.workers.rented.bundle import gather, renamed_in
from support import TOYS
from support.hub import TOKEN
from support.running import run_apart, wait_for
from support.tiny import as_flags, tiny_policy, tiny_settings
from support.toys import Echo

KEPT = ("dataset", "tester/rewardlab-jobs")


@pytest.fixture
def hub(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    monkeypatch.setattr(follow, "POLL_S", (0.2, 0.2))
    return hub


@pytest.fixture
def waiting(cli, signed_in, run):
    """A stopped run with a checkpoint, resumed as a job that is not scheduled yet."""
    signed_in.schedules = False
    write_status(run, read_status(run).model_copy(update={"state": "stopped"}))
    (run / "checkpoint.safetensors").write_bytes(b"weights")
    return lambda *flags: cli("resume", run.name, "--on", "t4-small", "--yes", "--detach", *flags)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "terms"),
    [
        (["collect", "--on", "t4"], ["(t4-small) costs $0.40 an hour", "limit of 2 h", "at most $0.80"]),
        (["train", "--on", "A100-large", "--time-limit", "1h 30m"], ["$2.50 an hour", "at most $3.75"]),
        (["train", "--on", "l4x1", "--time-limit", "1m", "--repeats", 3], ["each of 3 jobs", "at most $0.06"]),
        (["train", "--on", "l4x4", "--preset", "gpu80"], ["80 GB and this has 24 GB"]),
        (["train", "--on", "t5-small"], ["Unknown hardware", "t4-small"]),
        (["train", "--on", "t4-small", "--time-limit", "30"], ["with its unit"]),
        (["train", "--on", "cpu-basic", "--device", "cuda"], ["has no cuda device"]),
        (["train", "--on", "t4-small", "--send", "nowhere.txt"], ["no nowhere.txt"]),
        (["train", "--time-limit", "1h"], ["Add --on"]),
        (["collect", "--on", "t4-small", "--env", "http://localhost:8000"], ["cannot reach"]),
    ],
)
def test_nothing_is_made_or_sent_until_the_price_is_agreed_to(cli, signed_in, home, arguments, terms):
    said = cli(*arguments).refusal
    assert [term for term in terms if term not in said] == [], said
    assert not (signed_in.jobs or signed_in.repos or home.exists())


@pytest.mark.parametrize(("given", "seconds"), [("90m", 5400), ("1.5 Hours", 5400), ("1h30m", 5400), ("1d", 86_400)])
def test_time_limits_are_read_with_their_units(given, seconds):
    assert parse_time_limit(given) == seconds


@pytest.mark.parametrize("given", ["", "0s", "-1h", "1e9h", "nan", "2 months"])
def test_what_is_no_time_limit_is_refused(given):
    with pytest.raises(RewardLabError, match="with its unit"):
        parse_time_limit(given)


def test_a_public_repo_is_never_used_for_a_job(cli, signed_in, home):
    signed_in.add_repo(*KEPT, {}, private=False)
    assert "is public" in cli("collect", "--on", "t4-small", "--yes").refusal
    assert not (signed_in.jobs or signed_in.repos[KEPT] or home.exists())


def test_a_collection_takes_its_files_and_a_secret_token_and_comes_home(cli, signed_in, home, tmp_path):
    own = (
        "import pathlib\nimport toys\n"
        "class Mine(toys.Doors):\n"
        "    def hide(self, seed):\n"
        "        return (pathlib.Path(__file__).parent / 'data/prize.txt').read_text()\n"
    )
    files = {"mine.py": own, "toys.py": TOYS.read_text(), "data/prize.txt": "gold", ".env": "key", "diary.txt": ""}
    write(project := tmp_path / "my project", files)
    signed_in.schedules, env = False, f"{project / 'mine.py'}:Mine"
    flags = ["--env", env, "--policy", "expert", "--episodes", 6, "--on", "t4-small", "--time-limit", "45m"]
    assert cli("collect", *flags, "--out", home / "a", "--yes", "--detach").status == 0
    (job,) = signed_in.jobs
    assert (job.spec["flavor"], job.spec["timeoutSeconds"]) == ("t4-small", 2700)
    assert job.spec["secrets"] == {"HF_TOKEN": TOKEN} and TOKEN not in json.dumps(job.info())
    assert [(row["state"], row["on"]) for row in cli("runs", "--json").json] == [("queued", "t4-small")]

    shutil.rmtree(home)  # as on a Space that restarts
    project.rename(tmp_path / "elsewhere")
    job.start()
    wait_for(lambda: job.is_over)
    assert job.stage == "COMPLETED", job.lines
    assert {path.name for path in job.folder.glob("*/work/**/*") if path.is_file() and path.suffix != ".pyc"} == {
        "mine.py",
        "toys.py",
        "prize.txt",
    }
    (tmp_path / "elsewhere").rename(project)
    assert cli("sync", "--repo", KEPT[1]).out.startswith("Restored a from")
    assert [episode.total_reward for episode in load_episodes(home / "a" / "episodes.jsonl")] == [1.0] * 6
    assert cli("verify", "a", "--env", env).out.startswith("Verified: replayed")
    assert RunFolder(home / "a").record().config["env"] == env and signed_in.private[KEPT]
    written = [*signed_in.repos[KEPT].values(), *(path.read_bytes() for path in home.rglob("*") if path.is_file())]
    assert not any(TOKEN.encode() in content for content in written) and TOKEN not in "".join(job.lines)
    assert delete_run(RunFolder(home / "a")) is None and signed_in.repos[KEPT] == {}


@pytest.mark.parametrize(
    ("config", "sent"),
    [
        (
            {"env": "tasks", "tasks": "{}/train.jsonl", "eval_tasks": "owner/data-set", "tools": "{}/tools.py:Box"}
            | {"reward": ["exact", "{}/judge.py:score", "{}/judge.py", "scoring.words:score"]},
            {"tools.py", "judge.py", "shared.py", "words.py", "__init__.py"},  # the run has its own copy of the rows
        ),
        ({"env": "verifiers:{}/judge.py:load"}, {"judge.py", "shared.py"}),
        ({"env": "verifiers:scoring"}, {"words.py", "__init__.py"}),
        ({"env": "gymnasium:FrozenLake-v1"}, set()),
        (
            {"env": "gymnasium:scoring:Words-v0", "options": {"map": "{}/train.jsonl"}},
            {"words.py", "__init__.py", "train.jsonl"},
        ),
    ],
)
@pytest.mark.parametrize("given_as", ["absolute", "relative", "outside"])
def test_the_files_that_settings_name_are_sent_and_found_there(tmp_path, monkeypatch, config, sent, given_as):
    for library in ("gymnasium", "verifiers"):
        monkeypatch.setitem(registry.LIBRARIES, library, "")
    here, place = tmp_path / "here", {"absolute": tmp_path / "mine", "relative": "mine", "outside": "../mine"}[given_as]
    write(here, {"scoring/__init__.py": "", "scoring/words.py": ""})
    write(
        here / place,
        {"train.jsonl": "", "tools.py": "", "judge.py": "import shared, yaml", "shared.py": "", "x.py": ""},
    )
    config = json.loads(json.dumps(config).replace("{}", str(place)))
    (bundle := gather(config, here)).write(tmp_path / "job.zip", {})
    zipfile.ZipFile(tmp_path / "job.zip").extractall(tmp_path / "job")
    assert {path.name for path in (tmp_path / "job" / "work").rglob("*") if path.is_file()} == sent

    there = renamed_in(config, bundle.renames)
    texts = [
        each
        for name, value in there.items()
        if name != "tasks"
        for each in (value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value])
    ]
    for path in (part for text in texts for part in text.split(":") if part.endswith((".py", ".jsonl"))):
        assert (found := (tmp_path / "job" / "work" / path).resolve()).is_file() and found.is_relative_to(
            tmp_path / "job"
        )
    assert renamed_in(there, {new: old for old, new in bundle.renames.items()}) == config
    assert bundle.imported == {config["env"].partition(":")[0], *["PyYAML"] * ("judge.py" in sent)} - {"tasks"}


def test_without_credit_the_run_keeps_its_checkpoint_and_can_be_sent_again(waiting, signed_in, run):
    signed_in.troubles["POST /api/jobs/tester$"] = (402, "Pre-paid credit balance is insufficient")
    assert "credit balance is insufficient" in (said := waiting().err) and "settings/billing" in said
    assert read_status(run).state == "stopped"
    assert (run / "checkpoint.safetensors").read_bytes() == b"weights"
    signed_in.troubles.clear()
    assert waiting().status == 0 and read_status(run).is_away
    with pytest.raises(RewardLabError, match="Stop the run"):
        delete_run(run)
    assert "only a stopped or failed run" in waiting().refusal and len(signed_in.jobs) == 1


@pytest.mark.parametrize(
    ("hub_says", "told"),
    [(None, "never scheduled"), ("Scheduling timeout", "never scheduled"), ("OOMKilled", "ran out of memory")],
)
def test_a_job_that_ends_early_says_why_and_leaves_the_checkpoint(
    cli, waiting, signed_in, run, monkeypatch, hub_says, told
):
    waiting()
    if hub_says:
        signed_in.jobs[0].kill(hub_says)
    else:
        monkeypatch.setattr(endings, "SCHEDULING_LIMIT_S", 0)
    assert cli("runs", "--json").json[0]["state"] == "failed" and signed_in.jobs[0].is_over
    assert told in (said := read_status(run).last_error) and "from the last checkpoint" in said
    assert (run / "checkpoint.safetensors").read_bytes() == b"weights"


def test_a_job_runs_no_other_files_than_those_that_were_sent(cli, waiting, signed_in, run):
    waiting()
    signed_in.repos[KEPT][f"{backup.prefix_of(run)}job.zip"] += b"changed"
    (job := signed_in.jobs[0]).start()
    wait_for(lambda: job.is_over)
    cli("runs")
    assert read_status(run).last_error.startswith("The job failed: the files on the Hub are not those that were sent")


def test_a_job_that_cannot_save_its_run_says_so_beside_it(cli, signed_in, home):
    signed_in.schedules = False
    cli("collect", "--episodes", 1_000_000, "--out", home / "a", "--on", "cpu-basic", "--yes", "--detach")
    signed_in.troubles["commit"] = (403, "storage quota")
    signed_in.jobs[0].start()
    (following := threading.Thread(target=follow.Follower(run := RunFolder(home / "a")).follow, daemon=True)).start()
    wait_for(lambda: "storage quota" in (read_status(run).sync or ""), 60)
    assert read_status(run).state == "running"
    signed_in.jobs[0].kill()
    following.join()


def test_a_job_whose_answer_was_lost_is_found_and_stopped_only_once_the_hub_agrees(cli, waiting, signed_in, run):
    signed_in.loses_job_answers = True
    assert "may have taken the job" in waiting().err
    signed_in.troubles["cancel"] = (503, "down for repairs")
    assert "down for repairs" in cli("stop", run.name).refusal and read_status(run).is_away
    signed_in.troubles.clear()
    assert cli("stop", run.name).status == 0
    assert (read_status(run).state, signed_in.jobs[0].stage) == ("stopped", "CANCELED")


def test_a_copy_of_a_run_that_is_away_cannot_stop_its_job(cli, waiting, signed_in, run):
    waiting()
    folder = next(iter(signed_in.repos[KEPT])).partition("/")[0]
    cli("pull", f"https://huggingface.co/datasets/{KEPT[1]}/tree/main/{folder}", "--out", run.path.with_name("copy"))
    assert "not running" in cli("stop", "copy").refusal and not signed_in.jobs[0].is_over
    assert list(sync.restore_runs(KEPT[1], run.path.parent)) == []


def test_a_job_takes_further_secrets_and_is_billed_to_an_organisation(cli, waiting, signed_in, run, monkeypatch):
    assert "JUDGE_KEY is not set" in waiting("--secret", "JUDGE_KEY").refusal
    assert "sk-typed" not in waiting("--secret", "JUDGE_KEY=sk-typed").refusal
    assert "our-lab" in waiting("--bill-to", "their-lab").refusal
    monkeypatch.setenv("JUDGE_KEY", "a-key-for-the-judge")
    assert waiting("--secret", "JUDGE_KEY", "--bill-to", "our-lab").status == 0
    assert cli("stop", run.name).status == 0 and waiting().status == 0
    for job in signed_in.jobs:
        assert (job.spec["namespace"], job.spec["secrets"]["JUDGE_KEY"]) == ("our-lab", "a-key-for-the-judge")
        assert "a-key-for" not in json.dumps(job.info()) + (run / "status.json").read_text()
    assert [job.stage for job in signed_in.jobs] == ["CANCELED", "SCHEDULING"]


@pytest.mark.parametrize(
    ("accelerator", "driver", "build"),
    [("none", 0, "/cpu"), ("t4-small", 12_040, "/cu126"), ("l4x1", 13_000, ""), ("t4-small", 11_080, None)],
)
def test_the_build_of_torch_follows_the_hosts_driver(monkeypatch, accelerator, driver, build):
    monkeypatch.setenv("ACCELERATOR", accelerator)
    monkeypatch.setattr(bootstrap, "driver_version", lambda: driver)
    if build is None:
        with pytest.raises(SystemExit, match="driver is for CUDA 11"):
            bootstrap.torch_index()
    else:
        assert "".join(bootstrap.torch_index()).rpartition("/whl")[2] == build


@pytest.mark.skipif(bootstrap.driver_version() > 0, reason="this machine has a driver")
def test_a_job_whose_gpu_has_no_driver_ends_before_it_installs_anything(cli, waiting, signed_in, run):
    waiting()
    (job := signed_in.jobs[0]).start(ACCELERATOR="t4-small")
    wait_for(lambda: job.is_over)
    cli("runs")
    assert "no NVIDIA driver" in read_status(run).last_error and len(job.lines) == 1


@pytest.mark.parametrize(
    ("config", "further"),
    [
        ({"env": "collider"}, set()),
        ({"env": "stellarator", "precision": "4bit"}, {"vmecpp", "bitsandbytes"}),
        ({"env": "tasks", "reward": ["math"]}, {"math-verify"}),
        ({"env": "gymnasium:BabyAI-GoToLocalS5N2-v0"}, {"gymnasium", "minigrid"}),
        ({"env": "https://example.hf.space"}, {"openenv", "gradio"}),
    ],
)
def test_a_job_installs_only_what_its_task_needs_and_every_version_is_pinned(config, further, tmp_path):
    wanted = packages.for_job(config, needs_of(config["env"], tmp_path).packages, None)
    pins = dict(line.lower().split("==") for line in [*wanted.requirements, *wanted.constraints])
    optional = {"vmecpp", "bitsandbytes", "math-verify", "gymnasium", "minigrid", "openenv", "gradio", "tensorboard"}
    assert pins.keys() & optional == further and {"pydantic", "tokenizers", "torch"} <= pins.keys()


@pytest.mark.long
def test_a_job_that_is_too_slow_for_its_time_limit_still_ends_with_a_verdict(cli, signed_in, tiny_model, home):
    flags = as_flags(tiny_settings(tiny_model, steps=50_000))
    ended = cli("train", *flags, "--out", home / "a", "--on", "t4-small", "--time-limit", "90s", "--yes")
    assert ended.out.startswith("Verdict:") and signed_in.jobs[0].stage == "COMPLETED", ended.err
    assert "a trial update all work" in ended.err and RunFolder(home / "a").record().steps_done < 50_000


@pytest.mark.long
def test_a_job_that_is_stopped_saves_its_run(cli, signed_in, tiny_model, home):
    run, flags = RunFolder(home / "a"), as_flags(tiny_settings(tiny_model, steps=5000))
    assert cli("train", *flags, "--out", run.path, "--on", "t4-small", "--yes", "--detach").status == 0
    wait_for(lambda: any(line.startswith("Step 5:") for line in signed_in.jobs[0].lines))
    assert cli("stop", "a").status == 0 and read_status(run).state == "stopped"
    steps = [int(row["step"]) for row in read_rows(run / "training_log.csv")]
    assert steps == list(range(1, len(steps) + 1)) and len(steps) >= 5
    assert len(signed_in.stored(KEPT, "checkpoint.safetensors")) == 1


def test_work_that_overruns_the_limit_is_ended_in_time_to_be_saved(waiting, run):
    waiting()
    with pytest.raises(RewardLabError, match="time limit"), inside._within_the_limit(read_status(run).job, time.time()):
        wait_for(lambda: False)


def test_a_model_that_cannot_train_fails_the_self_test_and_a_sound_one_is_left_unchanged(tiny_model):
    learner = Learner(tiny_policy(tiny_model), Echo)
    before = learner.adapter()
    prove_learner(learner)
    torch.testing.assert_close(learner.save(), {"adapter": before, "optimiser": {}}, atol=0, rtol=0)
    learner.set_adapter({name: 0 * weight for name, weight in before.items()})
    with pytest.raises(RewardLabError, match="no gradient"):
        prove_learner(learner)


@pytest.mark.long
@pytest.mark.parametrize(("preset", "hardware"), [("gpu16", "t4-small"), ("gpu24", "l4x1"), ("gpu80", "a100-large")])
def test_each_gpu_preset_trains_as_a_job(cli, hub, tiny_model, home, tmp_path, preset, hardware):
    """The Hub hands out a tiny model under the preset's name."""
    wanted = PRESETS[preset].settings
    hub.add_repo("model", wanted["model"], {path.name: path.read_bytes() for path in Path(tiny_model).iterdir()})
    small = tiny_settings(tiny_model, steps=1, group_size=2)
    flags = as_flags({name: value for name, value in small.items() if name not in (*wanted, "device", "precision")})
    done = run_apart("train", "--preset", preset, *flags, "--on", hardware, "--yes", **hub.variables(tmp_path / "hf"))
    assert done.stdout.startswith("Verdict:") and "may run out of memory" not in done.stderr, done.stderr
    assert [(job.spec["flavor"], job.stage) for job in hub.jobs] == [(hardware, "COMPLETED")]
    run = RunFolder(home / "collider-1")
    assert run.record().model_id == wanted["model"] and cli("verify", run.name).status == 0
    assert len(load_episodes(run / "train_episodes.jsonl")) == 2 * wanted["tasks_per_step"]


@pytest.mark.long
def test_a_job_trains_on_a_task_file_with_a_reward_of_its_own_and_verifies(cli, signed_in, home, tmp_path, tiny_model):
    rows = "question,answer\n" + "".join(f"Is {n} odd?,{n % 2}\n" for n in range(40))
    write(project := tmp_path / "my project", {"odd.csv": rows, "mine.py": "def brief(reply): return -len(reply)"})
    reward = ("--reward", f"{project / 'mine.py'}:brief")
    flags = as_flags(tiny_settings(tiny_model, steps=1, max_tokens=4, warm_start="none"))
    printed = cli(
        "train", "--tasks", project / "odd.csv", *reward, *flags, "--on", "cpu-basic", "--yes", "--out", home / "a"
    )
    assert printed.status == 0, printed.err
    found = cli("verify", "a", *reward, "--json").json
    assert (found["problems"], found["unchecked"], found["replayed"]) == ([], [], True)


def test_a_job_that_was_refused_leaves_its_name_free(cli, signed_in, home):
    signed_in.schedules, command = False, ("collect", "--out", home / "a", "--on", "cpu-basic", "--yes", "--detach")
    signed_in.troubles["POST /api/jobs/tester$"] = (402, "Pre-paid credit balance is insufficient")
    assert "insufficient" in cli(*command).err and not (home / "a").exists() and signed_in.repos[KEPT] == {}
    signed_in.troubles.clear()
    assert cli(*command).status == 0 and len(signed_in.jobs) == 1
