"""The Reward Lab dashboard: `python app.py`."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).parent
    sys.path.insert(0, str(here / "core"))
    os.environ.setdefault("REWARDLAB_HOME", str(here / "evidence"))

    from rewardlab.cli import main

    main(["app", *sys.argv[1:]])
