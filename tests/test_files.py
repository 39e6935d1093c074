import pytest

from rewardlab import RewardLabError
from rewardlab.files import decode, read_lines
from rewardlab.importers.reader import log_text, read_table
from rewardlab.store.logs import read_columns

COLOURED = "\x1b[36m{words}\x1b[0m 1/2\b\b\b2/2\n\x1b[1mstep={step} reward=0.{step}\x1b[0m\n"


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("plain", "ascii"),
        ("récompense 😀", "utf-8"),
        ("報酬がまだ届きません", "cp932"),
        ("Où est passé", "utf-16"),
        ("Größe", "utf-16-le"),
    ],
)
@pytest.mark.parametrize("zeros", [0, 4096])
def test_a_log_with_colours_progress_bars_and_a_crashs_zeros_is_read(words, encoding, zeros, tmp_path):
    log = "".join(COLOURED.format(words=words, step=step) for step in range(1, 10))
    (path := tmp_path / "train.log").write_bytes(log.encode(encoding) + bytes(zeros))
    assert log_text(path.read_bytes(), "log").count(words) == 9
    table = read_table(path)
    assert [float(row["reward"]) for row in table.rows] == [step / 10 for step in range(1, 10)]


def test_a_runs_own_log_is_read_up_to_a_crashs_zeros(tmp_path):
    (log := tmp_path / "log.csv").write_bytes(b"step,reward\r\n1,0.5\r\n" + bytes(4096))
    assert read_columns(log) == {"step": [1], "reward": [0.5]}
    assert list(read_lines(log))[:2] == ["step,reward", "1,0.5"]


def test_a_picture_is_refused_by_name():
    with pytest.raises(RewardLabError, match=r"plot\.png is not a text file"):
        decode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "plot.png")
