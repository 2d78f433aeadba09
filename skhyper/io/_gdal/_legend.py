"""The names and colors of a class map, where GDAL and QGIS keep them."""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from .._envi._header import Fields
from .._envi._metadata import described

if TYPE_CHECKING:
    from .._class_map import ClassMap

# A TIFF has no place for the names, the fill or the unknown, and its .aux.xml may be left behind.
_DOMAIN = "SKHYPER"
_MAX_XML_BYTES = 2**25


def sidecar(path: Path) -> Path:
    """Return the file in which GDAL keeps what a format cannot hold."""
    return path.with_name(path.name + ".aux.xml")


def _category_names(path: Path) -> list[str]:
    xml = path if path.suffix.lower() == ".vrt" else sidecar(path)
    if not xml.is_file():
        return []
    if xml.stat().st_size > _MAX_XML_BYTES:
        raise ValueError(f"{xml.name} has over {_MAX_XML_BYTES} bytes; delete or shorten it.")
    try:
        return [one.text or "" for one in ElementTree.parse(xml).iterfind("*/CategoryNames/*")]
    except ElementTree.ParseError as error:
        raise ValueError(f"{xml.name} is damaged ({error}); mend or delete it.") from None


def read_legend(path: Path, file: Any, header: Fields) -> dict[str, Any] | None:
    """Return the legend of a dataset as attributes; None if it declares no classes."""
    own = file.tags(ns=_DOMAIN).get("legend")
    listed: Fields = {key: header[key] for key in ("class names", "class lookup") if key in header}
    attrs: dict[str, Any] = described(listed, {}, None)[1] | json.loads(own or "{}")
    if names := _category_names(path):
        attrs["class_names"] = names
    with contextlib.suppress(ValueError):  # it has no color table
        colors = ["#" + bytes(rgba[:3]).hex() for rgba in file.colormap(1).values()]
        used = max((k + 1 for k, color in enumerate(colors) if color != "#000000"), default=0)
        attrs["class_colors"] = colors[: len(attrs.get("class_names", ())) or used]
    return attrs if attrs or own else None


def write_legend(file: Any, classes: "ClassMap") -> None:
    """Put a legend into a dataset that is being written."""
    names = {"class_names": classes.names} if classes.names else {}
    file.update_tags(ns=_DOMAIN, legend=json.dumps(classes.attrs | names))
    if classes.names:
        file.write_colormap(1, dict(enumerate(classes.colors)))


def write_category_names(xml: Path, names: list[str]) -> None:
    """Add the names to a sidecar, since rasterio has no call for them."""
    root = ElementTree.parse(xml).getroot() if xml.exists() else ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    listed = ElementTree.SubElement(band, "CategoryNames")
    for name in names:
        text = "".join(letter if letter.isprintable() else " " for letter in name)
        ElementTree.SubElement(listed, "Category").text = text
    ElementTree.ElementTree(root).write(xml, "utf-8", xml_declaration=False)
