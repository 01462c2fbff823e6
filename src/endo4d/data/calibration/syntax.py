"""Parse a calibration file (YAML, JSON, XML, INI or text, by its suffix) into nested values for `reading.py`."""

import configparser
import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import yaml

from endo4d.data.calibration import ros_text
from endo4d.data.calibration.rows import name_rows
from endo4d.data.calibration.siblings import Role
from endo4d.data.calibration.values import MAX_LIST_LENGTH, normalise_key
from endo4d.data.text import parse_numbers, read_number_rows, read_text, strip_comment
from endo4d.errors import Endo4dError

SYNTAX_ERRORS = ValueError, TypeError, RecursionError, configparser.Error, yaml.YAMLError, ElementTree.ParseError
_MAX_BYTES = 2_000_000
_OPENCV_HEADER = re.compile(r"^%YAML(?! 1\.\d\s+---)|^%YAML(?=.*!!opencv-)", re.MULTILINE | re.DOTALL)
"""OpenCV's dialect has a header that YAML does not allow, or tags of its own."""
_NAMED_LINE = re.compile(r"\s*([A-Za-z][\w. ]*?)\s*[=:]\s*(.+)|\s*([A-Za-z][\w.]*)[\s,;]+(.+)")


def parse_file(path: Path, role: Role) -> Any:
    """Return the file's values by name. `role` says what the unlabelled numbers of a text file are."""
    if (suffix := path.suffix.lower()) == ".mat":
        cause = "is a MATLAB workspace, whose objects only MATLAB can open"
        raise Endo4dError(
            path, cause, "save it there with writelines(jsonencode(toStruct(params)), 'calibration.json')"
        )
    text = read_text(path, _MAX_BYTES).strip()
    if suffix in (".txt", ".ini") and ros_text.matches(text):
        return ros_text.parse(text)
    if suffix == ".txt":
        rows = read_number_rows(path)
        return _collect_unique([*_parse_named_lines(text), *(name_rows(rows, role).items() if rows else ())])
    if suffix == ".ini":
        return _parse_ini(text)
    if suffix == ".xml":
        return _convert_xml_node(ElementTree.fromstring(text))
    if suffix == ".json":
        return json.loads(text, object_pairs_hook=_collect_unique)
    return parse_yaml(text)


def parse_yaml(text: str) -> Any:
    """Return the values of standard YAML, all as text, or those of OpenCV's dialect. No objects are built."""
    text = text.expandtabs(4)
    if header := _OPENCV_HEADER.search(text):
        return _parse_opencv_yaml(text[header.start() :])
    return yaml.load(re.sub(r"(?m)^---\s*\Z", "", text), _UniqueKeyLoader)  # `rostopic echo` ends each message with ---


def _parse_opencv_yaml(text: str) -> dict[str, Any]:
    storage = cv2.FileStorage()
    try:
        storage.open(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    except cv2.error as error:
        where = re.search(r"\((\d+)\): (.*)'", str(error))
        cause = f"OpenCV stops at line {where[1]}: {where[2]}" if where else "OpenCV cannot open it"
        raise ValueError(cause) from error
    documents = takewhile(cv2.FileNode.isMap, map(storage.root, count()))  # each append starts another
    return _collect_unique(pair for document in documents for pair in _convert_opencv_node(document).items())


def _convert_opencv_node(node: cv2.FileNode) -> Any:
    """Convert a FileStorage node to dictionaries, lists and text."""
    if node.isMap():
        keys = Counter(node.keys())
        if repeated := [key for key, times in keys.items() if times > 1]:
            raise ValueError(f"it gives {repeated[0]} twice")
        return {key: _convert_opencv_node(node.getNode(key)) for key in keys}
    if node.isSeq():  # access takes time linear in the index, and a stored image has very many items
        return [_convert_opencv_node(node.at(index)) for index in range(min(node.size(), MAX_LIST_LENGTH + 1))]
    if node.isString():
        return node.string().partition(" #")[0]  # OpenCV keeps a comment after a word as part of it
    return None if node.isNone() else f"{node.real():.17g}"


class _UniqueKeyLoader(yaml.BaseLoader):
    """A YAML loader that keeps scalars as text, and refuses a key that is repeated with another value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _collect_unique((key.value, value.value) for key, value in node.value if isinstance(value, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _collect_unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dictionary, refusing a key that is repeated with another value."""
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise ValueError(f"it gives {key} twice")
    return content


def _parse_named_lines(text: str) -> Iterable[tuple[str, str]]:
    """Yield the name and the value of each line such as `fx = 500`, skipping titles."""
    for line in text.splitlines():
        if len(line) < 1000 and (match := _NAMED_LINE.fullmatch(strip_comment(line).strip())):
            name, value = filter(None, match.groups())
            try:
                parse_numbers(value)
            except ValueError:
                if not (re.search("(model|type|fisheye|units?)$", normalise_key(name)) or re.match(r"[-+.]?\d", value)):
                    continue  # a title
            yield name, value


def _parse_ini(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string("\n".join(["[top]", *map(str.strip, text.splitlines())]))
    return {f"camera [{name}]": dict(parser[name]) for name in parser.sections()}


def _convert_xml_node(node: ElementTree.Element) -> Any:
    """Return a leaf's text, or the attributes and children. Repeated leaves are joined, and groups numbered from 2."""
    if not len(node):
        return node.text or ""
    leaves, groups, seen = dict(node.attrib), dict[str, Any](), Counter[str]()
    for child in node:
        if len(child):
            seen[child.tag] += 1
            groups[child.tag if seen[child.tag] == 1 else f"{child.tag} {seen[child.tag]}"] = _convert_xml_node(child)
        else:
            leaves[child.tag] = f"{leaves.get(child.tag, '')} {_convert_xml_node(child)}".strip()
    return leaves | groups
