import dataclasses
import shutil

import pytest
import torch

from rewardlab.config import RunConfig
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.experiment import feasibility
from rewardlab.experiment.stages import EVALUATING
from rewardlab.recipe import usual_config
from rewardlab.store.folder import RunFolder
from rewardlab.workers import progress
from rewardlab.workers.estimate import estimate_time


def at_fault(here=True, **settings):
    return [error.setting for error in feasibility.obstacles(usual_config(settings), here=here)]


def test_what_would_fail_later_is_found_at_once(tiny_model, tmp_path):
    bare = shutil.copytree(tiny_model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    assert at_fault(model=str(bare)) == ["model"]
    assert at_fault(model=str(tiny_model), adapted_layers=3) == []
    assert at_fault(model=str(tiny_model), adapted_layers=4) == ["adapted_layers"]
    assert at_fault(device="cuda") == ([] if torch.cuda.is_available() else ["device"])
    assert at_fault(device="cuda", here=False) == []


def test_an_estimate_comes_only_from_the_same_model_and_task(original_run):
    own, spec = original_run.record().config, spec_of(env_factory("collider"))
    assert estimate_time(RunConfig.parse(own), spec, [original_run]).basis.startswith("tiny")
    for other in ({"model": None}, {"options": {"difficulty": "hard"}}, {"thinking": 64}):
        assert estimate_time(RunConfig.parse(own | other), spec, [original_run]) is None


def test_an_estimate_follows_a_task_file_that_was_moved(labelled):
    folder = RunFolder(labelled.path)
    record = folder.record()
    spec = dataclasses.replace(spec_of(env_factory("collider")), id=record.env_id)
    moved = RunConfig.parse(record.config | {"tasks": "elsewhere/labels.csv"})
    assert estimate_time(moved, spec, [folder]).basis.startswith("labels")
    assert estimate_time(moved, dataclasses.replace(spec, id="tasks-labels-0"), [folder]) is None


@pytest.mark.parametrize("expected_s", [None, 110])
def test_the_first_time_left_is_not_swollen_by_loading_or_the_untrained_model(tmp_path, monkeypatch, expected_s):
    now, seen = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    job = progress.Progress(RunFolder(tmp_path), lambda status: seen.append(status.time_left_s))
    job.time_left.expected_s = expected_s
    job.plan({EVALUATING["pre"]: 10, "GRPO": 100})
    for seconds, stage, fraction in [
        (300, "pre", 0),
        (90, "pre", 1),
        (0, "GRPO", 0),
        (9, "GRPO", 0),
        (2, "GRPO", 0.02),
    ]:
        now[0] += seconds
        job.advance(EVALUATING.get(stage, stage), fraction)
        job.enter(stage)
    assert seen == ([110, 100, 100, 100, 98] if expected_s else [None, None, None, None, 98])
