"""The hardware that Hugging Face Jobs rents out, and what it costs."""

import math
import re
from dataclasses import dataclass

from huggingface_hub import JobHardware

from rewardlab.errors import RewardLabError, for_setting, unknown
from rewardlab.hub.client import hub

KNOWN = [each.value for each in JobHardware]  # to the client; the Hub's own list decides
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_UNIT_WORDS = r"s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?"


@dataclass(frozen=True)
class Offer:
    name: str
    title: str
    usd_per_hour: float
    gpu_memory_gb: float | None  # of one card, which must hold the model
    is_scarce: bool

    def most_usd(self, seconds: float) -> float:
        """Give the most that so many seconds can cost. Billing is by the minute, and a bound is rounded up."""
        return math.ceil(round(100 * self.usd_per_hour * math.ceil(seconds / 60) / 60, 2)) / 100


def offers(token: str | None) -> dict[str, Offer]:
    with hub("the prices of Jobs", token) as api:
        listed = api.list_jobs_hardware()
    found = {}
    for each in listed:
        if seconds := _SECONDS.get(each.unit_label[:1].lower()):
            memory = None
            if (card := each.accelerator) and (size := re.match(r"[\d.]+", str(card.vram))):
                memory = float(size[0]) / (int(card.quantity) if str(card.quantity).isdecimal() else 1)
            price = each.unit_cost_micro_usd / 1e6 * 3600 / seconds
            price = round(price, 2) if price >= 0.01 else price  # the Hub rounds a price an hour to one a minute
            found[each.name] = Offer(each.name, each.pretty_name, price, memory, each.availability == "not_available")
    return found


def find_offer(name: str, token: str | None) -> Offer:
    """Find hardware by its name, or by its card alone, as in `t4`, which gives the cheapest machine with it."""
    listed, wanted = offers(token), name.strip().lower().replace("_", "-")
    alike = [offer for offer in listed.values() if re.fullmatch(rf"{re.escape(wanted)}(-\w+|x\d+)?", offer.name)]
    if not alike:
        with for_setting("on"):
            raise unknown("hardware", name, listed)
    return listed.get(wanted) or min(alike, key=lambda offer: offer.usd_per_hour)


def parse_time_limit(given: str) -> int:
    """Give the seconds in a text such as `90m` or `1h 30m`. A bare number has no clear unit, so it is refused."""
    part = rf"(\d{{1,7}}(?:\.\d+)?)\s*({_UNIT_WORDS})\s*"
    if re.fullmatch(f"({part})+", text := given.strip().lower()):
        amounts = re.findall(r"([\d.]+)\s*([a-z])", text)
        if (seconds := round(sum(float(amount) * _SECONDS[unit] for amount, unit in amounts))) > 0:
            return seconds
    message = f"A time limit is written with its unit, as 90m or 2h, but got {given!r}."
    raise RewardLabError(message, setting="time_limit")
