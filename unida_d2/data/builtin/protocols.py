"""The scoring rules of published benchmarks, by their names in `UDA.PROTOCOL`."""

from dataclasses import dataclass, replace

from ...structures import Classes, Size
from ...utils.errors import UserError, check_choice
from .classes import CITYSCAPES, CROSS_CITY, streets_without


@dataclass(frozen=True)
class Protocol:
    name: str = ""
    classes: Classes | None = None  # None for all classes
    # Whether truth in the other classes is void. If not, a segment that spills onto it loses IoU,
    # and one that lies on it is a false positive.
    void_others: bool = False
    size: Size | None = None  # that labels are resized to before scoring

    def keep(self, classes: Classes, owner: str) -> Classes:
        """Return the protocol's classes among `classes`. It is an error if `owner` lacks one."""
        if self.classes is None:
            return classes
        wanted, present = ({c.key for c in table} for table in (self.classes, classes))
        if lacking := [c.name for c in self.classes if c.key not in present]:
            raise UserError(f"UDA.PROTOCOL {self.name}: {owner} lacks {', '.join(lacking)}")
        return Classes(c for c in classes if c.key in wanted)

    def things_only(self) -> "Protocol":
        """Return this protocol without its stuff classes, for data that annotates none."""
        return replace(self, classes=self.classes and self.classes.things)


_ETM_SIZE = 512, 1024
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("pq16", streets_without("terrain", "truck", "train")),
        Protocol("pq13", streets_without("wall", "pole", "terrain", "rider", "truck", "train")),
        Protocol("cityscapes19", CITYSCAPES),
        Protocol("etm18", streets_without("terrain"), True, _ETM_SIZE),
        Protocol("etm13", CROSS_CITY, True, _ETM_SIZE),
    )
}


def find_protocol(name: str) -> Protocol:
    if not name:
        return Protocol()
    check_choice("UDA.PROTOCOL", name, PROTOCOLS)
    return PROTOCOLS[name]
