"""The peers: transformers' generate, and TRL's GRPOTrainer.

They play the very episodes that Reward Lab played: each token is sampled from a distribution that
allows only the recorded one, as a grammar would. They pay nothing for the grammar or the environment.
"""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import peft
import torch
import transformers

from benchmarks.training.workload import PLAN_TOKENS, Recorded, Setup, Timing, plan_reward

SINGLE_TURNS = 24  # an even sample of the turns is enough for the slowest peer
SEQUENCES_A_PASS = 8


def _load(setup: Setup) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = setup.hardware.default_model
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=setup.hardware.dtype)
    model = peft.PeftModel.from_pretrained(base, setup.adapter, is_trainable=True).to(setup.device).eval()
    return model, transformers.AutoTokenizer.from_pretrained(name, padding_side="left")


@torch.no_grad()
def _generate(model: Any, tokenizer: Any, prompts: Sequence[list[int]], replies: Sequence[list[int]]) -> None:
    batch = tokenizer.pad({"input_ids": list(prompts)}, return_tensors="pt").to(model.device)
    longest, start = max(map(len, replies)), batch.input_ids.shape[1]
    script = torch.tensor([reply + [tokenizer.eos_token_id] * (longest - len(reply)) for reply in replies])

    def only_the_recorded(so_far: Any, scores: Any) -> Any:
        wanted = script[:, so_far.shape[1] - start, None].to(scores.device)
        return torch.full_like(scores, -torch.inf).scatter_(1, wanted, 0.0)

    written = model.generate(
        **batch, do_sample=True, top_k=0, max_new_tokens=longest, logits_processor=[only_the_recorded], use_cache=True
    )
    assert torch.equal(written[:, start:].cpu(), script)


def turns_per_second_one_by_one(setup: Setup, episodes: Sequence[Recorded]) -> float:
    model, tokenizer = _load(setup)
    turns = [turn for episode in episodes for turn in zip(episode.prompts, episode.replies, strict=True)]
    first, *sampled = turns[:: len(turns) // SINGLE_TURNS]
    _generate(model, tokenizer, [first[0]], [first[1]])
    started = time.perf_counter()
    for prompt, reply in sampled:
        _generate(model, tokenizer, [prompt], [reply])
    return len(sampled) / (time.perf_counter() - started)


def _trl_step(
    setup: Setup, loaded: tuple[Any, Any], rows: list[dict[str, Any]], group_size: int, **hooks: Callable[..., Any]
) -> float:
    """Seconds for one step at its cheapest: one update, so no second scoring pass; no KL; no checkpointing."""
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    import datasets
    import trl

    with tempfile.TemporaryDirectory() as scratch:
        settings = trl.GRPOConfig(
            scratch,
            max_steps=1,
            num_generations=group_size,
            per_device_train_batch_size=SEQUENCES_A_PASS,
            gradient_accumulation_steps=len(rows) * group_size // SEQUENCES_A_PASS,
            max_completion_length=PLAN_TOKENS,
            beta=0.0,
            activation_checkpointing=False,
            bf16=setup.hardware.dtype == torch.bfloat16,
            use_cpu=setup.device == "cpu",
            shuffle_dataset=False,
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
        )
        data = datasets.Dataset.from_list(rows)
        trainer = trl.GRPOTrainer(loaded[0], args=settings, train_dataset=data, processing_class=loaded[1], **hooks)
        trainer.remove_callback(transformers.PrinterCallback)
        started = time.perf_counter()
        trainer.train()
        return time.perf_counter() - started


def _sequences(episodes: Sequence[Recorded], history: bool) -> list[tuple[list[int], list[int], list[int], float]]:
    """Prompt, completion, mask and reward: with history one for each episode, else one for each turn."""
    if not history:
        return [(p, r, [1] * len(r), e.reward) for e in episodes for p, r in zip(e.prompts, e.replies, strict=True)]
    sequences = []
    for episode in episodes:
        whole, start = episode.prompts[-1] + episode.replies[-1], len(episode.prompts[0])
        spans = [range(len(p), len(p) + len(r)) for p, r in zip(episode.prompts, episode.replies, strict=True)]
        mask = [int(any(at in span for span in spans)) for at in range(start, len(whole))]
        sequences.append((whole[:start], whole[start:], mask, episode.reward))
    return sequences


def trl_on_episodes(setup: Setup, episodes: Sequence[Recorded], history: bool) -> Timing:
    """The rollout hook calls generate once for each round of turns, which is also the batched peer."""
    model, tokenizer = loaded = _load(setup)
    sequences = sorted(_sequences(episodes, history), key=lambda sequence: len(sequence[1]))
    sequences = sequences[len(sequences) % SEQUENCES_A_PASS :]  # TRL takes whole passes; the rest is a gift
    _generate(model, tokenizer, episodes[0].prompts[:1], episodes[0].replies[:1])
    rollout_s = []

    def rollout(prompts: Any, trainer: Any) -> dict[str, Any]:
        started = time.perf_counter()
        model.eval()
        for turn in range(max(len(episode.replies) for episode in episodes)):
            playing = [episode for episode in episodes if turn < len(episode.replies)]
            _generate(model, tokenizer, [e.prompts[turn] for e in playing], [e.replies[turn] for e in playing])
        model.train()
        rollout_s.append(time.perf_counter() - started)
        names = ("prompt_ids", "completion_ids", "env_mask", "earned")
        return {"logprobs": None, **dict(zip(names, map(list, zip(*sequences, strict=True)), strict=True))}

    def reward(earned: list[float], **unused: Any) -> list[float]:
        return earned

    rows = [{"prompt": "recorded"}] * (len(sequences) // SEQUENCES_A_PASS)
    step_s = _trl_step(setup, loaded, rows, SEQUENCES_A_PASS, rollout_func=rollout, reward_funcs=reward)
    replies = [reply for episode in episodes for reply in episode.replies]
    return Timing(rollout_s[0], step_s - rollout_s[0], len(replies), sum(map(len, replies)), setup.peak_gb())


def trl_free(setup: Setup, episodes: Sequence[Recorded]) -> Timing:
    """TRL as it comes: its own generation, on the same prompts, from an adapter that does nothing yet."""
    model, tokenizer = loaded = _load(setup)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.zero_()
    tasks = {episode.seed: tokenizer.decode(episode.prompts[0]) for episode in episodes}
    written = []

    def reward(completions: list[str], completion_ids: list[Any], seed: list[int], **unused: Any) -> list[float]:
        written.append(sum(map(len, completion_ids)))
        return list(map(plan_reward, seed, completions))

    rows = [{"prompt": prompt, "seed": seed} for seed, prompt in tasks.items()]
    step_s = _trl_step(setup, loaded, rows, len(episodes) // len(tasks), reward_funcs=reward)
    return Timing(0.0, step_s, len(episodes), written[0], setup.peak_gb())
