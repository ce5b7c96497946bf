"""A paper's methods paragraph, written from what a run recorded of itself."""

from collections.abc import Mapping
from typing import Any

from monai_surg import __version__
from monai_surg.inference.runs.run import Run
from monai_surg.metrics.overlap import MARGIN
from monai_surg.reports.glossary import counted
from monai_surg.reports.report import Report

_REFERENCES = {
    "monai": "Cardoso MJ et al. MONAI: An open-source framework for deep learning in healthcare. arXiv:2211.02701.",
    "dinov2": "Oquab M et al. DINOv2: Learning robust visual features without supervision. arXiv:2304.07193.",
    "mobilenetv3": "Howard A et al. Searching for MobileNetV3. arXiv:1905.02244.",
    "convnext": "Liu Z et al. A ConvNet for the 2020s. arXiv:2201.03545.",
    "resnet": "He K et al. Deep residual learning for image recognition. arXiv:1512.03385.",
    "fcn": "Long J et al. Fully convolutional networks for semantic segmentation. arXiv:1411.4038.",
    "unet": "Ronneberger O et al. U-Net: Convolutional networks for biomedical image segmentation. arXiv:1505.04597.",
    "mean teacher": "Tarvainen A, Valpola H. Mean teachers are better role models. arXiv:1703.01780.",
    "fixmatch": "Sohn K et al. FixMatch: Simplifying semi-supervised learning with consistency and confidence. "
    "arXiv:2001.07685.",
    "distillation": "Hinton G et al. Distilling the knowledge in a neural network. arXiv:1503.02531.",
    "logit adjustment": "Menon AK et al. Long-tail learning via logit adjustment. arXiv:2007.07314.",
    "fu": "Fu Y et al. More unlabelled data or label more data? A study on semi-supervised laparoscopic image "
    "segmentation. 2019.",
    "owen": "Owen D et al. Detection of critical structures in laparoscopic cholecystectomy using label relaxation "
    "and self-supervision. 2021.",
    "nsd": "Nikolov S et al. Deep learning to achieve clinically applicable segmentation of head and neck anatomy for "
    "radiotherapy. arXiv:1809.04430.",
    "metrics": "Maier-Hein L et al. Metrics reloaded: Recommendations for image analysis validation. arXiv:2206.01653.",
}
_ENCODERS = ("dinov2", "mobilenetv3", "convnext", "resnet")


def values_used(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's top-level settings, with the recipe's choice in place of each one that was left to it."""
    used = {key: value for key, value in settings.items() if "." not in key}
    used |= {key: settings[f"recipe.{key}"] for key in used if f"recipe.{key}" in settings}
    used |= {key: used.pop(f"{key}_used") for key in ("precision", "device") if f"{key}_used" in used}
    if "size" in used:
        used["height"], used["width"] = used.pop("size")
    return used


class Methods:
    """Sentences, and the works that they cite in the order of their first mention."""

    def __init__(self) -> None:
        self._sentences: list[str] = []
        self._cited: list[str] = []

    def say(self, *sentences: str) -> None:
        self._sentences += sentences

    def model(self, run: Run) -> None:
        """Describe a run's network and training, or those of an ensemble's members."""
        runs = run.members or (run,)
        first, settings = runs[0], runs[0].training.get("settings")
        if not settings:
            self.say("The model holds no record of its training.")
            return
        used, (height, width) = values_used(settings), first.spec.size
        self.say(
            f"We segmented {_listed([name.replace('_', ' ') for name in first.spec.data_classes])} with monai-surg "
            f"{first.version}, which builds on MONAI {self._cite('monai')}.",
            f"The network was {self._network(first.network_config, used)}.",
            f"Frames were cropped to the scope's picture and resized to {width}x{height} pixels.",
        )
        steps = _span([each.training["steps"] for each in runs])
        frames = _span([each.training["settings"]["data.labelled_frames"] for each in runs])
        patients = _span([len(each.training["patients"]["train"]) for each in runs])
        optimiser = settings.get("optimizer._target_", "").rpartition(".")[2]
        details = {"optimiser": optimiser, "learning rate": used.get("learning_rate")}
        details |= {"encoder's learning rate": used.get("encoder_rate"), "batch size": used.get("batch_size")}
        listed = ", ".join(f"{name} {value}" for name, value in details.items() if value)
        self.say(
            f"{'Each model' if run.members else 'It'} was trained for {steps} steps on {frames} labelled frames "
            f"({listed}). Its training data came from {patients} patient{'s' * (patients != '1')}.",
            *self._learning(first, used),
            "The checkpoint with the lowest loss on the validation patients was kept."
            if first.training.get("selected_on_validation")
            else "No checkpoint was chosen on validation patients.",
        )

    def scores(self, tolerance: float | None) -> None:
        """Describe the scores and their intervals. `tolerance` is that of NSD."""
        advice = self._cite("metrics")
        nsd = tolerance is not None and f", normalised surface Dice {self._cite('nsd')} at a tolerance of {tolerance:g}"
        self.say(
            f"Overlap and boundary were scored side by side, as Metrics Reloaded advises {advice}: "
            f"Dice{nsd + ' pixels' if nsd else ''} and the 95th-percentile Hausdorff distance (HD95) were taken for "
            "each frame at its own size, and averaged within each patient and then over patients.",
            "A frame with neither outline was left out, and one with a single outline scored a Dice of 0 and an HD95 "
            "of its diagonal.",
            "IoU, precision, recall and presence were pooled over frames, with and without ignoring a band of "
            f"{MARGIN:g} pixels outside each structure {self._cite('owen')}.",
            "Tolerance and band are given at a frame height of 480, and were scaled with it.",
            "The 95% confidence intervals are Student's over patients, with a jackknife standard error and Kish's "
            "effective sample size for pooled scores. They were widened for skew: to cover the same interval on the "
            "logit scale or, for HD95, on the log scale with Johnson's correction.",
        )

    def tests(self) -> None:
        """Describe the paired tests."""
        self.say(
            "Models were compared patient by patient with Wilcoxon's two-sided signed-rank test, adjusted by Holm's "
            "method within each table, and each mean difference is given with Student's 95% confidence interval."
        )

    def add_to(self, report: Report) -> None:
        """End a report's page with the paragraph and its references."""
        report.page_only = True
        report.heading("Methods")
        report.text(*self._sentences)
        report.heading("What to cite")
        report.text(
            f"Cite monai-surg {__version__} and the source of your data{', and these works:' if self._cited else '.'}"
        )
        report.references([_REFERENCES[key] for key in self._cited])

    def _cite(self, *keys: str) -> str:
        self._cited += [key for key in keys if key not in self._cited]
        return f"[{', '.join(str(self._cited.index(key) + 1) for key in keys)}]"

    def _network(self, config: Mapping[str, Any], used: Mapping[str, Any]) -> str:
        kind, encoder = config["_target_"].rpartition(".")[2], str(config.get("encoder") or config.get("backbone"))
        if kind == "PyramidUNet":
            text = f"a U-Net {self._cite('unet')} with an input pyramid {self._cite('fu')}"
        elif kind in ("ResNetFCN", "EncoderDecoder"):
            text = "a light decoder" if kind == "EncoderDecoder" else f"a fully convolutional head {self._cite('fcn')}"
            text += f" on {'the first ' + counted(config['depth'], 'block') + ' of ' if config.get('depth') else ''}"
            text += " ".join([f"the encoder {encoder}", *(self._cite(key) for key in _ENCODERS if key in encoder)])
        else:
            text = f"a {kind}"
        if used.get("fine_tuned"):
            text += ", fine-tuned from an earlier model"
        elif str(weights := used.get("weights")).lower() == "none":
            text += ", from random weights"
        else:
            text += f", from pretrained weights ({weights.strip('()') if isinstance(weights, str) else weights})"
        return text + ". It predicts the mean of a frame and its mirrored view" * bool(config.get("second_view"))

    def _learning(self, run: Run, used: Mapping[str, Any]) -> list[str]:
        settings, method = run.training["settings"], used.get("method")
        pool = counted(learnt := _unlabelled_frames(run), "unlabelled frame")
        sentences = []
        if used.get("labels") in ("relaxed", "dilated"):
            how = f"relaxed into heatmaps {self._cite('owen')}" if used["labels"] == "relaxed" else "dilated"
            sentences.append(f"Labels were {how}.")
        if method == "consistency" and learnt:
            cited = self._cite("mean teacher", "fixmatch")
            sentences.append(f"It also learnt from {pool}, by weak-to-strong consistency with a mean teacher {cited}.")
            if "teacher_frames" in used:
                sentences.append("The teacher labelled whole frames, and those made up half of each batch.")
        elif method == "mean_teacher":
            cited = self._cite("mean teacher", "fu")
            sentences.append(f"A mean teacher enforced consistency under affine noise {cited}, with {pool} besides.")
        elif method == "self_training":
            cited = self._cite("owen")
            sentences.append(f"Those steps cover self-training {cited}, in which a first model labelled {pool}.")
        elif method == "distillation":
            sentences.append(f"It was distilled {self._cite('distillation')} from another model's soft labels.")
        elif method not in ("consistency", "supervised", "supervised_affine"):
            sentences.append(f"The training method was {method}, with a pool of {pool}.")
        if "teacher" in (settings.get("run.0.ship"), settings.get(f"methods.{method}.ship")):
            sentences.append("The final weights are an exponential moving average of those in training.")
        if any(run.training.get("logit_offsets", ())):
            cited = self._cite("logit adjustment")
            sentences.append(f"The logits of rare classes were then raised, by their share of the masks {cited}.")
        if run.spec.fill_holes:
            sentences.append("Holes in each predicted mask were filled.")
        return sentences


def _unlabelled_frames(run: Run) -> int:
    """How many a run learnt from. A run that did not record it used its pool, unless it ended before that was due."""
    settings = run.training["settings"]
    due = settings.get("recipe.first_unlabelled_step", 0) if settings.get("method") == "consistency" else 0
    return run.training.get(
        "unlabelled_frames_used", settings["data.unlabelled_frames"] * (run.training["steps"] > due)
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _span(values: list[int]) -> str:
    return f"{min(values):,}" + f" to {max(values):,}" * (max(values) > min(values))
