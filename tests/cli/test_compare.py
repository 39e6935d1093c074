import json

import pytest

from support import shared


def write(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def test_our_own_files_give_the_runs_own_figures(cli, run, tmp_path):
    metrics = json.loads((run / "before_after_metrics.json").read_text())
    moved = [(run / name).rename(tmp_path / name) for name in ("pre_eval.jsonl", "post_eval.jsonl")]
    found = cli("compare", *moved, "--json").json
    assert all(found[name] == metrics[name] for name in ("pre", "post", "delta", "comparison"))


def test_rows_pair_by_their_keys_whatever_the_order_and_format(cli, tmp_path):
    rows = [(task, index, 10 * index + len(task)) for task in ("a", "bb", "ccc") for index in range(4)]
    pre = write(tmp_path / "pre.csv", "Task ID,episode_index,points", rows)
    after = [{"task_id": t, "episode_index": float(i), "points": r + 1 + i / 100} for t, i, r in reversed(rows)]
    (post := tmp_path / "post.jsonl").write_text("\n".join(map(json.dumps, after)))
    assert "--reward-column" in cli("compare", pre, post).refusal
    found = cli("compare", pre, post, "--reward-column", "points", "--json").json["comparison"]
    assert (found["paired"], found["n"], found["verdict"]) == (True, 12, "improved")
    assert found["mean_difference"] == pytest.approx(1.015)
    assert (
        cli("compare", pre, post, "--reward-column", "points", "--pair-on", "task_id", "--json").json["comparison"]["n"]
        == 3
    )
    assert not cli("compare", pre, post, "--reward-column", "points", "--pair-on", "none", "--json").json["comparison"][
        "paired"
    ]


def test_rows_left_out_are_counted_and_named_by_line(cli, tmp_path):
    pre = write(
        tmp_path / "pre.csv", "seed,reward", [(1, 0.1), (2, "n/a"), (3, 0.3), (4, 0.2), (5, 0.9, "extra"), (6, 0.4)]
    )
    post = write(tmp_path / "post.csv", "seed,reward", [(1, 0.2), (2, 0.2), (3, 0.5), (4, 0.1)])
    found = cli("compare", pre, post, "--json").json
    assert {reason: places for reason, places in found["left_out"]["pre"].items() if places} == {
        "could not be read": ["line 6"],
        "have no finite reward": ["line 3"],
        "have no pair": ["line 7"],
    }
    assert found["comparison"]["n"] == 3
    said = cli("compare", pre, post).out
    assert "post.csv: 1 row has no pair, and is left out: line 3" in said and "would settle it" in said


def test_identical_empty_and_one_episode_files_get_a_plain_statement(cli, run, tmp_path):
    full = run / "pre_eval.jsonl"
    (one := tmp_path / "one.jsonl").write_text(full.read_text().splitlines()[0])
    (empty := tmp_path / "empty.jsonl").touch()
    for pre, post, statement in [
        (full, full, "identical rewards"),
        (full, empty, "is empty"),
        (one, one, "only one episode"),
    ]:
        said = cli("compare", pre, post)
        assert said.status == 0 and statement in said.out and "Verdict: inconclusive" in said.out
    assert "missing.csv" in cli("compare", full, tmp_path / "missing.csv").refusal


def test_a_public_pair_with_the_same_rewards_is_called_so(cli):
    logs = shared("logs")
    found = cli("compare", logs / "28_mutanthunter_zeroshot.json", logs / "29_mutanthunter_trained.json", "--json").json
    assert (found["comparison"]["n"], found["comparison"]["verdict"]) == (15, "inconclusive")
    assert "identical rewards" in found["warnings"][-1]
