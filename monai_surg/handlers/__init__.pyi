from .best import KeepLowestLoss as KeepLowestLoss
from .ema import EmaTeacher as EmaTeacher
from .ema import frozen_copy as frozen_copy
from .previews import Previews as Previews
from .pseudo_labeller import PseudoLabeller as PseudoLabeller
from .report import Reporter as Reporter
from .schedule import PolySchedule as PolySchedule
from .tracking import Tracker as Tracker
