"""Pascal VOC: `JPEGImages/` and `SegmentationClass/`, with the splits in `ImageSets/Segmentation/`."""

from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Catalogue
from monai_surg.data.reading.class_lists import colour_value, value_table
from monai_surg.data.reading.documents import read_lines
from monai_surg.data.reading.layout import Layout, Reading, named, split_lists, with_listed_splits
from monai_surg.data.reading.mask_values import Table, held_values, listed_classes, name_values
from monai_surg.data.reading.pairing import by_name, pair
from monai_surg.media.images import COLOUR, IGNORE, IMAGE_SUFFIXES, list_files


def _colour(index: int) -> int:
    """VOC's colour map deals an index's bits to red, green and blue in turn, from their highest bits down."""
    return colour_value(*(sum((index >> 3 * bit + c & 1) << 7 - bit for bit in range(3)) for c in range(3)))


_INDEX_OF = {_colour(index): index for index in range(256)}


def _folders(root: Path) -> list[list[Path]]:
    return [named(root, "jpegimages", "images"), named(root, "segmentationclasspng", "segmentationclass")]


def read(root: Path, reading: Reading) -> Catalogue:
    images, masks = (by_name(list_files(found[0], IMAGE_SUFFIXES), found[0], reading) for found in _folders(root))
    records = with_listed_splits(pair(images, masks, reading), split_lists(root / "ImageSets/Segmentation", reading))
    table = listed_classes(root, reading) or _names(root, reading)
    held = set().union(*held_values([record.mask for record in records if record.mask]))
    colours = {value for value in held if value >= COLOUR}
    if colours and max(table or [0]) < COLOUR and colours <= _INDEX_OF.keys():  # RGB files, in the palette's colours
        if not table:
            table = {_INDEX_OF[colour]: f"class_{_INDEX_OF[colour]}" for colour in colours}
            table = dict(sorted((table | {0: BACKGROUND, IGNORE: None}).items()))
            reading.notes.append(f"{root} has no class_names.txt, so its classes go by number. List them there.")
        table = {_colour(index): name for index, name in ({IGNORE: None} | table).items()}
    records, classes = name_values(records, table, root, reading)
    return Catalogue(tuple(records), classes, "Pascal VOC")


def _names(root: Path, reading: Reading) -> Table | None:
    """Read a list with a name on each line. LabelMe's starts with `__ignore__`, which is no value."""
    for path in named(root, "class_names.txt", "classes.txt", "labels.txt"):
        reading.mark_read(path)
        names = [name for name in read_lines(path) if name != "__ignore__"]
        has_zero = value_table(path, list(enumerate(names, 1)))[1] in (BACKGROUND, None)
        return {IGNORE: None} | value_table(path, list(enumerate(names, 0 if has_zero else 1)))
    return None


LAYOUT = Layout(
    "voc",
    lambda root: all(_folders(root)),
    read,
    order=25,
    passes_over={
        r"^Segmentation(Object|Class\w+)": "other renderings of the masks",
        r"^Annotations/.*\.xml$": "boxes",
        "^ImageSets/": "lists for VOC's other tasks",
    },
)
