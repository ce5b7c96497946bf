from .best import KeepLowestLoss as KeepLowestLoss
from .ema import EmaTeacher as EmaTeacher
from .ema import frozen_copy as frozen_copy
from .learning_rate import PolySchedule as PolySchedule
from .previews import Previews as Previews
from .pseudo_labeller import PseudoLabeller as PseudoLabeller
from .report import Reporter as Reporter
from .tracking import Tracker as Tracker
