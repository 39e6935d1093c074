import pytest

from rewardlab.store.uploads import keep


@pytest.mark.parametrize(
    ("name", "kept"), [("🙂.csv", "upload.csv"), ("my tasks.jsonl.gz", "my-tasks.jsonl.gz"), ("-x.py", "x.py")]
)
def test_an_upload_keeps_its_extension(tmp_path, name, kept):
    (tmp_path / name).write_text("a")
    assert keep(tmp_path / "root", tmp_path / name).name == kept
