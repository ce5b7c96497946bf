"""The ways to choose the next frame."""

from enum import StrEnum


class Strategy(StrEnum):
    """The first is the default, and clients offer them in this order."""

    MIXED = "mixed"
    DIVERSITY = "diversity"
    UNCERTAINTY = "uncertainty"
    RANDOM = "random"


DEFAULT_STRATEGY = next(iter(Strategy))
DESCRIPTIONS = {
    Strategy.MIXED: "Patients in turn; the frame that best stands for unlabelled scenes that the model is unsure of",
    Strategy.DIVERSITY: "Patients in turn; the frame that best stands for scenes that have no label yet",
    Strategy.UNCERTAINTY: "Patients in turn; the frame that the model is least sure of",
    Strategy.RANDOM: "Any unlabelled frame, each as likely as the others",
}
