"""How long GRPO trains before a file of labels is answered rightly 85% of the time, beside TRL.

Usage: python -m benchmarks.time_to_accuracy TASKS [--trl-batches 2x4,4x4,8x8] [--trl-rates 3e-4,1e-3] [--minutes 15]

Both get the same model, adapter, threads, prompts and training tasks, and are evaluated greedily on 200 checkpoint
tasks. Loading and evaluating are not timed. Ours has its defaults. TRL counts at the best of its batches and learning
rates, and is spared the format: it samples one token, among the labels' first ones. Its evaluations are slow, so they
begin at four times our time, and a ratio of a quarter may be more.
"""

import argparse
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import datasets
import peft
import torch
import transformers
import trl

from benchmarks.training.__main__ import alone
from rewardlab import seeds
from rewardlab.algorithms.algorithm import StepState
from rewardlab.algorithms.step import train_step
from rewardlab.config import RunConfig
from rewardlab.envs.registry import env_for, spec_of
from rewardlab.experiment.feasibility import likely_model
from rewardlab.experiment.traits import find_recipe
from rewardlab.learner.learner import Learner
from rewardlab.model.hardware import find_hardware
from rewardlab.model.source import find_model
from rewardlab.processes import own_process
from rewardlab.recipe import default_adapted_layers
from rewardlab.rollout.loop import first_observation
from rewardlab.rollout.policies.choice import model_policy

TARGET, EVALUATED, TRAINING_TASKS = 0.85, 200, 4000
EVERY = 1.15  # the training time grows by this factor between evaluations
FIRST_EVALUATION_S = 20
TRL_FIRST_EVALUATION = 4  # times ours
TRL_SEQUENCES_A_PASS = 32


class TrlSettings(NamedTuple):
    prompts: int
    group_size: int
    learning_rate: float


class Race:
    """Counts the training time, and evaluates now and then."""

    def __init__(self, name: str, accuracy: Callable[[], float], first_s: float, most_s: float) -> None:
        self._name, self._accuracy, self._most_s = name, accuracy, most_s
        self._spent_s, self._due_s = 0.0, first_s
        self._since = time.perf_counter()
        self.reached_s = math.inf

    def is_over(self) -> bool:
        """Call it after each step."""
        self._spent_s += time.perf_counter() - self._since
        if self._spent_s >= min(self._due_s, self._most_s):
            self._due_s, accuracy = EVERY * self._spent_s, self._accuracy()
            print(f"  {self._name}: {accuracy:.0%} at {self._spent_s:.0f} s", flush=True)
            if accuracy >= TARGET:
                self.reached_s = self._spent_s
        self._since = time.perf_counter()
        return self.reached_s < math.inf or self._spent_s >= self._most_s


@own_process()
def ours(config: RunConfig, most_s: float) -> float:
    learner = Learner(model_policy(find_model(likely_model(config)), config, None, new_adapter=True), env_for(config))

    def accuracy() -> float:
        return sum(bool(each.success) for each in learner.evaluate(seeds.CHECKPOINT[:EVALUATED], 0)) / EVALUATED

    race, number = Race("Reward Lab", accuracy, FIRST_EVALUATION_S, most_s), 0
    while not race.is_over():
        number += 1
        train_step(StepState(number), learner, config)
    return race.reached_s


def _rows(config: RunConfig, chosen: Sequence[int]) -> list[dict[str, Any]]:
    make_env = env_for(config)
    seen: list[Any] = [first_observation(make_env, seed) for seed in chosen]
    return [{"prompt": list(each.messages), "answer": each.answer["text"]} for each in seen]


def theirs(config: RunConfig, first_s: float, most_s: float, tried: TrlSettings) -> float:
    transformers.logging.set_verbosity_error()
    name, hardware = likely_model(config), find_hardware(config.device, config.precision)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=hardware.dtype)
    labels = spec_of(env_for(config)).adaptation.replies
    first = {label: tokenizer.encode(label, add_special_tokens=False)[0] for label in labels}
    allowed = sorted(set(first.values()))
    if len(allowed) < len(labels):
        raise SystemExit("Each label must begin with a token of its own.")
    evaluated = _rows(config, seeds.CHECKPOINT[:EVALUATED])

    def correct(completion_ids: list[list[int]], answer: list[str], **unused: Any) -> list[float]:
        return [float(said[0] == first[right]) for said, right in zip(completion_ids, answer, strict=True)]

    @torch.no_grad()
    def accuracy() -> float:
        chats = [row["prompt"] for row in evaluated]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        logits = model(**prompts.to(model.device), logits_to_keep=1, use_cache=False).logits[:, -1, allowed]
        said = [[allowed[best]] for best in logits.argmax(-1).tolist()]
        return sum(correct(said, [row["answer"] for row in evaluated])) / EVALUATED

    class Racing(transformers.TrainerCallback):
        def on_train_begin(self, *given: Any, **unused: Any) -> None:
            self.race = Race("TRL, {} × {} at {:g}".format(*tried), accuracy, first_s, most_s)

        def on_step_end(self, args: Any, state: Any, control: Any, **unused: Any) -> None:
            control.should_training_stop = self.race.is_over()

    layers = model.config.num_hidden_layers
    adapted = list(range(layers - default_adapted_layers(model.device.type, layers), layers))
    sequences = tried.prompts * tried.group_size
    passes = math.ceil(sequences / TRL_SEQUENCES_A_PASS)
    with tempfile.TemporaryDirectory() as scratch:
        settings = trl.GRPOConfig(
            scratch,
            max_steps=10_000,
            learning_rate=tried.learning_rate,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=config.warmup_updates,
            num_generations=tried.group_size,
            per_device_train_batch_size=sequences // passes,
            gradient_accumulation_steps=passes,
            max_completion_length=1,
            generation_kwargs={"suppress_tokens": sorted(set(range(len(tokenizer))) - set(allowed))},
            beta=0.0,
            activation_checkpointing=False,
            bf16=hardware.dtype == torch.bfloat16,
            use_cpu=model.device.type == "cpu",
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            model,
            reward_funcs=correct,
            args=settings,
            train_dataset=datasets.Dataset.from_list(_rows(config, seeds.grpo_seeds(0)[:TRAINING_TASKS])),
            peft_config=peft.LoraConfig(
                r=config.lora_rank,
                lora_alpha=2 * config.lora_rank,
                target_modules=["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
                layers_to_transform=adapted,
            ),
            callbacks=[racing := Racing()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return racing.race.reached_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks")
    parser.add_argument("--trl-batches", default="2x4,4x4,8x8", help="Each is prompts x replies to each.")
    parser.add_argument("--trl-rates", default="3e-4,1e-3")
    parser.add_argument("--minutes", type=float, default=15, help="Of training, after which a contender gives up.")
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()
    config = find_recipe(
        {"tasks": given.tasks, "reward": "exact", "device": "cpu", "precision": given.precision}
    ).config
    most_s = 60 * given.minutes
    own_s, best_s = alone(ours, config, most_s), math.inf
    for batch, rate in itertools.product(given.trl_batches.split(","), given.trl_rates.split(",")):
        prompts, group_size = batch.split("x")
        tried = TrlSettings(int(prompts), int(group_size), float(rate))
        best_s = min(best_s, alone(theirs, config, TRL_FIRST_EVALUATION * own_s, min(most_s, best_s), tried))
    if best_s == math.inf:
        print(f"Ours: {own_s:.0f} s. TRL did not get there, so the ratio is under {own_s / most_s:.2f}.")
    else:
        print(f"Ours: {own_s:.0f} s. TRL: {best_s:.0f} s. Ratio: {own_s / best_s:.2f}.")


if __name__ == "__main__":
    main()
