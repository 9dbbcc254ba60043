"""An estimate of PQ, its margin of error, and comparisons of estimates. PQ runs from 0 to 100."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["better", "worse", "tie", "unknown"]

# Margins are multiples of sqrt(PQ * (100 - PQ)), since errors are smaller near 0 and 100.
_SHIFT, _SAMPLING = 0.12, 0.25
_CLASS_SHIFT, _CLASS_SAMPLING = 0.3, 0.7
_BORROWED = 1.5  # the factor for a calibration that was made for an earlier model
_TIE, _TIE_SHARE = 2.0, 1 / 3  # the least difference that counts, in PQ and in margins


@dataclass(frozen=True)
class Estimate:
    pq: float | None  # None if it cannot be told; `note` then says why
    margin: float = 100.0
    note: str = ""
    pictures: int = 0
    classes: Mapping[str, "Estimate"] = field(default_factory=dict)  # those that were found

    @property
    def low(self) -> float:
        return 0.0 if self.pq is None else max(0.0, self.pq - self.margin)

    @property
    def high(self) -> float:
        return 100.0 if self.pq is None else min(100.0, self.pq + self.margin)

    def to_dict(self) -> dict[str, Any]:
        def bounds(x: Estimate) -> dict[str, Any]:
            return {"PQ": x.pq, "low": x.low, "high": x.high}

        return {
            **bounds(self),
            "margin": self.margin,
            "note": self.note,
            "pictures": self.pictures,
            "classes": {name: bounds(x) for name, x in self.classes.items()},
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Estimate":
        if values["PQ"] is None:
            return cls(None, note=str(values["note"]), pictures=int(values["pictures"]))
        classes = {
            name: cls(float(x["PQ"]), max(x["high"] - x["PQ"], x["PQ"] - x["low"]))
            for name, x in values["classes"].items()
        }
        pq, margin = float(values["PQ"]), float(values["margin"])
        return cls(pq, margin, str(values["note"]), int(values["pictures"]), classes)

    def __str__(self) -> str:
        if self.pq is None:
            return "cannot tell"
        return f"{self.pq:.0f} ({self.low:.0f} to {self.high:.0f})"


def margin(pq: float, pictures: int, fit_error: float, borrowed: bool = False) -> float:
    """Combine the errors from the change of domain, from few pictures, and of the calibration."""
    share = math.hypot(_SHIFT, _SAMPLING / math.sqrt(pictures))
    return math.hypot(share * _spread(pq), fit_error) * (_BORROWED if borrowed else 1)


def class_margin(pq: float, segments: int, overall: float) -> float:
    """Return one class's margin, which is never below the `overall` one."""
    return max(overall, math.hypot(_CLASS_SHIFT, _CLASS_SAMPLING / segments**0.5) * _spread(pq))


def _spread(pq: float) -> float:
    pq = min(max(pq, 5), 95)
    return math.sqrt(pq * (100 - pq))


def compare(first: Estimate, second: Estimate) -> Verdict:
    """Say how `second` compares with `first`, which is on the same pictures.

    The two share much of their error, so a difference counts before their ranges part.
    """
    if first.pq is None or second.pq is None:
        return "unknown"
    if abs(second.pq - first.pq) < max(_TIE, _TIE_SHARE * max(first.margin, second.margin)):
        return "tie"
    return "better" if second.pq > first.pq else "worse"


def clearly_worse(before: Estimate, after: Estimate) -> bool:
    """Return whether the estimate fell by more than either margin."""
    if before.pq is None or after.pq is None:
        return False
    return before.pq - after.pq > max(before.margin, after.margin)


def ranks(estimates: Mapping[str, Estimate]) -> dict[str, int | None]:
    """Rank from the best down. Those that tie with the best of a group share its rank."""
    known = sorted((x for x in estimates.items() if x[1].pq is not None), key=_descending)
    found: dict[str, int | None] = {}
    leader, rank = None, 0
    for place, (name, estimate) in enumerate(known, 1):
        if leader is None or compare(leader, estimate) != "tie":
            leader, rank = estimate, place
        found[name] = rank
    return found | {name: None for name in estimates if name not in found}


def _descending(item: tuple[str, Estimate]) -> float:
    return -(item[1].pq or 0)
