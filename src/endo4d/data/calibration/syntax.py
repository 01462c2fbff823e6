"""From a calibration file's bytes to named values, by its suffix. Nothing here knows what they mean."""

import configparser
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from endo4d.data.calibration.values import plain
from endo4d.data.text import numbers_in, parse_json, read_text, without_comment
from endo4d.errors import Endo4dError

SYNTAX_ERRORS = ValueError, TypeError, RecursionError, configparser.Error, yaml.YAMLError, ElementTree.ParseError
_MAX_BYTES = 2_000_000
_NAMED_LINE = re.compile(r"\s*([A-Za-z][\w. ]*?)\s*[=:]\s*(.+)|\s*([A-Za-z][\w.]*)[\s,;]+(.+)")


def content_of(path: Path) -> Any:
    """Of a text file of rows, only the lines that give a name and its value."""
    if (suffix := path.suffix.lower()) == ".mat":
        cause = "is a MATLAB workspace, whose objects only MATLAB can open"
        raise Endo4dError(
            path, cause, "save it there with writelines(jsonencode(toStruct(params)), 'calibration.json')"
        )
    text = read_text(path, _MAX_BYTES).strip()
    if suffix == ".txt":
        return _once_each(_named_lines(text))
    if suffix == ".ini":
        return _ini(text)
    if suffix == ".xml":
        return _xml(ElementTree.fromstring(text))
    if suffix == ".json":
        parse_json(text, path)
        return json.loads(text, object_pairs_hook=_once_each)
    return parse_yaml(text)


def parse_yaml(text: str) -> Any:
    """All values as text. The base loader builds no objects, and passes over OpenCV's tags."""
    return yaml.load(re.sub(r"(?m)^%YAML.*$|^---\s*\Z", "", text).expandtabs(4), _Loader)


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
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"), strict=False)
    parser.read_string("\n".join(["[top]", *map(str.strip, text.splitlines())]))
    return {f"camera [{name}]": dict(parser[name]) for name in parser.sections()}


def _xml(node: ElementTree.Element) -> Any:
    return {child.tag: _xml(child) for child in node} if len(node) else node.text or ""
