"""Where a run's files lie in a pushed repo, and what of its status goes there."""

import re

from rewardlab.store import folder as names
from rewardlab.store.status import Status

# The Hub, vLLM and from_pretrained look for these at the root. They are named one by one, so that
# nothing else that the owner keeps there is taken for the run's.
_AT_THE_ROOT = re.compile(
    r"adapter_config\.json|adapter_model\.safetensors|(tokenizer|tokenizer_config|special_tokens_map|added_tokens)\.json"
    r"|chat_template\.(jinja|json)|vocab\.(json|txt)|merges\.txt"
)


def path_in_repo(name: str) -> str:
    bare = name.removeprefix(f"{names.ADAPTER}/")
    return bare if _AT_THE_ROOT.fullmatch(bare) else name


def name_in_run(path: str) -> str:
    return f"{names.ADAPTER}/{path}" if _AT_THE_ROOT.fullmatch(path) else path


def detached(status: Status) -> Status:
    """Give the status without its process, job or backup: in a copy, Stop and Delete would reach the original's."""
    state = "stopped" if status.active else status.state
    return status.model_copy(update={"state": state, "worker": None, "time_left_s": None, "sync": None, "job": None})
