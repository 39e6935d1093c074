"""Who plays a run's final tasks. One more baseline is one entry here, which names the function that plays it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rewardlab.config import MOST_RIVALS


@dataclass(frozen=True)
class Player:
    title: str
    file: str
    colour: str  # Okabe and Ito's, which stay apart in the common kinds of colour blindness
    function: str | None = None  # a baseline's, in `experiment/baselines.py`. None: the model plays
    cost: float = 1  # episodes that it plays for each final one
    plays_last: bool = False  # after training, so that it can try what the model has found
    needs_expert: bool = False
    is_rival: bool = False  # another way to a good model, which plays where it is asked for

    def cost_in(self, is_slow_env: bool) -> float:
        """Give the cost, which is lower where episodes are slow, since a search then ends early."""
        return min(self.cost, 2) if is_slow_env else self.cost


PLAYERS = {  # by their names in the metrics, in the order of a report
    "random": Player("Random", "random_eval.jsonl", "#777777", "play_randomly"),
    "constant": Player("Best constant", "constant_eval.jsonl", "#D55E00", "play_constant", cost=12, plays_last=True),
    "pre": Player("Untrained", "pre_eval.jsonl", "#E69F00"),
    "greedy": Player("Untrained, greedy", "greedy_eval.jsonl", "#E69F00"),  # where `pre` was sampled
    "few_shot": Player("Few-shot", "few_shot_eval.jsonl", "#56B4E9", is_rival=True),
    "sft": Player("Fine-tuned (SFT)", "sft_eval.jsonl", "#56B4E9", is_rival=True),
    **{
        f"rival_{n}": Player(f"Rival {n}", f"rival_{n}_eval.jsonl", "#56B4E9", is_rival=True)
        for n in range(1, MOST_RIVALS + 1)
    },
    "warm_start": Player("Warm start", "warm_eval.jsonl", "#CC79A7"),
    "post": Player("Trained", "post_eval.jsonl", "#0072B2"),
    "expert": Player("Expert", "expert_eval.jsonl", "#009E73", "play_expert", needs_expert=True),
}
_RIVAL_WORDS = {"few-shot": "few_shot", "few_shot": "few_shot", "fewshot": "few_shot", "sft": "sft", "none": None}


def named_rivals(names: Iterable[str]) -> dict[str, str]:
    """Give each value of the setting `rival` under its player's name."""
    rivals: dict[str, str] = {}
    numbered = (who for who in PLAYERS if who.startswith("rival_"))
    for name in dict.fromkeys(names):
        word = name.lower()
        who = _RIVAL_WORDS[word] if word in _RIVAL_WORDS else next(numbered)
        if who:
            rivals[who] = name
    return rivals
