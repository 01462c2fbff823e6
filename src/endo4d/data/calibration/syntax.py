"""From a calibration file's bytes to named values, by its suffix."""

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
from endo4d.data.calibration.values import LONGEST_LIST, plain
from endo4d.data.text import number_rows, numbers_in, parse_json, read_text, without_comment
from endo4d.errors import Endo4dError

SYNTAX_ERRORS = ValueError, TypeError, RecursionError, configparser.Error, yaml.YAMLError, ElementTree.ParseError
_MAX_BYTES = 2_000_000
_OPENCV_HEADER = re.compile(r"^%YAML(?! 1\.\d\s+---)|^%YAML(?=.*!!opencv-)", re.MULTILINE | re.DOTALL)
"""OpenCV's dialect has a header that YAML does not allow, or tags of its own."""
_NAMED_LINE = re.compile(r"\s*([A-Za-z][\w. ]*?)\s*[=:]\s*(.+)|\s*([A-Za-z][\w.]*)[\s,;]+(.+)")


def content_of(path: Path, role: Role) -> Any:
    """Return the file's values by name. `role` says what a text file's bare numbers are."""
    if (suffix := path.suffix.lower()) == ".mat":
        cause = "is a MATLAB workspace, whose objects only MATLAB can open"
        raise Endo4dError(
            path, cause, "save it there with writelines(jsonencode(toStruct(params)), 'calibration.json')"
        )
    text = read_text(path, _MAX_BYTES).strip()
    if suffix in (".txt", ".ini") and ros_text.matches(text):
        return ros_text.parse(text)
    if suffix == ".txt":
        rows = number_rows(path)
        return _once_each([*_named_lines(text), *(name_rows(rows, role).items() if rows else ())])
    if suffix == ".ini":
        return _ini(text)
    if suffix == ".xml":
        return _xml(ElementTree.fromstring(text))
    if suffix == ".json":
        parse_json(text, path)
        return json.loads(text, object_pairs_hook=_once_each)
    return parse_yaml(text)


def parse_yaml(text: str) -> Any:
    """Return the values of standard YAML, all as text, or those of OpenCV's dialect. No objects are built."""
    text = text.expandtabs(4)
    if header := _OPENCV_HEADER.search(text):
        return _opencv_yaml(text[header.start() :])
    return yaml.load(re.sub(r"(?m)^---\s*\Z", "", text), _Loader)  # `rostopic echo` ends each message so


def _opencv_yaml(text: str) -> dict[str, Any]:
    storage = cv2.FileStorage()
    try:
        storage.open(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    except cv2.error as error:
        where = re.search(r"\((\d+)\): (.*)'", str(error))
        cause = f"OpenCV stops at line {where[1]}: {where[2]}" if where else "OpenCV cannot open it"
        raise ValueError(cause) from error
    documents = takewhile(cv2.FileNode.isMap, map(storage.root, count()))  # each append starts another
    return _once_each(pair for document in documents for pair in _opencv_value(document).items())


def _opencv_value(node: cv2.FileNode) -> Any:
    if node.isMap():
        keys = Counter(node.keys())
        if twice := [key for key, times in keys.items() if times > 1]:
            raise ValueError(f"it gives {twice[0]} twice")
        return {key: _opencv_value(node.getNode(key)) for key in keys}
    if node.isSeq():  # reaching an item takes as long as all before it, and a stored image has very many
        return [_opencv_value(node.at(index)) for index in range(min(node.size(), LONGEST_LIST + 1))]
    if node.isString():
        return node.string().partition(" #")[0]  # OpenCV keeps a comment after a word as part of it
    return None if node.isNone() else f"{node.real():.17g}"


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _once_each((key.value, value.value) for key, value in node.value if isinstance(value, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise ValueError(f"it gives {key} twice")
    return content


def _named_lines(text: str) -> Iterable[tuple[str, str]]:
    for line in text.splitlines():
        if len(line) < 1000 and (found := _NAMED_LINE.fullmatch(without_comment(line).strip())):
            name, value = filter(None, found.groups())
            try:
                numbers_in(value)
            except ValueError:
                if not (re.search("(model|type|fisheye|units?)$", plain(name)) or re.match(r"[-+.]?\d", value)):
                    continue  # a title
            yield name, value


def _ini(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string("\n".join(["[top]", *map(str.strip, text.splitlines())]))
    return {f"camera [{name}]": dict(parser[name]) for name in parser.sections()}


def _xml(node: ElementTree.Element) -> Any:
    """Return a leaf's text, or the attributes and children. Repeated leaves are joined, and groups numbered from 2."""
    if not len(node):
        return node.text or ""
    leaves, groups, seen = dict(node.attrib), dict[str, Any](), Counter[str]()
    for child in node:
        if len(child):
            seen[child.tag] += 1
            groups[child.tag if seen[child.tag] == 1 else f"{child.tag} {seen[child.tag]}"] = _xml(child)
        else:
            leaves[child.tag] = f"{leaves.get(child.tag, '')} {_xml(child)}".strip()
    return leaves | groups
