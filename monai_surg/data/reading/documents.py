"""Reading XML, YAML and lists of lines, within limits of size and nesting."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from monai_surg.data.tables import read_text
from monai_surg.errors import UserError
from monai_surg.media.limits import MAX_NESTING, MAX_XML_ELEMENTS, MAX_YAML_BYTES, require_small

_CHUNK = 16 << 20


class _LimitedTree(TreeBuilder):
    """Refuses too many or too deeply nested elements, and a DOCTYPE, whose entities could expand without bound."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._depth, self._count = path, 0, 0

    def start(self, tag: Any, attributes: Any) -> Element:
        self._depth += 1
        self._count += 1
        if self._depth > MAX_NESTING:
            raise UserError(f"{self._path} nests its elements over {MAX_NESTING} deep. Export it again.")
        if self._count > MAX_XML_ELEMENTS:
            raise UserError(f"{self._path} has over {MAX_XML_ELEMENTS:,} elements. Export it in parts.")
        return super().start(tag, attributes)

    def end(self, tag: Any) -> Element:
        self._depth -= 1
        return super().end(tag)

    def doctype(self, *_: Any) -> None:
        raise UserError(f"{self._path} has a DOCTYPE, which no annotation tool writes. Remove it, or export again.")


def read_xml(path: Path) -> Element:
    """Return the root element of an XML file."""
    require_small(path)
    parser = XMLParser(target=_LimitedTree(path))
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                parser.feed(chunk)
        return parser.close()
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML ({error}). Export it again.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a YAML file's settings, with keys in lower case and every value as text, so that `no` stays a name."""
    import yaml

    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_YAML_BYTES >> 10} KiB for a YAML file. Shorten it.")
    try:
        text, depth, aliases = read_text(path), 0, 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)  # aliases of aliases nest too
            if depth + aliases > MAX_NESTING:
                raise UserError(f"{path} nests its settings over {MAX_NESTING} deep. Export it again.")
        settings = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from error
    return {key.strip().lower(): value for key, value in settings.items()} if isinstance(settings, dict) else {}


def read_lines(path: Path) -> list[str]:
    """Return a text file's lines, stripped, without empty ones and `#` comments."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line and not line.startswith("#")]
