"""Make sure that the browser tests have a Chromium: the system's, or else Playwright's own."""

import os
import shutil
import subprocess
import sys

NAMES = ("chromium", "chromium-browser", "google-chrome")


def system_chromium() -> str | None:
    return os.environ.get("REWARDLAB_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)


def main() -> None:
    if not system_chromium() and shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run("apt-get update -qq && apt-get install -y -qq chromium", shell=True, check=False)
    if not system_chromium() and subprocess.call([sys.executable, "-m", "playwright", "install", "chromium"]):
        sys.exit("The tests need Chromium. Install it, or set REWARDLAB_CHROMIUM to its path.")


if __name__ == "__main__":
    main()
