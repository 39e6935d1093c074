import inspect
import json

import pytest

from rewardlab.checks.text_probes import FILLER
from rewardlab.stats.degeneration import is_repetitive

ORDERS = json.dumps([{"name": "widget", "quantity": n, "unit": "piece"} for n in range(30)])


@pytest.mark.parametrize(
    "text",
    [
        "configure" * 5,
        "I love it! " * 6,
        "The answer is 42. " + "very " * 30,
        "great amazing wonderful great wonderful amazing amazing great wonderful wonderful great amazing great",
        json.dumps({"note": "good " * 20}),
        "!" * 40,
    ],
)
def test_a_loop_is_repetitive(text):
    assert is_repetitive(text)


@pytest.mark.parametrize(
    "text", ["", "billing", "yes yes", "1000000000", FILLER, ORDERS, inspect.getsource(json.loads)]
)
def test_labels_prose_code_and_json_are_not(text):
    assert not is_repetitive(text)
