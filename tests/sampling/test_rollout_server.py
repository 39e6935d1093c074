import json
import math
import random
import threading

import jsonschema
import pytest
import torch

import rewardlab
from rewardlab.algorithms.grpo import ClippedLoss
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.learner.logprobs import logprobs_of
from rewardlab.learner.server_link import ServerLink, sampler_gap, take_learners_logprobs, trial_samples
from rewardlab.sampling import rollout_server
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import Grammars
from rewardlab.sampling.rollout_server import RolloutServer
from rewardlab.sampling.sample import Choice, Request
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns
from support.labels import train_labels
from support.rollout_server import StandInVllm
from support.tiny import VOCABULARY, as_flags, recorded, save_tiny_model, tiny_policy, tiny_settings, written
from support.toys import Doors

NOTE = {"type": "object", "properties": {"note": {"type": "string", "maxLength": 12}}, "required": ["note"]}


@pytest.fixture
def serve(host, tiny_model):
    def start(model=tiny_model, **flags):
        vllm = StandInVllm(model, **flags)
        return vllm, host(vllm.app)

    return start


def linked(model, url, folder, **settings):
    learner = Learner(tiny_policy(model, **settings), Doors)
    learner.sample_on(link := ServerLink(RolloutServer(url), learner.policy.loaded, folder))
    return learner, learner.policy.on_server(link)


def samples_of(groups):
    return [sample for group in groups for each in group for sample in each.samples]


def test_among_few_options_it_plays_the_very_episodes_of_the_local_sampler(serve, tiny_model, tmp_path):
    vllm, server = serve()
    learner, _ = linked(tiny_model, server.url, tmp_path, temperature=0.7)
    local = Learner(tiny_policy(tiny_model, temperature=0.7), Doors)
    found, expected = (samples_of(each.rollout(range(2), 16, exploration=0.3)) for each in (learner, local))
    assert [each.tokens for each in found] == [each.tokens for each in expected]
    assert recorded(found) == pytest.approx(recorded(expected), abs=1e-4) and sampler_gap(found) < 1e-4
    assert vllm.completions < len(recorded(found))  # a group shares its requests


def test_a_schema_with_free_strings_is_enforced(serve, tiny_model, tmp_path):
    _, policy = linked(tiny_model, serve()[1].url, tmp_path)
    loaded = policy.loaded
    grammar = Grammars(loaded.tokenizer, VOCABULARY)[NOTE]
    requests = [Request([5, 6, 7], grammar, 80, random.Random(seed)) for seed in range(6)]
    samples = written(policy.sampler(TokenSampler(loaded.network, [0], 1.0), constrained=True), requests)
    replies = [json.loads(loaded.tokenizer.decode(each.reply)) for each in samples]
    for reply in replies:
        jsonschema.validate(reply, NOTE)
    assert len({reply["note"] for reply in replies}) > 3


def test_the_gap_is_measured_and_weighs_each_tokens_gradient(serve, tiny_model, tmp_path):
    learner, policy = linked(tiny_model, serve(skew=0.5)[1].url, tmp_path)
    samples = trial_samples(policy)
    take_learners_logprobs(samples, learner.logprobs(samples))
    assert 0.1 < sampler_gap(samples) < 0.5 and recorded(samples) == pytest.approx(logprobs_of(policy, samples))
    sums = learner.forward_backward([WeightedSample(each, 1.0, 1.0) for each in samples], ClippedLoss(0.2, 0.2))
    weights = [math.exp(each.logprob - each.server_logprob) for sample in samples for each in sample.choices]
    assert sums["loss"] == pytest.approx(-sum(weights), rel=1e-4) and sums["clip_fraction"] == 0
    assert Choice(0, None, logprob=-1, server_logprob=-9).correction == pytest.approx(2)


def test_a_restart_of_the_server_loses_no_reply(serve, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(rollout_server, "RESTART_POLL_S", 0.05)
    vllm, server = serve()
    _, policy = linked(tiny_model, server.url, tmp_path)
    expected = sorted(each.tokens for each in trial_samples(policy))
    server.stop()
    vllm.forget()
    (restart := threading.Timer(0.5, server.start)).start()
    assert sorted(each.tokens for each in trial_samples(policy)) == expected
    restart.join()
    server.stop()
    monkeypatch.setattr(rollout_server, "RESTART_LIMIT_S", 0.2)
    with pytest.raises(rewardlab.RewardLabError, match="can be resumed"):
        trial_samples(policy)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"processed": False}, "--logprobs-mode processed_logprobs"),
        ({"max_logprobs": 20}, "--max-logprobs 200"),
        ({"updating": False}, "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"),
    ],
)
def test_a_missing_flag_is_named_before_a_run_is_made(serve, cli, tiny_model, home, flags, named):
    settings = tiny_settings(tiny_model, rollout_server=serve(**flags)[1].url)
    assert named in cli("train", *as_flags(settings)).refusal and not home.exists()


@pytest.mark.parametrize("fault", ["model", "rank"])
def test_a_wrong_model_or_rank_is_named_before_anything_is_played(serve, cli, tiny_model, home, tmp_path, fault):
    other = save_tiny_model(tmp_path / "other", initializer_range=0.4)
    _, server = serve(other) if fault == "model" else serve(max_rank=8)
    printed = cli("train", *as_flags(tiny_settings(tiny_model, rollout_server=server.url)), "--out", home / "a")
    assert printed.status == 2 and not (home / "a" / "pre_eval.jsonl").exists()
    assert ("is not the run's model" if fault == "model" else "--max-lora-rank") in printed.err


@pytest.mark.long
def test_a_run_learns_through_the_server_with_a_new_name_for_each_step(serve, cli, tiny_model, home):
    vllm, server = serve()
    run = train_labels(tiny_model, rollout_server=server.url, out=home / "a")
    assert run.verdict == "improved" and cli("verify", "a", "--regenerate", 8).status == 0
    assert len(set(vllm.loaded)) == len(vllm.loaded) >= 12 and list(vllm.models) == ["base"]
    gaps = torch.tensor(read_columns(RunFolder(run.path) / "training_log.csv")["sampler_gap"])
    assert len(gaps) == 12 and gaps.max() < 1e-3 and not (run.path / ".served").exists()
