import csv
import json
import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardlab import RewardLabError
from rewardlab.importers.curve import inspect_log
from rewardlab.importers.follow import FollowedLog
from rewardlab.importers.reader import read_table
from support import shared

CLEAN = "step,kl_coef,reward_std,reward\n1,0.1,0.2,0.5\n2,0.1,0.2,-1.25\n3,0.1,0.2,1500.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [
    {"step": 1, "reward": 0.5},
    {"step": 2, "reward": "-1.25"},
    {"step": 2, "eval_loss": 3},
    {"step": 3, "reward": 1500.5},
]
VALUES = (0.5, -1.25, 1500.5)


def test_public_logs_give_their_known_values():
    with (shared("logs") / "index.tsv").open() as file:
        index = list(csv.DictReader(file, delimiter="\t"))
    assert len(index) >= 12
    for known in index:
        found = inspect_log(shared("logs") / known["file"])
        for name in ("step_column", "reward_column"):
            assert found[name] == (known[name] or None), known["file"]
        for name in ("points", "first_reward", "last_reward", "mean_reward"):
            assert found[name] == (pytest.approx(float(known[name]), rel=1e-5) if known[name] else None), known["file"]


def lines(template):
    return "".join(template.format(step=step, value=value) + "\n" for step, value in enumerate(VALUES, start=1))


@pytest.mark.parametrize(
    ("content", "step", "reward"),
    [
        (CLEAN, "step", "reward"),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), "step", "reward"),
        (CLEAN.replace(",", "\t").encode("utf-16"), "step", "reward"),
        (CLEAN.upper(), "STEP", "REWARD"),
        (EUROPEAN, "step", "reward"),
        (CLEAN.replace("-1.25", "－１．２５"), "step", "reward"),
        ("sep=;\n" + EUROPEAN.replace("1500", "1.500").replace("-", "−"), "step", "reward"),
        (CLEAN.replace("1500.5", '"1,500.5"'), "step", "reward"),
        (
            "My run,,,\nExported,2026,,\n,,,\n" + CLEAN.replace("\n2", "\n\n,,,\n2") + "Total,,,1499.75\n",
            "step",
            "reward",
        ),
        (CLEAN + "4,0.", "step", "reward"),
        (",Episode,Steps,Score\n" + lines("{step},{step},9,{value}"), "Episode", "Score"),
        ('#{"t_start": 1.5, "env_id": "x"}\nr,l,t\n' + lines("{value},9,0.{step}"), None, "r"),
        ("# iteration return\n".replace(" r", ",r") + lines("{step},{value}"), "iteration", "return"),
        ("Step,a-1 - train/reward__MIN,a-1 - train/reward\n" + lines("{step},0,{value}"), "Step", "a-1 - train/reward"),
        (lines("{value}"), None, "1"),
        ("reward\n" + lines("{value}").replace(".", ","), None, "reward"),
        (json.dumps(ROWS, indent=1), "step", "reward"),
        (json.dumps({"global_step": 3, "log_history": ROWS}), "step", "reward"),
        (json.dumps({"episode": [1, 2, 3], "rewards": VALUES}), "episode", "rewards"),
        ("\n".join(map(json.dumps, ROWS)) + '\n{"step": 4, "rew', "step", "reward"),
        (lines('{{"_step": {step}, "reward": {{"format": 1, "total": {value}}}}}'), "_step", "reward.total"),
        (
            "Loading…\n"
            + lines("\x1b[36m(Runner pid=7)\x1b[0m step:{step} - critic/score/mean:0 - critic/rewards/mean:{value}"),
            "step",
            "critic/rewards/mean",
        ),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, content, step, reward):
    (path := tmp_path / "log.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    found = inspect_log(path)
    assert (found["step_column"], found["reward_column"], found["points"]) == (step, reward, 3)
    assert (found["first_reward"], found["last_reward"], found["mean_reward"]) == pytest.approx(
        (0.5, 1500.5, sum(VALUES) / 3)
    )


def test_restarts_gaps_and_rivals_are_named_and_nothing_is_dropped(cli, tmp_path):
    (path := tmp_path / "log.csv").write_text("step,score,reward\n1,9,1\n2,9,nan\n1,9,3\n")
    found = cli("inspect", path, "--json").json
    assert (found["points"], found["other_candidates"]) == (2, ["score"])
    assert "line 3" in found["warnings"][0] and "2 segments" in found["warnings"][-1]
    assert cli("inspect", path, "--reward-column", "SCORE", "--json").json["mean_reward"] == 9


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ('step,reward\n1,"1,234"\n', [], "line 2: the comma in '1,234' could mark decimals or thousands"),
        (CLEAN, ["--reward-column", "prize"], "'prize'"),
        ("PK\x03\x04\x14\x00abcdefghij", [], "not a text file"),
        ("[" * 100_000, [], "nested too deeply"),
        ('{\n "log_history": [\n', [], "not valid JSON"),
    ],
    ids=["ambiguous", "no such column", "binary", "deep", "cut short"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(cli, tmp_path, content, flags, cause):
    (path := tmp_path / "log").write_text(content)
    assert cause in cli("inspect", path, *flags).refusal


def test_a_file_past_the_size_limit_is_refused_unread(cli, tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(201_000_000)
    assert "limit of 200 MB" in cli("inspect", path).refusal


@given(
    st.lists(st.sampled_from([*'{}[]",;:\t\n #.-', "step", "reward", "1", "0.5", "1e999", "nan", "null"]), max_size=40)
)
def test_any_text_gives_strict_json_or_a_plain_refusal(pieces):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "log").write_text("".join(pieces))
        try:
            assert json.loads(json.dumps(inspect_log(path), allow_nan=False))["points"] <= len(pieces)
        except RewardLabError as error:
            assert "\n" not in str(error)


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["My run"], [], ["step", "kl_coef", "reward"], *([at, 0.1, each] for at, each in enumerate(VALUES, 1))):
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["Tried on Monday"])
    workbook.save(tmp_path / "log.xlsx")
    (tmp_path / "log.csv").write_text(CLEAN)
    ours, plain = (inspect_log(tmp_path / name) for name in ("log.xlsx", "log.csv"))
    for name in ("step_column", "reward_column", "points", "first_reward", "last_reward", "mean_reward"):
        assert ours[name] == plain[name]


def test_lists_that_share_a_name_are_all_read(tmp_path):
    groups = [{"model": name, "episodes": [{"reward": 1}, {"reward": 0}]} for name in "aab"]
    (path := tmp_path / "log.json").write_text(json.dumps(groups))
    assert len(read_table(path, None).rows) == 6
    path.write_text(json.dumps({"train": {"rewards": [1, 2]}, "eval": {"rewards": [3, 4]}}))
    assert list(read_table(path, None).columns) == ["train.rewards", "eval.rewards"]


def test_a_long_log_names_a_missing_column_at_every_poll(tmp_path):
    (path := tmp_path / "log.csv").write_text("step,reward\n" + "".join(f"{n},0.5\n" for n in range(30_000)))
    log = FollowedLog(path, reward_column="bonus")
    for _ in range(3):
        with pytest.raises(RewardLabError, match="bonus"):
            log.since(None)
