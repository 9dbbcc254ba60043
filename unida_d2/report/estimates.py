"""A run's estimates of its PQ on each target, as they are stored and put into words."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..evaluation.estimate import Estimate, Verdict, clearly_worse, compare
from ..utils.errors import as_user_error
from ..utils.files import write_text

FILE = "estimates.json"
_VERDICTS = {
    "better": "Adaptation probably helped.",
    "worse": "Adaptation may have done harm.",
    "tie": "The difference is too small to tell.",
}


@dataclass(frozen=True)
class StageEstimate:
    target: str
    before: Estimate
    after: Estimate
    adapted_file: str | None = None  # where the adapted model is, if the run went back

    @property
    def verdict(self) -> Verdict:
        return compare(self.before, self.after)

    @property
    def harmed(self) -> bool:
        return clearly_worse(self.before, self.after)

    @property
    def headline(self) -> str:
        start = f"estimated PQ on {Path(self.target).name or self.target}: "
        if self.before.pq is None and self.after.pq is None:
            return start + "cannot tell"
        old, new = ("unknown" if x.pq is None else f"{x.pq:.0f}" for x in (self.before, self.after))
        return f"{start}{old} before, {new} after"

    @property
    def explanation(self) -> str:
        sides = {"before": self.before, "after": self.after}
        said = ["Adaptation did harm." if self.harmed else _VERDICTS.get(self.verdict, "")]
        if self.adapted_file:
            said.append(
                "The run went back to the model from before this target, and the adapted one is "
                f"in {self.adapted_file}."
            )
        ranges = [f"{x.low:.0f} to {x.high:.0f} {k}" for k, x in sides.items() if x.pq is not None]
        if ranges:
            said.append(f"The range is {' and '.join(ranges)}.")
        if self.before.note == self.after.note:
            sides = {"before and after": self.after}
        said += [f"{side.capitalize()}: {x.note}." for side, x in sides.items() if x.note]
        return " ".join(filter(None, said))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"before": self.before.to_dict(), "after": self.after.to_dict()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "StageEstimate":
        before, after = (Estimate.from_dict(values[side]) for side in ("before", "after"))
        return cls(str(values["target"]), before, after, values["adapted_file"])


def write(run: Path, stages: Sequence[StageEstimate]) -> None:
    write_text(run / FILE, json.dumps({"stages": [x.to_dict() for x in stages]}, indent=1))


def read(run: Path) -> list[StageEstimate]:
    path = run / FILE
    with as_user_error(path, OSError, ValueError, KeyError, TypeError, AttributeError):
        rows = json.loads(path.read_bytes())["stages"] if path.is_file() else []
        return list(map(StageEstimate.from_dict, rows))
