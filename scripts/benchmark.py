"""Time monai-surg against its peers, in one run. Use an idle machine.

    python scripts/benchmark.py [--data DIR] [--run RUN] [--device DEVICE] [--released DIR] [NAME ...]

Each NAME is a module in `scripts/benchmarks/` whose `measure(data, scratch)` yields `Figure`s. It gets the
other options if it has arguments of their names. One whose `data` may be None uses drawn frames without the real data.
"""

import argparse
import importlib
import inspect
import os
import tempfile
from pathlib import Path


def main() -> None:
    known = sorted(path.stem for path in (Path(__file__).parent / "benchmarks").glob("[!_]*.py"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known)}; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("MONAI_SURG_DATA"), help="the real data")
    parser.add_argument("--run", type=Path, help="a trained run, for the video benchmarks")
    parser.add_argument("--device", help="cpu, cuda or cuda:N")
    parser.add_argument("--released", type=Path, help="a checkout of an earlier version to compare with")
    arguments = parser.parse_args()
    data = arguments.data and arguments.data.resolve()
    for name in arguments.names or known:
        if name not in known:
            parser.error(f"there is no benchmark '{name}'; choose from {', '.join(known)}")
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["MONAI_SURG_CACHE"] = f"{scratch}/cache"
            os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
            measure = importlib.import_module(f"benchmarks.{name}").measure
            taken = inspect.signature(measure).parameters
            if data is None and taken["data"].annotation is Path:
                parser.error(f"{name} needs the folder of real data, from --data or MONAI_SURG_DATA")
            options = {key: value for key, value in vars(arguments).items() if value and key in list(taken)[2:]}
            for figure in measure(data, Path(scratch), **options):
                print(f"{name}: {figure}", flush=True)


if __name__ == "__main__":
    main()
