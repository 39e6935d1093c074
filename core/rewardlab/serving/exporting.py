"""A run's model as plain weights, with the prompt, the decoding and the constraint that it was trained with."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers

from rewardlab.chat.prompts import call_messages
from rewardlab.config import COLDEST, RunConfig
from rewardlab.files import pretty_json
from rewardlab.model.lora import NewAdapter
from rewardlab.model.merging import merged
from rewardlab.sampling.chat import ChatFormat
from rewardlab.sampling.template import MARK, REFUSALS
from rewardlab.serving.prompting import FREE_REPLY_TOKENS, Prompting
from rewardlab.serving.weights import RunWeights
from rewardlab.store.folder import RunFolder

# What `plain_prompt` writes, for a model that has no template of its own.
_PLAIN_TEMPLATE = (
    "{{ bos_token if ADDS_BOS else '' }}{% for m in messages %}{{ m['role'] | capitalize }}:\n{{ m['content'] }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
_USER = {"role": "user", "content": "?"}


def _system_prompt(prompting: Prompting) -> str:
    first = call_messages(prompting.spec, [*prompting.system, _USER], prompting.config.mode, False, False)[0]
    return first["content"] if first["role"] == "system" else ""


def _shows_system(tokenizer: Any, template: str) -> bool:
    with contextlib.suppress(*REFUSALS):
        chat = [{"role": "system", "content": MARK}, _USER]
        return MARK in tokenizer.apply_chat_template(chat, chat_template=template, tokenize=False)
    return False


def _templates_own_system_prompt(tokenizer: Any) -> str:
    """Give what the template says where a chat has no system message. Ollama's own templates leave that out."""
    with contextlib.suppress(*REFUSALS):
        bare = tokenizer.apply_chat_template([_USER], tokenize=False)
        marked = tokenizer.apply_chat_template([{"role": "system", "content": MARK}, _USER], tokenize=False)
        before, _, after = marked.partition(MARK)
        if bare.startswith(before) and bare.endswith(after):
            return str(bare[len(before) : len(bare) - len(after)])
    return ""


def _with_defaults(tokenizer: Any, template: str, system: str, *, thinks: bool) -> str:
    """Build the run's defaults into a template. Where it knows no system message, that begins the user's."""
    lines = []
    if "enable_thinking" in template:
        lines.append(
            f"{{%- set enable_thinking = enable_thinking if enable_thinking is defined else {str(thinks).lower()} -%}}"
        )
    if system:
        quoted = json.dumps(system, ensure_ascii=False)
        first = f"[{{'role': 'system', 'content': {quoted} }}] + messages"
        if not _shows_system(tokenizer, template):
            first = f"[{{'role': 'user', 'content': {quoted} + '\\n\\n' + messages[0]['content'] }}] + messages[1:]"
        lines.append(f"{{%- if messages[0]['role'] != 'system' -%}}{{%- set messages = {first} -%}}{{%- endif -%}}")
    return "".join(lines) + template


def _set_template(tokenizer: Any, system: str, *, thinks: bool) -> None:
    adds_bos = tokenizer.bos_token_id is not None and tokenizer.encode("")[:1] == [tokenizer.bos_token_id]
    own = tokenizer.chat_template or _PLAIN_TEMPLATE.replace("ADDS_BOS", str(adds_bos).lower())
    if isinstance(own, dict):
        tokenizer.chat_template = {k: _with_defaults(tokenizer, v, system, thinks=thinks) for k, v in own.items()}
    else:
        tokenizer.chat_template = _with_defaults(tokenizer, own, system, thinks=thinks)


def _beside(prompting: Prompting, system: str, temperature: float, max_tokens: int) -> dict[str, str]:
    """Give the files that other programs need to prompt and constrain it, by name."""
    spec, files = prompting.spec, {}
    if prompting.config.constraint == "auto" and (replies := spec.adaptation.replies):
        files["answers.json"] = pretty_json(replies)
        files["answers.gbnf"] = f"root ::= {' | '.join(json.dumps(each, ensure_ascii=False) for each in replies)}\n"
    elif prompting.config.schema:
        files["schema.json"] = pretty_json(json.loads(prompting.config.schema))
    elif not spec.text_field:
        is_plan = prompting.config.mode == "plan"
        files["schema.json"] = pretty_json(
            {"type": "array", "items": spec.action_schema} if is_plan else spec.action_schema
        )
    if template := prompting.columns.template:
        files["prompt_template.txt"] = template
    parameters = {"temperature": temperature, "top_k": 0, "top_p": 1, "repeat_penalty": 1, "num_predict": max_tokens}
    told = ['SYSTEM """{}"""'.format(system.replace('"""', '"" "'))] if system else []
    lines = ["FROM ./model.gguf", *told, *(f"PARAMETER {name} {value:g}" for name, value in parameters.items())]
    return files | {"Modelfile": "\n".join(lines) + "\n"}


def export_model(folder: RunFolder, weights: RunWeights, prompting: Prompting | None, out: Path) -> None:
    """Write the merged model to `out`, which appears whole. With no `prompting`, it gets the decoding alone."""
    record = folder.record()
    config = RunConfig.parse(record.config)
    model, tokenizer = merged(weights.base, NewAdapter(config.lora_rank, config.adapted_layers, 0), weights.adapter)
    named = model.generation_config.eos_token_id
    chat = ChatFormat(tokenizer, named if isinstance(named, list) else [named], 0, record.date)
    system = _system_prompt(prompting) if prompting else ""
    temperature = record.temperature_of("post")
    _set_template(tokenizer, system, thinks=bool(config.thinking))
    system = system or _templates_own_system_prompt(tokenizer)
    usual_tokens = prompting.spec.max_text_tokens if prompting and prompting.spec.text_field else FREE_REPLY_TOKENS
    max_tokens = (config.max_tokens or usual_tokens) + chat.thinking_tokens(config.thinking)
    sampling = {"do_sample": True, "top_k": 0, "top_p": 1.0} if temperature >= COLDEST else {"do_sample": False}
    model.generation_config = transformers.GenerationConfig(
        **sampling,
        bos_token_id=model.generation_config.bos_token_id,
        eos_token_id=chat.stop_tokens or None,
        pad_token_id=model.generation_config.pad_token_id,
        max_new_tokens=max_tokens,
        **({"temperature": temperature} if temperature >= COLDEST else {}),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        model.save_pretrained(draft := Path(scratch, "model"))
        tokenizer.save_pretrained(draft)
        for name, text in (_beside(prompting, system, temperature, max_tokens) if prompting else {}).items():
            (draft / name).write_text(text, encoding="utf-8", errors="replace")
        if out.exists():
            out.rmdir()
        shutil.move(draft, out)
