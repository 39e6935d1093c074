"""The stand-in's Jobs. Each really runs its command, in an empty folder, with only the variables that it was sent."""

import contextlib
import functools
import json
import os
import secrets
import signal
import subprocess
import sysconfig
import threading
import time
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_modules = functools.cache(metadata.packages_distributions)


def _offer(name, title, micro_usd_a_minute, vram=None, cards=1):
    card = {"type": "gpu", "model": title, "quantity": str(cards), "vram": f"{vram} GB", "manufacturer": "Nvidia"}
    price = {"unitCostMicroUSD": micro_usd_a_minute, "unitCostUSD": micro_usd_a_minute / 1e6, "unitLabel": "minute"}
    return {"name": name, "prettyName": title, "cpu": "4 vCPU", "ram": "15 GB", "accelerator": vram and card, **price}


HARDWARE = [
    _offer("cpu-basic", "CPU Basic", 167),
    _offer("t4-small", "Nvidia T4 - small", 6667, 16),
    _offer("t4-medium", "Nvidia T4 - medium", 10_000, 16),
    _offer("l4x1", "1x Nvidia L4", 13_333, 24),
    _offer("l4x4", "4x Nvidia L4", 63_333, 96, cards=4),
    _offer("a100-large", "Nvidia A100 - large", 41_667, 80),
]


class Job:
    def __init__(self, spec, folder):
        self.spec, self.id, self.lines = spec, secrets.token_hex(12), []
        self.folder = Path(folder) / self.id
        self.stage, self.message = "SCHEDULING", None
        self._process = self._began = self._ending = None

    @property
    def is_over(self):
        return self.stage not in ("SCHEDULING", "RUNNING")

    def info(self):
        shown = {name: value for name, value in self.spec.items() if name != "secrets"}
        owner, ran = {"id": "1", "name": "tester", "type": "user"}, self._began and int(time.time() - self._began)
        status = {"stage": self.stage, "message": self.message}
        return {**shown, "id": self.id, "owner": owner, "status": status, "durations": {"runningSecs": ran}}

    def start(self, **variables):
        """This Python stands for the image. It can import only what the job installs, and pip may add nothing."""
        self.folder.mkdir(parents=True)
        machine = {"HOME": str(self.folder), "OMP_NUM_THREADS": "1", "PIP_NO_INDEX": "1"}
        self._hide_other_packages(machine)
        self._process = subprocess.Popen(
            self.spec["command"],
            cwd=self.folder,
            env=machine | variables | self.spec["environment"] | self.spec.get("secrets", {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.stage, self._began = "RUNNING", time.time()
        threading.Thread(target=self._watch, daemon=True).start()

    def _hide_other_packages(self, machine):
        order = json.loads(self.spec["environment"]["REWARDLAB_JOB"])
        listed = [
            *order["requirements"],
            *order["constraints"],
            *order["further"],
            *metadata.requires("torch"),
            "mpmath",
        ]
        names = {canonicalize_name(Requirement(each).name) for each in listed} | {"pip", "rewardlab"}
        hidden = [module for module, owners in _modules().items() if names.isdisjoint(map(canonicalize_name, owners))]
        site = Path(sysconfig.get_path("purelib", "venv", {"base": self.folder / "image"}))
        venv.create(self.folder / "image", symlinks=True)
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if entry.name.partition(".")[0] not in hidden and entry.suffix != ".pth":
                is_another = (
                    entry.suffix == ".dist-info" and canonicalize_name(entry.name.partition("-")[0]) not in names
                )
                if not is_another:
                    (site / entry.name).symlink_to(entry)
        machine["PATH"] = f"{self.folder / 'image' / 'bin'}{os.pathsep}{os.defpath}"

    def _watch(self):
        limit = threading.Timer(self.spec.get("timeoutSeconds", 1800), self.kill, ["Job timeout"])
        limit.daemon = True
        limit.start()
        with self._process:
            for line in self._process.stdout:
                self.lines.append(line.rstrip("\n"))
        limit.cancel()
        code = self._process.returncode
        by_itself = ("ERROR", f"Job failed with exit code: {code}") if code else ("COMPLETED", None)
        self.stage, self.message = self._ending or by_itself

    def _signal(self, number):
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def cancel(self):
        if not self.is_over:
            self.stage, self.message = self._ending = ("CANCELED", None)
            self._signal(signal.SIGTERM)

    def kill(self, message=None):
        if not self.is_over:
            self.message, self._ending = message, ("ERROR", message)
            self.stage = self.stage if self._process else "ERROR"
        self._signal(signal.SIGKILL)
