"""Compares names of files and classes."""

import unicodedata


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS treats as equal."""
    return (
        unicodedata.normalize("NFC", name.replace("\\", "/").replace("\xa0", " "))
        .casefold()
        .strip()
    )
