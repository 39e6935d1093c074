import json

import pytest

from rewardlab import load_episodes, play_episode, save_episodes
from rewardlab.stats.valid_replies import count_valid
from support.labels import train_labels
from support.toys import Echo


def test_a_model_that_never_learnt_the_format_is_reported_as_such_after_a_short_trial(run):
    free = json.loads((run / "before_after_metrics.json").read_text())["no_grammar"]
    assert (free["episodes"], free["valid_replies"], free["successes"]) == (4, 0, 0)
    said = f"Without that, 0.0% of {free['replies']} replies were valid"
    assert said in (run / "report.html").read_text()


def test_verify_notices_an_episode_that_was_taken_out(cli, run):
    save_episodes(load_episodes(run / "no_grammar_eval.jsonl")[1:], run / "no_grammar_eval.jsonl")
    printed = cli("verify", run.path)
    assert printed.status == 1 and "no_grammar_eval.jsonl: the episode of seed 1000000 is missing" in printed.out


@pytest.mark.long
def test_free_text_has_no_such_figure(train):
    run, metrics = train("--env", "support.toys:Echo", warm_start="none", steps=1)
    assert "no_grammar" not in metrics and not (run / "no_grammar_eval.jsonl").exists()


def test_noise_is_not_valid_where_answers_were_listed(tiny_model, home):
    free = train_labels(tiny_model, steps=1, learning_rate=1e-9, rival="none").results.no_grammar
    assert (free.replies, free.valid_replies) == (4, 0)


@pytest.mark.parametrize(
    ("reply", "valid"), [('{"a": 1}', 1), ('<think>so</think> {"a": 1}', 1), ("{}", 0), ("a is 1", 0)]
)
def test_under_a_schema_a_valid_reply_is_json_that_fits(reply, valid):
    steps = [step.model_copy(update={"done": True}) for step in play_episode(lambda prompt: reply, env=Echo).steps[:1]]
    assert count_valid(steps, {"type": "object", "required": ["a"]}) == valid
