"""Replay the labelling loop on CholecSeg8k, with its liver masks standing in for a person.

    python scripts/replay_labelling.py CHOLECSEG8K --out DIR

Each seed draws half of every training patient's frames as its pool. Every strategy then takes 12 of them, in rounds
with a training between them, and a model of those 12 is scored on all frames of the validation patients. Runs are
kept in DIR by their frames and seed, so strategies share what they have in common and the script can be resumed.
"""

import argparse
import json
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mean, stdev

from monai_surg.data import read_catalogue
from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.datalist import save_datalist
from monai_surg.data.hashing import digest
from monai_surg.data.patients.splits import take_fraction
from monai_surg.engines import train
from monai_surg.inference import Run, load_predictor, open_run
from monai_surg.label.frame_scores import FrameScores, Scored
from monai_surg.label.next_frame import FrameOrder
from monai_surg.label.strategy import Strategy

ROUNDS = (6, 6)
# The width is given, or it would follow the shapes of the chosen frames.
SETTINGS = {
    "encoder": "mobilenetv3_large_100.ra_in1k",
    "height": 96,
    "width": 160,
    "method": "supervised",
}


class Replay:
    """The strategies of one seed."""

    def __init__(self, catalogue: Catalogue, out: Path, seed: int, steps: int) -> None:
        self.catalogue, self.out, self.seed, self.steps = catalogue, out, seed, steps
        self.pool = take_fraction([record for record in catalogue.records if record.split == "train"], 0.5, seed)
        self.validation = [record for record in catalogue.records if record.split == "val"]
        self._scores: dict[Path | None, list[Scored]] = {}

    def dice(self, strategy: Strategy) -> float:
        chosen: list[Record] = []
        for count in ROUNDS:
            needs_model = chosen and strategy in (Strategy.MIXED, Strategy.UNCERTAINTY)
            model = self._train(chosen, self.validation[:1]).folder if needs_model else None
            ranking = FrameOrder(self._score(model), (record.name for record in chosen), self.seed + 1000 * len(chosen))
            chosen += [frame.record for frame in islice(ranking.take(strategy), count)]
        return self._train(chosen, self.validation).training["scores"]["liver/dice"]

    def _score(self, model: Path | None) -> list[Scored]:
        if model not in self._scores:
            predictor = load_predictor(model, runtime="torch") if model else None
            scores = FrameScores(self.out, predictor, str(model))
            list(scores.compute(scores.missing(self.pool)))
            self._scores[model] = scores.keep(self.pool)
        return self._scores[model]

    def _train(self, labelled: list[Record], validation: list[Record]) -> Run:
        records = (*sorted(labelled, key=lambda record: record.name), *validation)
        folder = self.out / digest([record.name for record in records], self.seed, self.steps, SETTINGS)
        if (folder / "configs" / "metadata.json").exists():
            return open_run(folder)
        shutil.rmtree(folder, ignore_errors=True)
        datalist = folder.with_suffix(".json")
        save_datalist(replace(self.catalogue, records=records), datalist)
        return train(
            dataset_dir=datalist,
            output_dir=folder,
            classes="liver",
            max_steps=self.steps,
            seed=self.seed,
            precision="float32",
            val_interval=1,
            tracking_uri=f"sqlite:///{self.out / 'mlflow.db'}",
            **SETTINGS,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="CholecSeg8k, with a split into training and validation patients")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()
    catalogue = read_catalogue(arguments.data)
    dice: dict[Strategy, list[float]] = {strategy: [] for strategy in Strategy}
    for seed in range(arguments.seeds):
        replay = Replay(catalogue, arguments.out.resolve(), seed, arguments.steps)
        for strategy, values in dice.items():
            values.append(replay.dice(strategy))
            print(json.dumps({"seed": seed, "strategy": strategy, "dice": values[-1]}), flush=True)
    for strategy, values in dice.items():
        gains = [value - other for value, other in zip(values, dice[Strategy.RANDOM], strict=True)]
        spread = f", standard deviation {stdev(gains):.3f}" if len(gains) > 1 else ""
        print(f"{strategy}: Dice {mean(values):.3f}; {mean(gains):+.3f} on random{spread}")


if __name__ == "__main__":
    main()
