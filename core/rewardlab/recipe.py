"""Every default of a training run, each with its reason.

A recipe follows from a task's traits alone. This module cannot see an environment or a clock, so one task gets one
recipe however it is wrapped, and whatever else the machine is doing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rewardlab.config import RunConfig
from rewardlab.errors import for_setting, unknown


@dataclass(frozen=True)
class Traits:
    reply: Literal["choice", "text", "tools", "action"]  # one of a few; free text; that and calls; JSON to a schema
    turns: Literal["one", "several", "history"]  # history: several, and each prompt holds the earlier ones
    characters: int  # that the model reads in an episode of random play
    device: str = "cpu"
    model_width: int | None = None  # its hidden size
    final_tasks: int | None = None  # these two where the tasks are rows, and so can run out
    checkpoint_tasks: int | None = None
    final_tasks_are_given: bool = False

    @property
    def is_short_game(self) -> bool:
        return (self.reply, self.turns) == ("action", "several") and TINY < self.characters <= LONG


class Setting(NamedTuple):
    value: Any
    reason: str


Layer = tuple[str, Mapping[str, Any]]  # a reason, and the settings that follow from it

USUAL = {
    "loss": Setting("maxrl", "the default variant of GRPO"),
    "steps": Setting(50, "enough for a short task to level off"),
    "tasks_per_step": Setting(8, "with the group size, a step is one batch of 64 replies"),
    "group_size": Setting(8, "enough tries that their rewards often differ"),
    "updates_per_step": Setting(4, "sampling costs more than an update, so a batch makes several"),
    "learning_rate": Setting(6e-4, "suits an adapter on a small model"),
    "lr_schedule": Setting("linear", "the last steps settle the model"),
    "warmup_updates": Setting(4, "Adam's first updates could undo a warm start"),
    "entropy_bonus": Setting(0.0, "the default loss needs none"),
    "log_barrier": Setting(0.0, "random choices, or the variety of free text, keep other replies in play"),
    "kl": Setting(0.0, "saves a forward pass; checkpoints guard against collapse"),
    "epsilon": Setting(0.2, "as in PPO"),
    "discount": Setting(0.97, "a wasted turn costs a little"),
    "invalid_reward": Setting("worst", "breaking the format or the environment must never pay"),
    "lora_rank": Setting(16, "ample for one task"),
    "warm_start": Setting("explored", "groups need some successes to learn from"),
    "explore_episodes": Setting(5000, "finds some successes where one try in a hundred wins"),
    "expert_episodes": Setting(200, "an expert nearly always succeeds"),
    "warm_start_updates": Setting(100, "enough to learn the format and the common moves"),
    "warm_start_learning_rate": Setting(1e-3, "imitation bears a higher rate than GRPO"),
    "eval_episodes": Setting(200, "gives a success rate to within about 7 points"),
    "checkpoint_episodes": Setting(64, "one batch of replies"),
    "eval_every_steps": Setting(10, "checkpoints then take about a tenth of the time"),
}

_PAPER = {  # arXiv:2402.03300
    "scale_rewards": "group",
    "credit": "episode",
    "loss_average": "episodes",
    "epsilon_high": 0.2,
    "format_weight": 0.0,
    "exploration": 0.0,
    "resampling_rounds": 0,
}
VARIANTS = {
    "maxrl": _PAPER  # arXiv:2602.02710
    | {
        "scale_rewards": "mean",
        "loss_average": "turns",
        "epsilon_high": 0.28,
        "format_weight": 0.1,
        "exploration": 0.15,
    },
    "balanced": _PAPER
    | {"scale_rewards": "batch", "credit": "turn", "loss_average": "turns", "epsilon_high": 0.28, "format_weight": 1.0},
    "grpo": _PAPER,
    "dr_grpo": _PAPER | {"scale_rewards": "none", "loss_average": "turn_limit"},  # arXiv:2503.20783
    "dapo": _PAPER | {"loss_average": "tokens", "epsilon_high": 0.28, "resampling_rounds": 3},  # arXiv:2503.14476
}

# On CUDA: Apache-2.0, ungated, good at JSON, with no reasoning block, and it fits 16 GB in any precision.
DEFAULT_MODELS = {
    "cpu": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "mps": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "cuda": "Qwen/Qwen2.5-1.5B-Instruct",
}
WIDE_MODEL = 1536  # the hidden size of the default on CUDA

TINY, SHORT, LONG = 200, 400, 1000  # characters in an episode
MOST_FINAL_EPISODES = 10_000
MOST_TIMED_STEPS = 2000
LONGEST_OVER_LIKELY = 4
EXPLORED_ONE_IN = 10
_SMALLER = {"tasks_per_step": 4, "group_size": 4, "eval_episodes": 40, "checkpoint_episodes": 16}
_FOR_SHORT_GAMES: list[Layer] = [  # with the default loss. They get no exploration, so need other guards
    ("a turn is not blamed for what went wrong after it", {"credit": "critic"}),
    ("a turn spent on finding something out costs little", {"discount": 0.99}),
    ("a move that has yet to pay is not given up for good", {"log_barrier": 0.03}),
    ("a step has hundreds of turns, each with its own advantage", {"updates_per_step": 8}),
]
_OF_GRPO_ALONE = ("entropy_bonus", "log_barrier", "kl", "epsilon", "discount", "invalid_reward")
_USED_WITH = {  # setting -> the warm starts that read it
    "explore_episodes": ("explored",),
    "expert_episodes": ("expert",),
    "warm_start_file": ("file",),
    "warm_start_updates": ("explored", "expert", "file"),
    "warm_start_learning_rate": ("explored", "expert", "file"),
}


def _by_reply(traits: Traits) -> Iterator[Layer]:
    if traits.reply == "action" and traits.turns != "one":
        return
    yield "random replies are no better than the model's own, and each may be paid for", {"warm_start": "none"}
    if traits.reply in ("text", "tools"):
        yield "the whole reply is the model's to choose, so an update moves it further", {"learning_rate": 2e-4}
        yield "few groups of free text differ, so small minibatches would each follow one task", {"updates_per_step": 2}
        return
    yield "a constrained reply to one prompt bears a high rate", {"learning_rate": 1e-3}
    if traits.reply == "choice":
        wide = {"tasks_per_step": 16, "group_size": 32, "updates_per_step": 2}
        yield "a prompt is computed once, so many tries at it are nearly free", wide
    else:
        yield "tries share the start of their replies", {"tasks_per_step": 12, "group_size": 12, "updates_per_step": 3}


def _by_length(traits: Traits, is_timed: bool) -> Iterator[Layer]:
    # Random letters end a conversation early, so its length in random play says little.
    is_long = traits.characters > LONG or (traits.reply, traits.turns) == ("text", "history")
    if is_long and traits.turns != "one":
        yield "episodes are long", {"explore_episodes": 1000}
        if traits.device != "cuda":
            yield "episodes are long, and there is no CUDA GPU", _SMALLER | {"steps": 30, "warm_start_updates": 20}
    elif is_long and is_timed and traits.device != "cuda":
        yield "prompts are long, and time is short", _SMALLER
    elif (traits.reply, traits.turns) == ("action", "several"):
        if traits.characters <= SHORT:
            yield "episodes are short, so random play is cheap", {"explore_episodes": 40_000}
        if traits.characters <= TINY:
            yield "episodes are tiny, so many cost little", {"tasks_per_step": 96, "checkpoint_episodes": 1024}
            yield "few, small updates average out a game's luck", {"updates_per_step": 2, "learning_rate": 3e-4}
            yield "a tiny task has few states to find", {"explore_episodes": 20_000}
        else:
            yield "a rare turn, such as a last detail, is learnt only from many tasks", {"tasks_per_step": 16}


def _for_sft(traits: Traits) -> Iterator[Layer]:
    yield "the answers are imitated from the first step", {"warm_start": "none"}
    sizes = {"tasks_per_step": 32, "group_size": 1, "updates_per_step": 2}
    yield "the model tries each task once, for the log, and then imitates its answer", sizes
    is_wide = (traits.model_width or 0) >= WIDE_MODEL
    yield "imitation bears a higher rate than GRPO", {"learning_rate": 2e-4 if is_wide else 1e-3}


def _by_rows(traits: Traits, so_far: Mapping[str, Setting]) -> Iterator[Layer]:
    if traits.final_tasks is None or traits.checkpoint_tasks is None:
        return
    if traits.final_tasks_are_given or traits.final_tasks < so_far["eval_episodes"].value:
        yield "each final task once", {"eval_episodes": min(max(traits.final_tasks, 2), MOST_FINAL_EPISODES)}
    if traits.checkpoint_tasks < so_far["checkpoint_episodes"].value:
        yield "each checkpoint task once", {"checkpoint_episodes": max(traits.checkpoint_tasks, 2)}


@dataclass(frozen=True)
class Preset:
    title: str
    settings: Mapping[str, Any]
    scales: Mapping[str, float]  # of the settings that the recipe would have
    gpu_memory_gb: int | None = None  # the weights take under half of it


_SIZES = ("steps", "eval_episodes", "checkpoint_episodes")
_WARM_START_SIZES = ("explore_episodes", "expert_episodes", "warm_start_updates")
PRESETS = {
    "quick": Preset("Quick look", {"eval_every_steps": 5}, dict.fromkeys((*_SIZES, *_WARM_START_SIZES), 0.25)),
    "default": Preset("Default", {}, {}),
    "thorough": Preset("Thorough", {}, dict.fromkeys(_SIZES, 2)),
    "gpu16": Preset("16 GB GPU", {"model": "Qwen/Qwen2.5-1.5B-Instruct", "tasks_per_step": 16}, {}, 16),
    "gpu24": Preset("24 GB GPU", {"model": "Qwen/Qwen3-4B-Instruct-2507", "tasks_per_step": 16}, {}, 24),
    "gpu80": Preset("80 GB GPU", {"model": "Qwen/Qwen2.5-7B-Instruct", "tasks_per_step": 32}, {}, 80),
}


def preset_name(name: str) -> str:
    """Find a preset by its name or its title."""
    for key, preset in PRESETS.items():
        if name.strip().lower() in (key, preset.title.lower()):
            return key
    with for_setting("preset"):
        raise unknown("preset", name, PRESETS)


@dataclass(frozen=True)
class Recipe:
    config: RunConfig
    settings: Mapping[str, Setting]  # those that shape training, in effect
    traits: Traits | None = None  # from which it follows

    def with_seed(self, seed: int) -> "Recipe":
        return Recipe(RunConfig.parse(self.config.model_dump() | {"seed": seed}), self.settings, self.traits)


def recipe_for(
    traits: Traits,
    given: Mapping[str, Any],
    preset: str = "default",
    of_env: Mapping[str, Any] | None = None,
    of_parent: Mapping[str, Any] | None = None,
) -> Recipe:
    """Layer the settings. Each of these overrides those before it: the usual ones, those for the task's traits, the
    environment's `training_defaults`, those of the run to go on from, the preset's, and the `given` ones."""
    chosen = dict(USUAL)

    def apply(*layers: Layer) -> None:
        for reason, values in layers:
            chosen.update({name: Setting(value, reason) for name, value in values.items()})

    apply(*_by_reply(traits), *_by_length(traits, is_timed=bool(given.get("minutes"))))
    is_short_game = traits.is_short_game and {**(of_env or {}), **given}.get("loss", "maxrl") == "maxrl"
    if is_short_game:
        apply(*_FOR_SHORT_GAMES)
    if (traits.model_width or 0) >= WIDE_MODEL:
        apply(("a wide model moves further at the same rate", {"learning_rate": 1e-4}))
    apply(*_by_rows(traits, chosen), ("the environment's training_defaults", of_env or {}))
    if is_sft := given.get("loss") == "sft":
        apply(*_for_sft(traits))
    if given.get("minutes"):
        apply(("as many as fit the time, up to this", {"steps": MOST_TIMED_STEPS}))
    apply(("as suits the run that it goes on from", of_parent or {}))
    wanted = PRESETS[preset := preset_name(preset)]
    scaled = {name: max(2, int(scale * int(chosen[name].value))) for name, scale in wanted.scales.items()}
    apply((f"the preset {preset}", {**scaled, **wanted.settings}), ("given", given))
    explores = VARIANTS.get(chosen["loss"].value, {}).get("exploration")
    if explores and traits.turns != "one" and traits.characters > TINY and "exploration" not in chosen:
        apply(("an episode has many choices, so a random one is mostly noise", {"exploration": 0.0}))
    if preset != "quick" and not {"steps", "minutes", "lr_schedule"} & {*given, *(of_env or ())}:
        most = LONGEST_OVER_LIKELY * chosen["steps"].value
        apply(("it ends when it stops improving, or else here", {"steps": most}))
        apply(("steady while the model improves, and then falling to settle it", {"lr_schedule": "plateau"}))
        if is_short_game:
            apply(("it falls as failures do, and the log barrier with it", {"lr_schedule": "tapered"}))
    config = RunConfig.parse({name: setting.value for name, setting in chosen.items()})
    affordable = max(likely_steps(config) * config.tasks_per_step * config.group_size // EXPLORED_ONE_IN, 1)
    is_a_game = traits.reply == "action" and traits.turns != "one"
    if not is_a_game and "explore_episodes" not in given and affordable < config.explore_episodes:
        apply(("each try may call a paid reward, so a tenth of what training plays", {"explore_episodes": affordable}))
        config = config.model_copy(update={"explore_episodes": affordable})

    settings = {}
    if config.model is None:
        settings["model"] = Setting(DEFAULT_MODELS[traits.device], f"the default on {traits.device}")
    elif "model" not in given:
        settings["model"] = chosen["model"]
    for name in (*USUAL, *_PAPER):
        if is_sft and name in (*_PAPER, *_OF_GRPO_ALONE):
            continue
        if getattr(config, name) is None:
            settings[name] = Setting(getattr(with_variant(config), name), f"part of the loss {config.loss}")
        elif is_in_effect(name, config.warm_start):
            settings[name] = Setting(getattr(config, name), chosen[name].reason)
    if config.adapted_layers:
        settings["adapted_layers"] = Setting(config.adapted_layers, chosen["adapted_layers"].reason)
    elif traits.device == "cuda":
        settings["adapted_layers"] = Setting("all", "a GPU has the time for every layer")
    else:
        settings["adapted_layers"] = Setting("a third", "the top third, so that the results of the rest can be reused")
    return Recipe(config, settings, traits)


def usual_config(given: Mapping[str, Any]) -> RunConfig:
    """Check the given settings, on top of the usual ones, before anything is known of the task."""
    return RunConfig.parse({name: setting.value for name, setting in USUAL.items()} | dict(given))


def default_adapted_layers(device: str, layers: int) -> int:
    return layers if device == "cuda" else max(1, layers // 3)


def is_in_effect(name: str, warm_start: object) -> bool:
    return name not in _USED_WITH or warm_start in _USED_WITH[name]


def with_variant(config: RunConfig) -> RunConfig:
    """Fill in the settings that are left to the variant of GRPO."""
    variant = VARIANTS.get(config.loss, {})
    return config.model_copy(update={name: value for name, value in variant.items() if getattr(config, name) is None})


def likely_steps(config: RunConfig) -> int:
    return max(config.steps // LONGEST_OVER_LIKELY, 1) if config.ends_by_itself else config.steps


def spare_tasks_per_step(config: RunConfig) -> int:
    """Count the further tasks on which a step may sample groups."""
    return (with_variant(config).resampling_rounds or 0) * config.tasks_per_step


def recipe_table(settings: Mapping[str, Any]) -> str:
    """Lay out a recipe's settings, each of which has a `value` and a `reason`."""
    lines = (f"  {name:<25} {each['value']!s:<9} {each['reason']}" for name, each in settings.items())
    return "\n".join(["Settings:", *lines])
