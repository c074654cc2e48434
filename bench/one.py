"""Run one contender on one case, and print what it measured as a line of JSON."""

import json
import sys
from importlib import import_module
from pathlib import Path

from bench.cases import CASES


def main(name: str, contender: str, folder: str) -> None:
    """Import only what the contender needs, since the whole process is timed."""
    module = "ours" if contender.startswith(("auto", "exact", "refits")) else "peers"
    case = CASES[name]()
    measured = import_module(f"bench.{module}").CONTENDERS[contender](case, Path(folder))
    if "elpd" in measured:
        measured["error"] = measured.pop("elpd") - case.truth
    print(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
