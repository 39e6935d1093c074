"""A job's command, sent as text. It has only a bare Python to count on."""

import ctypes
import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

TORCH_INDEX = "https://download.pytorch.org/whl/"


def is_met(requirement: str) -> bool:
    try:
        from packaging.requirements import Requirement

        needed = Requirement(requirement)
        return not (needed.url or needed.extras) and importlib.metadata.version(needed.name) in needed.specifier
    except (ImportError, ValueError):
        return False


def has_rented_gpu() -> bool:
    return not os.environ.get("ACCELERATOR", "none").lower().startswith(("none", "cpu"))


def driver_version() -> int:
    """Give the newest CUDA that the host's driver takes, such as 12040 for 12.4; 0 if there is no driver."""
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


def torch_index() -> list[str]:
    """Choose pip's index for torch. PyPI's is for CUDA 13; a driver takes its own major version, or an older one."""
    if not has_rented_gpu():
        return ["--index-url", TORCH_INDEX + "cpu"]
    if not (version := driver_version()):
        sys.exit("Error: this machine has a GPU, but no NVIDIA driver. Try again, or choose other hardware.")
    if version < 12_000:
        sys.exit(f"Error: this machine's driver is for CUDA {version // 1000}, and torch needs 12. Try other hardware.")
    return [] if version >= 13_000 else ["--index-url", TORCH_INDEX + "cu126"]


def install(requirements: list[str], flags: list[str], secrets: list[str]) -> None:
    if all(map(is_met, requirements)):
        return
    print("Installing packages.", flush=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--disable-pip-version-check"]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as listed:
        print(*requirements, sep="\n", file=listed, flush=True)
        variables = {name: value for name, value in os.environ.items() if name not in secrets}
        if subprocess.call([*pip, *flags, "-r", listed.name], env=variables):
            sys.exit("Error: pip could not install the packages; the log says why.")
    importlib.invalidate_caches()


def main() -> None:
    order, began = json.loads(os.environ["REWARDLAB_JOB"]), time.time()
    index = torch_index()  # before anything is paid for
    home = Path(tempfile.mkdtemp(prefix="rewardlab-", dir=Path.cwd()))
    (constraints := home / "constraints.txt").write_text("\n".join(order["constraints"]), encoding="utf-8")
    install([each for each in order["requirements"] if each.startswith("torch==")], index, order["secrets"])
    install(order["requirements"], ["--constraint", str(constraints)], order["secrets"])
    install(order["further"], [], order["secrets"])

    # In a process of its own, since this one may hold an older version of a package that pip has just replaced.
    fetch = (
        "import sys, huggingface_hub as hub; hub.hf_hub_download(*sys.argv[1:3], repo_type='dataset', local_dir='.')"
    )
    if subprocess.call([sys.executable, "-c", fetch, order["repo"], order["bundle"]], cwd=home):
        sys.exit("Error: the files that were sent could not be fetched from the Hub.")
    with (home / order["bundle"]).open("rb") as bundle:
        if hashlib.file_digest(bundle, "sha256").hexdigest() != order["sha256"]:
            sys.exit("Error: the files on the Hub are not those that were sent.")
        zipfile.ZipFile(bundle).extractall(home)

    (home / "work").mkdir(exist_ok=True)
    os.chdir(home / "work")
    variables = {**os.environ, "PYTHONPATH": str(home / "core"), "REWARDLAB_HOME": str(home / "evidence")}
    os.execve(sys.executable, [sys.executable, "-P", "-m", "rewardlab", "job", str(home), str(began)], variables)


if __name__ == "__main__":
    main()
