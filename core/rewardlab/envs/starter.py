"""Writing a small working environment for a user to change."""

import keyword
import re
from pathlib import Path

import jinja2

from rewardlab.errors import RewardLabError


def write_starter(name: str) -> str:
    """Write NAME.py, and return what `--env` calls it."""
    path = Path(name.strip().removesuffix(".py") + ".py").expanduser()
    words = re.findall(r"[^\W_]+", path.stem)
    class_name = "".join(word[0].upper() + word[1:] for word in words)
    if not class_name.isidentifier() or keyword.iskeyword(class_name):
        raise RewardLabError(f"A name should begin with a letter, such as guess or my-env, but is {name!r}.")
    if class_name in ("Env", "EnvSpec", "Observation", "Result", "Transition"):  # which the file imports
        class_name = f"My{class_name}"
    template = jinja2.Template(Path(__file__).with_suffix(".py.jinja").read_text(), keep_trailing_newline=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(template.render(class_name=class_name, name="-".join(words).lower()))
    except FileExistsError as error:
        raise RewardLabError(f"{error.filename} already exists. Choose another name.") from error
    return f"{path}:{class_name}"
