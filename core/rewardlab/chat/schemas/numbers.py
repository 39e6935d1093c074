"""The range and the step of a number, in exact decimals."""

import math
import random
from decimal import Decimal
from fractions import Fraction

from rewardlab.envs.contract import Schema

PLACES = 3  # of a number whose range leaves room for them
DEFAULT_MAGNITUDE = 1_000_000
# A grammar can count within these. A range beyond them is offered as a list of values.
LARGEST, FINEST, GRID = 10**12, Fraction(1, 10**9), 100
LARGEST_WHOLE = 10**18


def exact(number: float) -> Fraction:
    """Give a number as it was written: 0.1 is a tenth."""
    return Fraction(str(number))


def _edge(schema: Schema, closed: str, opened: str, sign: int) -> tuple[Fraction, bool] | None:
    """The tighter of two bounds, and whether it is open. `sign` is 1 for the lower ones."""
    given = [(name, schema[name]) for name in (closed, opened) if schema.get(name) is not None]
    edges = [(exact(value), name == opened) for name, value in given]
    return max(edges, key=lambda edge: (sign * edge[0], edge[1]), default=None)


def _step(schema: Schema, edges: list[Fraction]) -> Fraction:
    if schema["type"] == "integer":
        return Fraction(exact(schema.get("multipleOf", 1)).numerator)
    if "multipleOf" in schema:
        return exact(schema["multipleOf"])
    sizes = [abs(edge) for edge in edges] + ([abs(edges[1] - edges[0]) / 100] if len(edges) == 2 else [])
    places = max([PLACES, *(-Decimal(f"{float(size):g}").adjusted() for size in sizes if size)])
    return Fraction(1, 10**places)


def closed_range(schema: Schema) -> Schema | None:
    """Give the schema with inclusive bounds that are multiples of the step, or None if no number fits."""
    low = _edge(schema, "minimum", "exclusiveMinimum", 1)
    high = _edge(schema, "maximum", "exclusiveMaximum", -1)
    step = _step(schema, [edge[0] for edge in (low, high) if edge])
    whole = schema["type"] == "integer"
    # The least and the greatest allowed value, counted in steps. None where there is no bound.
    first = low and (math.floor(low[0] / step) + 1 if low[1] else math.ceil(low[0] / step))
    last = high and (math.ceil(high[0] / step) - 1 if high[1] else math.floor(high[0] / step))
    largest = LARGEST_WHOLE if whole else LARGEST
    as_json = int if whole else float
    farthest = largest // step
    if step < FINEST or (first or 0) > farthest or (last or 0) < -farthest:
        first = min(0, (last or 0) * 2) if first is None else first
        last = max(GRID, first * 2) if last is None else last
        return {"enum": [as_json(n * step) for n in range(first, last + 1, max(1, (last - first) // GRID))]}
    if first is not None and last is not None and first > last:
        return None
    bounds = {"minimum": first, "maximum": last}
    kept = {name: as_json(max(-farthest, min(n, farthest)) * step) for name, n in bounds.items() if n is not None}
    return {"type": schema["type"], **kept, **({} if whole and step == 1 else {"multipleOf": as_json(step)})}


def with_both_bounds(schema: Schema) -> Schema:
    """Add any missing bound, far from the one that is given."""
    given = [abs(schema[name]) for name in ("minimum", "maximum", "multipleOf") if name in schema]
    far = min(
        max([DEFAULT_MAGNITUDE, *(1000 * size for size in given)]),
        LARGEST if schema["type"] == "number" else LARGEST_WHOLE,
    )
    return {"minimum": -far, "maximum": far, **schema}


def sample_number(schema: Schema, rng: random.Random) -> float:
    """Draw a number that fits. One with no bounds is most often an index."""
    step = schema.get("multipleOf", 1)
    unit = max(1, step)
    low = schema.get("minimum", min(0, schema.get("maximum", 100 * unit) - 100 * unit))
    high = schema.get("maximum", low + unit * (100 if "minimum" in schema else 9))
    count = rng.randint(math.ceil(exact(low) / exact(step)), math.floor(exact(high) / exact(step)))
    return count * step if schema["type"] == "integer" else float(count * exact(step))
