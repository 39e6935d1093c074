"""Intervals across training seeds stay within what the rewards allow."""

import json
import shutil

import pytest

from rewardlab.episode import load_episodes, save_episodes
from rewardlab.report.repeats import write_repeats_report
from support import ROOT

EXAMPLE = ROOT / "evidence" / "example-tickets"


def repeats(group, solved):
    """Copy the example once for each share of its final tasks that the trained model is to get right."""
    played = load_episodes(EXAMPLE / "post_eval.jsonl")
    for seed, share in enumerate(solved):
        run = shutil.copytree(EXAMPLE, group / f"seed-{seed}")
        won = [at < share * len(played) for at in range(len(played))]
        changed = [
            each.model_copy(update={"total_reward": float(right), "success": right})
            for each, right in zip(played, won, strict=True)
        ]
        save_episodes(changed, run / "post_eval.jsonl")
    (group / "repeats.json").write_text(json.dumps({"training_seeds": list(range(len(solved)))}))
    return group


def test_seeds_that_all_solve_the_task_leave_room_below_and_none_above(tmp_path):
    spread = write_repeats_report(repeats(tmp_path, [1, 1, 1]))
    gain, unseen = 1 - spread.runs[0].pre.mean_reward, 1 - 0.025 ** (1 / 3)
    assert (spread.ci_low, spread.mean_difference, spread.ci_high) == pytest.approx((gain - unseen, gain, gain))


def test_two_seeds_far_apart_span_no_more_than_the_rewards(tmp_path):
    spread = write_repeats_report(repeats(tmp_path, [0.25, 0.75]))
    untrained = spread.runs[0].pre.mean_reward
    assert (spread.ci_low, spread.ci_high) == pytest.approx((-untrained, 1 - untrained))


def test_two_sets_of_repeats_differ_by_no_more_than_the_rewards(cli, tmp_path):
    found = cli("compare", repeats(tmp_path / "a", [0.1, 0.7]), repeats(tmp_path / "b", [0.3, 1]), "--json").json
    assert (found["comparison"]["ci_low"], found["comparison"]["ci_high"]) == (-1, 1)
