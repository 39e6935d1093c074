import dataclasses
from collections import Counter

import pytest

from rewardlab import Transition
from rewardlab.store.logs import read_rows
from rewardlab.ui.sources import Sources
from rewardlab.ui.trajectories_tab import Trajectories
from support import foolers
from support.labels import label_rows
from support.tiny import as_flags, tiny_settings


def test_slices_the_matrix_and_the_changes_are_counts_of_the_episodes(labelled):
    results, before, after = labelled.results, labelled.episodes("pre"), labelled.episodes()
    assert list(results.slices) == ["answer", "Region", "size"] and len(results.slices["size"]) == 5
    for region, change in results.slices["Region"].items():
        own = [each.success for each in before if each.outcomes["slice/Region"] == region]
        assert (change.n, change.pre) == (len(own), pytest.approx(sum(own) / len(own)))
        assert change.intervals["pre"][0] < change.pre < change.intervals["pre"][1] and "verdict" not in dict(change)
    said = Counter((each.answer, each.reply) for each in before)
    assert results.confusion.pre == [[said[answer, "a"], said[answer, "b"], 0] for answer in "ab"]
    fixed = sum(new.success and not old.success for old, new in zip(before, after, strict=True))
    assert results.changes["fixed"] == fixed > 0 and sum(results.changes.values()) == len(after)
    assert results.terms["exact"].difference == results.comparison.mean_difference


def test_a_cell_of_the_matrix_filters_the_table_of_tasks(labelled, home):
    def shown(**place):
        return Trajectories(Sources(home)).show({"run": "labels", **place})["parts"]["episodes"]

    counts = labelled.results.confusion.pre
    answer, said = max(("ab", "ba"), key=lambda pair: counts["ab".index(pair[0])]["ab".index(pair[1])])
    assert "<th>Prompt</th><th>Answer</th><th>Before</th><th>After</th>" in shown() and "80 tasks" in shown()
    assert f"{max(counts[0][1], counts[1][0])} tasks" in shown(by="answer", value=answer, side="pre", said=said)
    assert f"{labelled.results.changes['fixed']} tasks" in shown(change="fixed")
    assert "No task matches" in shown(by="Region", value="east")


def test_a_slice_names_a_column_that_is_there(cli, saved):
    flags = ["--tasks", saved(label_rows()), "--reward", "exact", "--option", "slice=regoin"]
    assert "Unknown column 'regoin'" in cli("check", *flags).refusal


class Late(foolers.Coin):
    """One term is always zero, and one first comes in the third step of training."""

    spec = dataclasses.replace(foolers.Coin.spec, id="late-v1")

    def step(self, action):
        done = super().step(action)
        bonus = {"=bonus": 0.5} if self.seed % 10**7 in (4, 5) else {}
        return Transition(done.observation, {"never": 0.0, **bonus}, done.grade, done=True)


def test_every_term_has_a_column_also_one_that_comes_late_in_a_run_that_is_resumed(cli, stop_at, tiny_model, home):
    env = ["--env", f"{__file__}:Late"]
    stop_at(4, "train", *env, *as_flags(tiny_settings(tiny_model, warm_start="none")), "--out", home / "a")
    assert list(cli("resume", "a", "--json").json["terms"]) == ["never", "won", "=bonus"]
    rows = read_rows(home / "a" / "reward_components.csv")
    assert list(rows[0])[-4:] == ["success_rate", "reward/never", "reward/won", "reward/=bonus"]
    assert [row["reward/=bonus"] for row in rows] == ["0", "0", "0.5", "0"] and cli("verify", "a", *env).status == 0
