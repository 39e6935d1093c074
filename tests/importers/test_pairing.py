import json
import random
import shutil

import pandas as pd
import pytest
from torch.utils.tensorboard import SummaryWriter

from rewardlab import load_episodes, save_episodes
from support import ROOT, shared
from support.files import write_lines


@pytest.fixture
def compared(cli, tmp_path):
    def compare(before, after):
        for name, rows in (("pre", before), ("post", after)):
            (tmp_path / name).write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
        found = cli("compare", tmp_path / "pre", tmp_path / "post", "--json").json
        return found["comparison"] | {"on": found["paired_on"], "said": " ".join(found["warnings"])}

    return compare


@pytest.mark.parametrize(
    ("name", "pairs", "difference", "verdict"),
    [
        ("scenarios", 18, -0.365, "worse"),
        ("shuffled", 16, 0.375, "improved"),
        ("repeated", 8, 0.25, "inconclusive"),
        ("one_seed", 20, 0.206, "improved"),
        *((name, 20, 0.4, "improved") for name in ("harness", "graded", "inspect")),
    ],
)
def test_reference_pairs(cli, name, pairs, difference, verdict):
    files = [next(shared("cases").glob(f"{name}_{side}.*")) for side in ("pre", "post")]
    found = cli("compare", *files, "--json").json["comparison"]
    assert (found["paired"], found["n"], found["verdict"]) == (True, pairs, verdict)
    assert found["mean_difference"] == pytest.approx(difference, abs=1e-3)


@pytest.mark.parametrize(
    ("row", "on", "tasks"),
    [
        (lambda n: {"seed": 42, "id": n}, ["id"], 24),
        (lambda n: {"seed": n, "id": n % 6}, ["id"], 6),
        (lambda n: {"seed": n % 8, "level": "abc"[n // 8]}, ["level", "seed"], 24),
        (lambda n: {"seed": n % 8, "task_id": ["easy", "medium", "hard"][n // 8]}, ["task_id", "seed"], 24),
        (lambda n: {"seed": n % 4, "task_id": f"HumanEval/{n // 4}"}, ["task_id"], 6),
        (lambda n: {"seed": n, "prompt": "Play the game."}, ["seed"], 24),
        (lambda n: {"seed": n, "prompt": [{"role": "user", "content": f"Q{n % 4}"}]}, ["prompt"], 4),
        (lambda n: {"id": random.random(), "question": f"Q{n}"}, ["question"], 24),
    ],
)
def test_rows_pair_on_what_names_their_task(compared, row, on, tasks):
    before, after = ([row(n) | {"reward": n % 12 + gain} for n in range(24)] for gain in (0, 0.5))
    found = compared(before, after[::-1])
    assert (found["on"], found["n"], found["mean_difference"]) == (on, tasks, 0.5)
    assert f"paired on {' + '.join(on)}" in found["said"]


@pytest.mark.parametrize(
    "shape",
    [
        lambda lists: lists,
        lambda lists: {name: {"episodes": rows} for name, rows in lists.items()},
        lambda lists: {"results": [{"scenario": name, "episodes": rows} for name, rows in lists.items()]},
    ],
)
def test_every_scenario_in_a_document_counts(compared, shape):
    def document(**rewards):
        return json.dumps(shape({name: [{"seed": n, "reward": r} for n in range(5)] for name, r in rewards.items()}))

    found = compared(document(a=0.0, b=1.0, c=1.0), document(a=0.5, b=0.0, c=0.0))
    assert (found["n"], found["mean_difference"]) == (15, -0.5)


@pytest.mark.parametrize("around", ["```json\n{}\n```\n", "// saved by hand\n{}"])
def test_a_document_is_read_inside_a_fence_or_under_a_comment(compared, around):
    found = compared(*(around.format(json.dumps([{"id": n, "reward": r} for n in range(8)])) for r in (0, 1)))
    assert (found["n"], found["mean_difference"]) == (8, 1)


def test_seeds_with_a_thousands_mark_find_their_pairs(compared):
    before = "seed;reward\n" + "".join(
        f"{seed:,};{seed % 7},5\n".replace(",", ".", seed > 999) for seed in range(995, 1015)
    )
    found = compared(before, [{"seed": seed, "reward": seed % 7 + 0.75} for seed in range(995, 1015)])
    assert (found["paired"], found["n"], found["verdict"]) == (True, 20, "improved")


def test_files_from_different_settings_get_a_verdict_only_when_asked_for_one(cli, tmp_path):
    files = [
        write_lines(tmp_path / level, [{"seed": n, "difficulty": level, "reward": n} for n in range(5)])
        for level in ("hard", "easy")
    ]
    assert "differ in difficulty: hard against easy" in cli("compare", *files).refusal
    assert "differ in difficulty: hard against easy" in cli("compare", *files, "--pair-on", "seed").out


@pytest.mark.parametrize("failure", [{"reward": None}, {"reward": None, "error": "time-out"}])
def test_rows_that_have_no_reward_cannot_make_a_gain(compared, failure):
    before = [{"id": n, "reward": n % 2} for n in range(40)]
    found = compared(before, [{"id": n, "reward": 1} | (failure if n > 19 else {}) for n in range(40)])
    assert found["verdict"] == "inconclusive" and "20 rows" in found["said"]


def test_harness_samples_are_read_under_one_filter_by_the_metric_that_they_name(compared):
    def samples(right):
        common = {"metrics": ["acc_norm"], "score": 9}
        strict = [{"doc_id": n, "filter": "strict", "acc_norm": n < right, **common} for n in range(20)]
        return [*strict, *(row | {"filter": "loose", "acc_norm": True} for row in strict)]

    found = compared(samples(5), samples(15))
    assert (found["n"], found["mean_difference"]) == (20, 0.5) and "filter 'strict'" in found["said"]


def test_an_archive_that_inspect_wrote_is_read(cli):
    logs = ROOT / "tests" / "importers" / "inspect_logs"
    found = cli("compare", logs / "pre.eval", logs / "post.eval", "--json").json
    assert (found["pre"]["n"], found["comparison"]["n"], found["comparison"]["mean_difference"]) == (
        12,
        6,
        pytest.approx(1 / 3),
    )


def write_events(path):
    with SummaryWriter(path) as writer:
        for step, reward in ((5, 0.1), (10, 0.2), (15, 0.4)):
            writer.add_scalar("train/loss", 9.0, step)
            writer.add_scalar("train/reward", reward, step)
            writer.add_text("sample", "words", step)


ROWS = [(5, 0.1), (10, 0.2), (15, 0.4)]
WRITERS = {
    "tensorboard": write_events,
    "parquet": lambda path: pd.DataFrame(ROWS, columns=["step", "reward"]).to_parquet(path),
    "key=value": lambda path: path.write_text(
        "Loading\n" + "".join(f"12:00:00, INFO step={s}/25, kl=0.01 | reward = {r}\n" for s, r in ROWS)
    ),
    "5/25": lambda path: path.write_text(
        "".join(json.dumps({"reward": r, "global_step/max_steps": f"{s}/25"}) + "\n" for s, r in ROWS)
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_of_log_gives_its_steps_and_rewards(kind, tmp_path):
    from rewardlab.importers.curve import find_curve
    from rewardlab.importers.reader import read_table

    WRITERS[kind](tmp_path / "log")
    curve = find_curve(read_table(tmp_path / "log"))
    assert list(zip(curve.steps, curve.rewards, strict=True)) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "Git LFS pointer"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
    ],
)
def test_a_file_that_is_not_all_there_is_named_so(cli, tmp_path, content, cause):
    (tmp_path / "log.eval").write_bytes(content)
    assert cause in cli("inspect", tmp_path / "log.eval").refusal


def shifted(run, path, by):
    shutil.copytree(run.path, path)
    episodes = load_episodes(path / "post_eval.jsonl")
    save_episodes(
        (e.model_copy(update={"total_reward": e.total_reward + by}) for e in episodes), path / "post_eval.jsonl"
    )


@pytest.mark.long
def test_two_runs_compare_their_final_models_and_say_what_one_seed_cannot_show(cli, run, home):
    shifted(run, home / "better", 1.0)
    found = cli("compare", run.name, "better", "--json").json
    assert (found["comparison"]["verdict"], found["comparison"]["mean_difference"]) == ("improved", pytest.approx(1))
    assert "One training seed each cannot tell two settings apart" in found["warnings"][0]


@pytest.mark.parametrize(("gains", "verdict"), [((1.0, 1.1, 1.2), "improved"), ((-0.5, 0.3, 3.5), "inconclusive")])
def test_repeats_are_compared_across_their_training_seeds(cli, run, home, gains, verdict):
    for name, shifts in (("a", (0.0, 0.1, 0.2)), ("b", gains)):
        for seed, by in enumerate(shifts):
            shifted(run, home / name / f"seed-{seed}", by)
        (home / name / "repeats.json").write_text('{"training_seeds": [0, 1, 2]}')
    found = cli("compare", "a", "b", "--json").json
    assert (found["comparison"]["verdict"], found["comparison"]["mean_difference"]) == (verdict, pytest.approx(1))
    assert found["training_seeds"] == [3, 3] and not found["warnings"]


def test_an_empty_choice_of_columns_does_not_make_unrelated_files_comparable(cli, tmp_path):
    for level in ("easy", "hard"):
        rows = [{"difficulty": level, "prompt": f"{level} {n}", "reward": n} for n in range(9)]
        (tmp_path / level).write_text("\n".join(map(json.dumps, rows)))
    assert "difficulty" in cli("compare", tmp_path / "easy", tmp_path / "hard", "--pair-on", "").refusal
