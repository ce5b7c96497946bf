from .predictor import Prediction as Prediction
from .predictor import Predictor as Predictor
from .run import Run as Run
from .run import load_predictor as load_predictor
from .run import open_run as open_run
from .spec import ModelSpec as ModelSpec
