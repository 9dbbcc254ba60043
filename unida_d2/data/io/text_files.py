"""Reads the small text and YAML files that labelling tools and their users write."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from ...utils.errors import UserError, as_user_error

MAX_TEXT_BYTES = 2**27  # a list of a million pictures fits
MAX_YAML_BYTES = 2**20


def _read_bytes(path: str | Path, limit: int) -> bytes:
    with as_user_error(path, OSError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise UserError(f"{path}: larger than the limit of {limit // 2**20} MiB")
        return file.read()


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """Return the lines of a UTF-8 file that are not blank, stripped, with their numbers."""
    with as_user_error(f"{path}: not UTF-8 text", UnicodeError):
        text = _read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    return [(n, line) for n, line in enumerate(map(str.strip, text.splitlines()), 1) if line]


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a class can be called "no" or "010"."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping, seen = super().construct_mapping(node, deep), dict[str, Any]()
        for key, value in node.value:
            given = self.construct_object(value)
            if seen.setdefault(key.value, given) != given:
                raise ValueError(f"line {key.start_mark.line + 1}: {key.value} is set twice")
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a YAML file's keys that have a value. Values are text, lists and mappings."""
    with as_user_error(path, yaml.YAMLError, ValueError, RecursionError):
        content = yaml.load(_read_bytes(path, MAX_YAML_BYTES), _TextLoader) or {}
        if not isinstance(content, dict):
            raise ValueError("expected KEY: VALUE lines")
    return {key: value for key, value in content.items() if value not in ("", "null", "~")}


def text_list(value: Any, key: str) -> list[str]:
    """Return a YAML value that is one text or a list of texts, as a list."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must be a list such as [a, b]")
    return [item.strip() for item in items]


def text_table(value: Any, key: str) -> dict[str, str]:
    """Return a YAML mapping of texts. A list is taken as a mapping from 0, 1 and so on."""
    if not isinstance(value, dict):
        return {str(number): text for number, text in enumerate(text_list(value, key))}
    if not all(isinstance(text, str) and text.strip() for text in value.values()):
        raise ValueError(f"each entry of {key} must be one name, as in 1: car")
    return {code: text.strip() for code, text in value.items()}
