import pytest

from rewardlab.stats.amounts import with_interval
from rewardlab.stats.scores import REWARD


@pytest.mark.parametrize(
    ("value", "bounds", "written"),
    [
        (2e-12, (-0.049, 0.048), "+0.000 (-0.049 to +0.048)"),
        (-1.47e-5, (-0.02, 0.02), "+0.000 (-0.020 to +0.020)"),
        (2e-5, (1e-5, 3e-5), "+2.00e-05 (+1.00e-05 to +3.00e-05)"),
        (0.05, (2e-5, 0.1), "+0.050 (+2.00e-05 to +0.100)"),
        (2e-5, (None, None), "+2.00e-05"),
    ],
)
def test_a_small_reward_keeps_its_digits_only_where_they_mean_something(value, bounds, written):
    assert with_interval(REWARD, value, bounds, "+") == written
