import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import CLASSES, save_ids, street
from tests.limits import file_size_limit
from unida_d2.data.formats.coco.panoptic import read_label, writing
from unida_d2.utils.errors import UserError


@pytest.mark.parametrize("one_channel", [False, True])
def test_unlisted_ids_are_void_only_if_the_record_says_so(one_channel, tmp_path):
    ids, path = np.array([[0, 5, 9, 7]], np.uint8), tmp_path / "x.png"
    Image.fromarray(ids).save(path) if one_channel else save_ids(ids.astype(int), path)
    segments = [{"id": 7, "category_id": 0}, {"id": 5, "category_id": 1}]
    record = {"pan_seg_file_name": str(path), "segments_info": segments}
    with pytest.raises(UserError, match=r"only in the PNG: \[9\]"):
        read_label(record)
    record["unlisted_ids_are_void"] = True
    assert read_label(record).ids.tolist() == [[0, 2, 0, 1]]
    segments.append({"id": 8, "category_id": 1})
    with pytest.raises(UserError, match=r"only in the JSON: \[8\]"):
        read_label(record)


def test_a_failed_conversion_leaves_no_json(tmp_path):
    with pytest.raises(ZeroDivisionError), writing(tmp_path, CLASSES) as writer:
        writer.add("0", "0.jpg", street())
        raise ZeroDivisionError
    assert [path.name for path in tmp_path.iterdir()] == ["panoptic"]


@given(limit=st.integers(1000, 6000))
def test_the_json_can_be_completed_wherever_the_space_ends(limit, tmp_path_factory):
    folder, entered = tmp_path_factory.mktemp("set"), []
    with file_size_limit(limit), writing(folder, CLASSES) as writer:
        with pytest.raises(UserError, match=r"cannot write .*panoptic\.json"):
            for number in range(100):
                writer.enter(f"é{number}", "x.jpg", (1, 1), [{"id": 1}] * (number % 7))
                entered.append(f"é{number}")
        writer.partial_reason = "no space"
    content = json.loads((folder / "panoptic.json").read_text())
    assert entered == [image["id"] for image in content["images"]]
    assert entered == [annotation["image_id"] for annotation in content["annotations"]]
    assert content["info"] == {"partial": True, "reason": "no space"}
