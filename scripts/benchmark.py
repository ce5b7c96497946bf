"""Time monai-surg against its peers, in one run. Use an idle machine.

    python scripts/benchmark.py [--data DIR] [NAME ...]

Each NAME is a module in `scripts/benchmarks/` whose `measure(data, scratch)` yields `Figure`s.
"""

import argparse
import importlib
import os
import tempfile
from pathlib import Path


def main() -> None:
    known = sorted(path.stem for path in (Path(__file__).parent / "benchmarks").glob("[!_]*.py"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known)}; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("MONAI_SURG_DATA"), help="the real data")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("give the folder of real data with --data or MONAI_SURG_DATA")
    for name in arguments.names or known:
        if name not in known:
            parser.error(f"there is no benchmark '{name}'; choose from {', '.join(known)}")
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["MONAI_SURG_CACHE"] = f"{scratch}/cache"
            os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
            for figure in importlib.import_module(f"benchmarks.{name}").measure(
                arguments.data.resolve(), Path(scratch)
            ):
                print(f"{name}: {figure}", flush=True)


if __name__ == "__main__":
    main()
