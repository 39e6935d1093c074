import pytest

from rewardlab import RewardLabError
from rewardlab.files import decode

COLOURED = "\x1b[36m{}\x1b[0m 1/2\b\b\b2/2\n"


@pytest.mark.parametrize(
    ("words", "encoding"),
    [("récompense 😀", "utf-8"), ("報酬がまだ届きません", "cp932"), ("Où est passé", "utf-16"), ("Größe", "utf-16-le")],
)
@pytest.mark.parametrize("zeros", [0, 4096])
def test_a_log_with_colours_progress_bars_and_a_crashs_zeros_is_text_in_its_own_encoding(words, encoding, zeros):
    log = COLOURED.format(words) * 20
    assert decode(log.encode(encoding) + bytes(zeros), "log").rstrip("\0") == log


def test_a_picture_is_refused_by_name():
    with pytest.raises(RewardLabError, match=r"plot\.png is not a text file"):
        decode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "plot.png")
