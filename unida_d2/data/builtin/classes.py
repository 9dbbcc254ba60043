"""The Cityscapes classes, and the ids that other street datasets give them."""

from dataclasses import dataclass, field, replace

from ...structures import Category, Classes

# name, is a thing, colour, and its ids in: Cityscapes, SYNTHIA, VIPER. Neither game has
# a usable train, and SYNTHIA's terrain and truck have no pixels.
_TABLE = (
    ("road", False, (128, 64, 128), 7, (3,), (3,)),
    ("sidewalk", False, (244, 35, 232), 8, (4,), (4,)),
    ("building", False, (70, 70, 70), 11, (2,), (9,)),
    ("wall", False, (102, 102, 156), 12, (21,), ()),
    ("fence", False, (190, 153, 153), 13, (5,), (11,)),
    ("pole", False, (153, 153, 153), 17, (7,), ()),
    ("traffic light", False, (250, 170, 30), 19, (15,), (13,)),
    ("traffic sign", False, (220, 220, 0), 20, (9,), (14,)),
    ("vegetation", False, (107, 142, 35), 21, (6,), (7, 8)),
    ("terrain", False, (152, 251, 152), 22, (), (6,)),
    ("sky", False, (70, 130, 180), 23, (1,), (2,)),
    ("person", True, (220, 20, 60), 24, (10,), (20,)),
    ("rider", True, (255, 0, 0), 25, (17,), ()),
    ("car", True, (0, 0, 142), 26, (8,), (24,)),
    ("truck", True, (0, 0, 70), 27, (), (27,)),
    ("bus", True, (0, 60, 100), 28, (19,), (26,)),
    ("train", True, (0, 80, 100), 31, (), ()),
    ("motorcycle", True, (0, 0, 230), 32, (12,), (23,)),
    ("bicycle", True, (119, 11, 32), 33, (11,), (22,)),
)
CITYSCAPES = Classes(Category(row[3], *row[:3]) for row in _TABLE)


def streets_without(*names: str) -> Classes:
    return Classes(c for c in CITYSCAPES if c.name not in names)


CROSS_CITY = streets_without("wall", "fence", "pole", "terrain", "truck", "train")


@dataclass(frozen=True)
class Coding:
    """A dataset's classes, and the class of each code in its label files. Others are void."""

    classes: Classes
    by_code: dict[int, Category]
    # For a class that groups several Cityscapes classes: their names.
    members: dict[str, tuple[str, ...]] = field(default_factory=dict)


def by_id(classes: Classes) -> Coding:
    return Coding(classes, {c.id: c for c in classes})


def without_instances(classes: Classes) -> Classes:
    """Mark every class as stuff, for a dataset that has only semantic labels."""
    return Classes(replace(c, isthing=False) for c in classes)


def _own_codes(codes: list[tuple[int, ...]]) -> Coding:
    by_code = {code: c for c, own in zip(CITYSCAPES, codes, strict=True) for code in own}
    return Coding(Classes(c for c in CITYSCAPES if c in by_code.values()), by_code)


SYNTHIA = _own_codes([row[4] for row in _TABLE])
VIPER = _own_codes([row[5] for row in _TABLE])
IDD = by_id(streets_without("terrain"))

_LITE = {
    "drivable": ("road",),
    "non-drivable": ("sidewalk", "terrain"),
    "living things": ("person", "rider"),
    "vehicles": ("car", "truck", "bus", "train", "motorcycle", "bicycle"),
    "roadside objects": ("wall", "fence", "pole", "traffic light", "traffic sign"),
    "far objects": ("building", "vegetation"),
    "sky": ("sky",),
}
_COLORS = {c.name: c.color for c in CITYSCAPES}
_LITE_CLASSES = Classes(
    Category(id_, name, False, _COLORS[members[0]])
    for id_, (name, members) in enumerate(_LITE.items())
)
IDD_LITE = replace(by_id(_LITE_CLASSES), members=_LITE)
