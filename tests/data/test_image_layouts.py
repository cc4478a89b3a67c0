import io
import json

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data

KINDS = ["cat", "dog"]


def picture(name, number):
    """Its shade tells its number."""
    Image.new("L", (4, 4), number).save(content := io.BytesIO(), "PNG")
    return data.Upload(name, content.getvalue())


def pictures(pattern, numbers=range(12)):
    return [picture(pattern.format(n=n, kind=KINDS[n % 2]), n) for n in numbers]


def table(name, header, pattern, numbers=range(12)):
    rows = [pattern.format(n=n, kind=KINDS[n % 2], odd=n % 2, even=1 - n % 2, kg=n + 0.5) for n in numbers]
    return data.Upload(name, "\n".join(filter(None, [header, *rows])).encode())


def numbers_in(dataset, split):
    """Also checks that each picture has its own label."""
    numbers = dataset.preprocessor.pixels(split.inputs)[:, 0, 0, 0].tolist()
    if dataset.classes:
        assert [dataset.classes[each] for each in split.targets] == [KINDS[n % 2] for n in numbers]
    return sorted(numbers)


def all_numbers(dataset):
    return sorted(numbers_in(dataset, dataset.train) + numbers_in(dataset, dataset.validation))


def predicted(dataset, files):
    encoded = dataset.preprocessor.read(files)
    return dataset.preprocessor.pixels(encoded.inputs)[:, 0, 0, 0].tolist(), encoded


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("images/{n}.png", ("labels.csv", "file,label", "{n}.png,{kind}")),
        ("part{kind}/{n}.png", ("labels.csv", "file,animal", "{n}.png,{kind}")),
        ("images/IMG_{n}.PNG", ("a.tsv", "breed\tphoto", "{kind}\timg_{n}")),
        ("images/{n}.png", ("a.csv", "path,label", "C:\\Users\\me\\images\\{n}.jpg,{kind}")),
        ("scan_{n:04}.png", ("a.csv", "id,label", "{n},{kind}")),
        ("{n}.png", ("a.csv", "", "{n}.png,{kind}")),
        ("{n}.png", ("labels.txt", "", "{n}.png {kind}")),
        ("{n}.png", ("metadata.jsonl", "", '{{"file_name": "{n}.png", "label": "{kind}"}}')),
        ("{n}.png", ("_classes.csv", "filename, cat, dog", "{n}.png, {even}, {odd}")),
        ("{n}.png", ("labels.json", json.dumps({f"{n}.png": KINDS[n % 2] for n in range(12)}), "")),
    ],
)
def test_a_table_gives_each_picture_its_label(names, labels):
    dataset = data.load([*pictures(names), table(*labels)])
    assert all_numbers(dataset) == list(range(12))
    assert (dataset.details["label_table"], dataset.warnings) == ([labels[0]], [])


def test_amounts_are_predicted_in_their_own_units():
    files = [*pictures("{n}.png"), table("a.csv", "file,kg,age,by", "{n}.png,{kg},{n},me")]
    dataset = data.load(files, target="kg,age")
    columns = dataset.preprocessor.decode(dataset.train.targets)
    shades = dataset.preprocessor.pixels(dataset.train.inputs)[:, 0, 0, 0]
    np.testing.assert_allclose([columns["kg"], columns["age"]], [shades + 0.5, shades], atol=1e-5)
    assert len(dataset.preprocessor.examples(files)) == 12


def test_rows_and_pictures_without_a_partner_are_named_and_keep_their_place():
    files = [*pictures("{n}.png"), table("a.csv", "name,label", "{n}.png,{kind}", [*range(10, 0, -1), 40])]
    files[5] = data.Upload("5.png", b"damaged")
    dataset = data.load(files)
    assert all_numbers(dataset) == [1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert all(name in str(dataset.warnings) for name in ("'0.png', '11.png'", "'40.png'", "'5.png'"))
    shades, encoded = predicted(dataset, files)
    assert encoded.keys["name"] == [f"{n}.png" for n in [*range(10, 0, -1), 40]] + ["", ""]
    assert (encoded.unread, shades[6:10], shades[11:]) == ([5, 10], [4, 3, 2, 1], [0, 11])


def test_a_name_in_a_table_opens_no_path(tmp_path):
    (tmp_path / "set").mkdir()
    for each in [*pictures("set/{n}.png"), picture("40.png", 40)]:
        (tmp_path / each.name).write_bytes(each.content)
    rows = table("", "file,label", "{n}.png,{kind}").content.decode()
    (tmp_path / "set/a.csv").write_text(f"{rows}\n../40.png,cat\n{tmp_path}/40.png,cat")
    assert all_numbers(data.load(tmp_path / "set")) == list(range(12))


HELD = range(20, 26)
TRAIN_TABLE = table("train.csv", "id,label", "{n},{kind}")


@pytest.mark.parametrize(
    "files",
    [
        pictures("training_set/{kind}/{n}.png") + pictures("test_set/test_set/{kind}/{n}.png", HELD),
        pictures("{kind}/train/{n}.png") + pictures("{kind}/valid/{n}.png", HELD),
        pictures("train/{kind}.{n}.png") + pictures("val/{kind}.{n}.png", HELD),
        [
            *pictures("all/{n}.png", [*range(12), *HELD]),
            TRAIN_TABLE,
            table("test.csv", "id,label", "{n},{kind}", HELD),
        ],
        [
            *pictures("{n}.png", [*range(12), *HELD]),
            table(
                "a.csv",
                "id,label,split\n" + "\n".join(f"{n},{KINDS[n % 2]},dev" for n in HELD),
                "{n},{kind},train",
            ),
        ],
        [
            *pictures("train/{n}.png"),
            *(picture(f"valid/{n - 20}.png", n) for n in HELD),
            table("train/_classes.csv", "filename,cat,dog", "{n}.png,{even},{odd}"),
            table("valid/_classes.csv", "filename,dog,cat", "{n}.png,{odd},{even}", range(6)),
        ],
    ],
)
def test_a_split_is_kept_wherever_it_is_written(files):
    dataset, notes = data.load(files), []
    assert numbers_in(dataset, dataset.train) == list(range(12))
    assert numbers_in(dataset, dataset.validation) == list(HELD)
    assert numbers_in(dataset, dataset.preprocessor.examples(files, on_warning=notes.append)) == list(HELD)
    assert notes[0].startswith("Took only")


@pytest.mark.parametrize(
    "files",
    [
        pictures("train/{kind}/{n}.png") + pictures("test/{n}.png", HELD),
        pictures("train/{kind}/{n}.png") + pictures("test/unknown/{n}.png", HELD),
        pictures("{kind}/{n}.png") + pictures("test/{n}.png", HELD),
        pictures("train/{kind}.{n}.png") + pictures("test1/{n}.png", HELD),
        [*pictures("images/{n}.png", [*range(12), *HELD]), TRAIN_TABLE, table("test.csv", "id", "{n}", HELD)],
        [
            *pictures("train/{n}.png"),
            *(picture(f"test/{n - 20}.png", n) for n in HELD),
            TRAIN_TABLE,
            table("sample_submission.csv", "id,label", "{n},cat", range(6)),
        ],
    ],
)
def test_a_test_part_without_labels_is_for_predict(files):
    dataset = data.load(files)
    assert all_numbers(dataset) == list(range(12))
    assert len(dataset.details["to_predict"]) == 6 and "predict" in str(dataset.warnings)
    assert predicted(dataset, files)[0] == list(HELD)
    with pytest.raises(pw.Error, match="use predict"):
        dataset.preprocessor.examples(files)


def test_the_test_part_of_three_is_only_for_evaluate():
    files = pictures("train/{kind}/{n}.png") + pictures("val/{kind}/{n}.png", HELD)
    files += pictures("test/{kind}/{n}.png", [30, 32])
    dataset = data.load(files)
    assert all_numbers(dataset) == [*range(12), *HELD] and "evaluate" in dataset.warnings[0]
    assert numbers_in(dataset, dataset.preprocessor.examples(files, on_warning=[].append)) == [30, 32]


def test_class_folders_go_with_a_table_for_the_held_out_pictures():
    files = [*pictures("train/{kind}/{n}.png"), *pictures("val/images/{n}.png", HELD)]
    dataset = data.load([*files, table("val/notes.tsv", "", "{n}.png\t{kind}\t{n}", HELD)])
    assert numbers_in(dataset, dataset.validation) == list(HELD)


def test_folders_that_may_be_a_split_or_classes_need_a_choice():
    files = pictures("train/{kind}/{n}.png") + pictures("unseen/{kind}/{n}.png")
    with pytest.raises(pw.Error, match="option split"):
        data.load(files)
    files = pictures("train/{n}.png") + pictures("test/{n}.png")
    dataset = data.load(files, split="random")
    assert (dataset.classes, len(dataset.preprocessor.examples(files))) == (["test", "train"], 24)


def test_a_table_of_validation_labels_takes_its_pictures_out_of_training():
    files = [*pictures("{n}.png"), TRAIN_TABLE, table("mine.csv", "id,label", "{n},{kind}", [3, 4])]
    dataset = data.load(files, val_file="mine.csv")
    assert (len(dataset.train), numbers_in(dataset, dataset.validation)) == (10, [3, 4])


def test_folders_stay_the_classes_beside_a_table_of_other_facts():
    dataset = data.load([*pictures("{kind}/{n}.png"), table("about.csv", "file,kg", "{n}.png,{kg}")])
    assert dataset.classes == KINDS and "about.csv" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            [*pictures("a/{n}.png"), *pictures("b/{n}.png"), TRAIN_TABLE],
            "could be any of 'a/0.png', 'b/0.png'",
        ),
        (
            [*pictures("{kind}/{n}.png"), table("a.csv", "file,label", "x{n}y.gif,{kind}")],
            "no column of 'a.csv'",
        ),
        (pictures("{kind}/{n}.png"), "needs a table"),
        (
            [*pictures("{n}.png"), table("a.csv", "file,label\n3.png,cat", "{n}.png,{kind}")],
            "'3.png' has both",
        ),
        ([*pictures("{n}.png"), table("a.csv", "file,kind", "{n}.png,{kind}")], "does not have"),
    ],
)
def test_a_target_that_cannot_be_used_is_refused(files, cause):
    with pytest.raises(pw.Error, match=cause):
        data.load(files, target="label")
