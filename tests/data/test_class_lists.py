"""classes.json beside class folders: exact names, and a split that keeps the frames of a burst together."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu.data import Upload


def png(seed):
    pixels = np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def uploads(paths, **stated):
    listed = json.dumps({"format": "pytensor-wgpu classes", "classes": []} | stated).encode()
    return [
        *(Upload(f"set/{path}", png(n)) for n, path in enumerate(paths)),
        Upload("set/classes.json", listed),
    ]


def with_bursts(*lengths):
    bursts = [
        [f"{name}/{n}-{at}.png" for at in range(size)] for name in "ab" for n, size in enumerate(lengths)
    ]
    return uploads([path for each in bursts for path in each], bursts=bursts)


def held(data):
    return sorted(name[6:-4] for name in data.validation.names if name.startswith("set/a/"))


@pytest.mark.parametrize("folders", [("train", "test"), ("images", "masks"), ("train", "val", "unlabelled")])
def test_every_folder_is_a_class(folders):
    data = pw.data.load(uploads([f"{folder}/{n}.png" for folder in folders for n in range(5)]))
    assert data.details["class_counts"] == dict.fromkeys(folders, 5)
    assert data.details["split"].startswith("at random") and not data.warnings


def test_names_come_from_the_list_and_a_new_folder_has_its_own():
    classes = [{"folder": "a", "name": "yes/no"}, {"folder": "e\u0301", "name": " None "}, {"folder": "gone"}]
    data = pw.data.load(uploads([f"{x}/{n}.png" for x in "aéz" for n in range(3)], classes=classes))
    assert set(data.classes) == {"yes/no", " None ", "z"}


def test_whole_bursts_are_held_out_but_never_the_latest():
    data = pw.data.load(with_bursts(4, 4, 4, 4))
    assert held(data) == ["1-0", "1-1", "1-2", "1-3"] and "Whole bursts" in data.warnings[0]
    assert held(pw.data.load(with_bursts(*[4] * 7))) == held(data)


@pytest.mark.parametrize(
    ("lengths", "ends"), [((10,), ["0-8", "0-9"]), ((3, 10, 3, 3), ["0-2", "1-8", "1-9", "2-2", "3-2"])]
)
def test_otherwise_their_ends_are_and_a_note_says_so(lengths, ends):
    data = pw.data.load(with_bursts(*lengths))
    assert held(data) == ends and "may be too good" in data.warnings[0] and "for 'a', 'b'" in data.warnings[0]


@pytest.mark.parametrize("lengths", [(3,), (1, 1, 1), (2, 1), (1, 2), (1, 3)])
def test_the_smallest_class_is_on_both_sides(lengths):
    data = pw.data.load(with_bursts(*lengths))
    assert set(data.train.targets) == set(data.validation.targets) == {0, 1}


def test_a_stated_validation_part_is_kept_and_other_classes_get_one():
    paths = [f"{name}/{n}.png" for name in "ab" for n in range(5)]
    assert pw.data.load(uploads(paths, validation=["a/4.png"])).validation.names == (
        "set/a/4.png",
        "set/b/1.png",
    )


def test_a_random_split_can_be_asked_for():
    data = pw.data.load(with_bursts(10), split="random", val_share=0.5)
    assert len(data.validation) == 10 and not data.warnings


def test_a_damaged_or_newer_list_is_refused_and_a_foreign_one_is_left_out():
    paths = [f"{name}/{n}.png" for name in "ab" for n in range(5)]
    with pytest.raises(pw.Error, match=r"classes.json' is damaged.*bursts"):
        pw.data.load(uploads(paths, bursts=3))
    with pytest.raises(pw.Error, match="version 2; upgrade"):
        pw.data.load(uploads(paths, version=2))
    assert "classes.json" in pw.data.load(uploads(paths, format="other")).warnings[0]
