import json

import pytest
import transformers

import rewardlab
from rewardlab.serving.exporting import _templates_own_system_prompt
from support.labels import QUICK
from support.tiny import CHAT, save_tiny_model

NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHAT
OWN_SYSTEM = "{% if messages[0].role != 'system' %}<|start|>system\nBe kind.<|end|>\n{% endif %}" + CHAT


def test_the_system_prompt_is_the_templates_default_and_the_answers_lie_beside(labelled, tmp_path):
    out = labelled.export(tmp_path / "model", progress=False)
    tokenizer, prompt = transformers.AutoTokenizer.from_pretrained(out), labelled.episodes()[0].steps[0].prompt
    user = {"role": "user", "content": prompt.split("user\n")[1].partition("<")[0]}
    assert tokenizer.apply_chat_template([user], tokenize=False, add_generation_prompt=True) == prompt
    assert "Say" not in tokenizer.apply_chat_template([{"role": "system", "content": "Mine."}, user], tokenize=False)
    assert json.loads((out / "answers.json").read_text()) == ["a", "b"]
    assert (out / "answers.gbnf").read_text() == 'root ::= "a" | "b"\n' and "SYSTEM" in (out / "Modelfile").read_text()


@pytest.mark.parametrize(("template", "expected"), [(CHAT, ""), (NO_SYSTEM, ""), (OWN_SYSTEM, "Be kind.")])
def test_a_templates_own_system_prompt_is_found_for_ollama(tiny_model, template, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model, chat_template=template)
    assert _templates_own_system_prompt(tokenizer) == expected


@pytest.mark.long
@pytest.mark.parametrize("template", [CHAT, NO_SYSTEM, None], ids=["chat", "no system role", "no template"])
def test_plain_transformers_gives_the_runs_own_replies(tmp_path, template):
    model = save_tiny_model(tmp_path / "base", chat_template=template)
    rows = [{"system": "Be 🙂 \\ brief.", "prompt": f"no. {n}"} for n in range(40)]
    flags = {"options": {"instructions": "And {% kind %}."}, "steps": 2, "max_tokens": 6, "eval_temperature": 0}
    run = rewardlab.train(rows, reward=lambda reply: len(reply), model=model, learning_rate=0.01, **flags, **QUICK)
    out = run.export(tmp_path / "model", progress=False)
    tokenizer, plain = (
        each.from_pretrained(out) for each in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
    )
    for row in run.predict(rows[:5], progress=False):
        asked = tokenizer.apply_chat_template(
            [{"role": "user", "content": row["prompt"]}], add_generation_prompt=True, return_tensors="pt"
        )
        assert tokenizer.decode(plain.generate(**asked)[0, asked["input_ids"].shape[1] :]) == row["reply"]
