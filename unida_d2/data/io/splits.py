"""Recognises the names of dataset splits in the names of files and folders."""

import re

_WORD = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])")


def split_words(name: str) -> set[str]:
    """Return which of "train", "val" and "test" a name holds, as in "Validation" or "train2017"."""
    return {"".join(groups) for groups in _WORD.findall(name.lower())}
