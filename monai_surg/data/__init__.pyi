from .catalogue import Annotation as Annotation
from .catalogue import Catalogue as Catalogue
from .catalogue import Record as Record
from .layouts import read_catalogue as read_catalogue
from .selection import Selection as Selection
from .selection import select_data as select_data
from .splits import assign_splits as assign_splits
