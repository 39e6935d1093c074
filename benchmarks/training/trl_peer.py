"""TRL's GRPOTrainer with its own generation, at its cheapest: one update, no KL term, no checkpointing."""

import tempfile
import time
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from benchmarks.training import workload
from benchmarks.training.workload import Setup, Timing

SEQUENCES_A_PASS = 8  # its default


class _Clock(transformers.TrainerCallback):
    def on_step_begin(self, *given: Any, **unused: Any) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *given: Any, **unused: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ended = time.perf_counter()

    def reward(self, completions: list[Any], completion_ids: list[Any], **unused: Any) -> list[float]:
        self.generated, self.written = time.perf_counter(), sum(map(len, completion_ids))
        return [workload.story_reward(completion[0]["content"]) for completion in completions]


def story_step(setup: Setup, max_tokens: int, continuous: bool) -> Timing:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    system, clock = {"role": "system", "content": workload.INSTRUCTIONS}, _Clock()
    prompts = [[system, {"role": "user", "content": workload.story_prompt(seed)}] for seed in range(workload.TASKS)]
    # On a CPU its default is a cache as large as most of the free memory.
    cache = {"transformers_continuous_batching_config": {"max_memory_percent": 0.1}} if setup.device == "cpu" else {}
    with tempfile.TemporaryDirectory() as scratch:
        settings = trl.GRPOConfig(
            scratch,
            max_steps=setup.steps,
            num_generations=workload.GROUP_SIZE,
            per_device_train_batch_size=SEQUENCES_A_PASS,
            gradient_accumulation_steps=workload.TASKS * workload.GROUP_SIZE // SEQUENCES_A_PASS,
            max_completion_length=max_tokens,
            use_transformers_continuous_batching=continuous,
            beta=0.0,
            activation_checkpointing=False,
            bf16=setup.hardware.dtype == torch.bfloat16,
            fp16=setup.hardware.dtype == torch.float16,
            use_cpu=setup.device == "cpu",
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
            **cache,
        )
        trainer = trl.GRPOTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(setup.model, dtype=setup.hardware.dtype),
            reward_funcs=clock.reward,
            args=settings,
            train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
            peft_config=peft.LoraConfig(
                r=workload.LORA_RANK, lora_alpha=2 * workload.LORA_RANK, target_modules="all-linear"
            ),
            callbacks=[clock],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return Timing(clock.generated - clock.began, clock.ended - clock.generated, clock.written, setup.peak_gb())
