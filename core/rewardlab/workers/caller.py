"""Working inside someone else's process, such as a notebook's, and leaving it as it was found."""

import contextlib
import csv
import logging
import os
import random
import sys
import threading
from collections.abc import Iterator

import huggingface_hub
import numpy as np
from huggingface_hub.utils import _http

from rewardlab.labels import in_python
from rewardlab.processes import is_own_process
from rewardlab.user_code import watchdog
from rewardlab.user_code.pool import close_pools

_QUIETED = ("huggingface_hub", "transformers", "torch.distributed.elastic")

_lock = threading.Lock()
_calls: list[None] = []  # under way, in any thread. The last to end puts things back
_undoing = contextlib.ExitStack()


@contextlib.contextmanager
def as_a_guest() -> Iterator[None]:
    if is_own_process():
        yield
        return
    with _lock:
        if not _calls:
            _undoing.enter_context(_restoring())
        _calls.append(None)
    try:
        with in_python():
            yield
    finally:
        with _lock:
            _calls.pop()
            if not _calls:
                _undoing.close()


@contextlib.contextmanager
def _restoring() -> Iterator[None]:
    """Put the process's global state back. torch or transformers, if it loads meanwhile, is left as it begins."""
    variables, paths, cell_limit = dict(os.environ), list(sys.path), csv.field_size_limit()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    levels = {name: logging.getLogger(name).level for name in _QUIETED}
    hub_client = _http._GLOBAL_CLIENT_FACTORY
    torch, transformers = sys.modules.get("torch"), sys.modules.get("transformers")
    had_bars = transformers is None or transformers.logging.is_progress_bar_enabled()
    gpus = range(torch.cuda.device_count()) if torch and torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus) if torch else contextlib.nullcontext():
        yield
    close_pools()
    if torch is None and "torch" in sys.modules:
        sys.modules["torch"].seed()
    if had_bars and "transformers" in sys.modules:
        sys.modules["transformers"].logging.enable_progress_bar()
    if _http._GLOBAL_CLIENT_FACTORY is not hub_client:
        huggingface_hub.set_client_factory(hub_client)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    watchdog.stand_down()
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    csv.field_size_limit(cell_limit)
    sys.path[:] = paths
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
