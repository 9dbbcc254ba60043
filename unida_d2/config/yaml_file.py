"""Reads a YAML file as flat settings.

PyYAML parses it, but values stay text until their key's type is known. A plain load would turn a
folder called 010 into the number 8, and silently keep the last of two values for one key.
"""

from pathlib import Path
from typing import Any

import yaml

from ..utils.errors import UserError

MAX_BYTES = 2**20
MAX_VALUES = 100_000  # aliases can make a small file stand for any number


def read_settings(path: Path) -> dict[str, Any]:
    """Return the values by their dotted keys, as text, None or lists.

    A heading may come twice, as when two snippets are pasted together. A key may not.
    """
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"larger than the limit of {MAX_BYTES // 2**20} MiB for a config")
    try:
        documents = list(yaml.compose_all(path.read_bytes(), yaml.SafeLoader))
        reader = _Reader()
        sections = [node for node in documents if not node.tag.endswith(":null")]
        if not sections or not all(isinstance(node, yaml.MappingNode) for node in sections):
            raise UserError("expected KEY: VALUE lines")
        return reader.joined([reader.mapping(node, "") for node in sections])
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(" ".join(str(error).replace('in "<byte string>", ', "").split())) from error


class _Reader:
    def __init__(self) -> None:
        self.count = 0

    def mapping(self, node: yaml.Node, prefix: str) -> dict[str, Any]:
        own = []
        inherited: dict[str, Any] = {}
        for name, value in node.value:
            self._visit(value)
            if name.tag.endswith(":merge"):
                bases = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for base in reversed(bases):
                    if not isinstance(base, yaml.MappingNode):
                        raise UserError(f"line {name.start_mark.line + 1}: << takes keys")
                    inherited |= self.mapping(base, prefix)
            elif isinstance(value, yaml.MappingNode):
                own.append(self.mapping(value, f"{prefix}{name.value}."))
            else:
                own.append({f"{prefix}{name.value}": self.value(value)})
        return inherited | self.joined(own)

    def value(self, node: yaml.Node) -> Any:
        self._visit(node)
        if isinstance(node, yaml.MappingNode):  # a row of a table, such as UDA.CLASSES
            self.mapping(node, "")  # applies the limits
            return yaml.SafeLoader("").construct_document(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item) for item in node.value]
        return None if node.tag.endswith(":null") else node.value

    def _visit(self, node: yaml.Node) -> None:
        self.count += 1
        if self.count > MAX_VALUES:
            raise UserError(f"more than {MAX_VALUES} values")
        if node.tag not in yaml.SafeLoader.yaml_constructors and not node.tag.endswith("/tuple"):
            raise UserError(f"line {node.start_mark.line + 1}: {node.tag} is not plain data")

    @staticmethod
    def joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for key, value in (item for part in parts for item in part.items()):
            if settings.setdefault(key, value) != value:
                raise UserError(f"{key} is set twice, to {settings[key]} and to {value}")
        return settings
