import io

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data.named_splits import class_folders, find_parts, split_column
from pytensor_wgpu.data.sources import in_memory


def files_of(names):
    """A name that ends in a slash is a folder of pictures, and * stands for two classes."""
    names = [name.replace("~", " ") for name in names.split()]
    names = [name.replace("*", kind) for name in names for kind in (["cat", "dog"] if "*" in name else [""])]
    paths = [
        path
        for name in names
        for path in ([f"{name}{n}.png" for n in range(3)] if name[-1] == "/" else [name])
    ]
    return [in_memory(path, b"") for path in paths]


@pytest.mark.parametrize(
    "layout",
    [
        "training_set/*/ | | test_set/*/",
        "train2017/ | val2017/ |",
        "seg_train/seg_train/*/ | | seg_test/seg_test/*/",
        "TrainData/*/ | ValidData/*/ | TESTDATA/*/",
        "trainImages/ | | testimages/",
        "set/Training~Data/*/ | set/Dev~Data/*/ |",
        "*/train/ bird/train/ | | */test/ fish/test/",
        "*/ | | */test/",
        "*/ | | test/",
        "images/ | | test/",
        "train/ car/ bus/ | | test/",
        "data/train/*/ | data/val/*/ | test/*/",
        "train/train/ train/car/ train/test_tube/ | | test/train/ test/car/",
        "train/control/ train/test/ | val/control/ val/test/ |",
        "entrenamiento/*/ | validación/*/ | prueba/*/",
        "Trainingsdaten/*/ | | Testdaten/*/",
        "训练集/*/ | 验证集/*/ | 测试集/*/",
        "images/Train_0.jpg images/Train_1.jpg | | images/Test_0.jpg",
        "train-00000-of-00002.parquet train-00001-of-00002.parquet | | test-00000-of-00001.parquet",
        "adult.data | | adult.test",
        "optdigits.tra | | optdigits.tes",
        "mnist_train.csv | | mnist_test.csv",
        "mnist.csv | | mnist_test.csv",
        "sales.csv | | my_test_set.csv",
        "val.csv | | test.csv",
        "2023.csv 2024.csv | | holdout.csv",
        "train_u6lujuX.csv | | test_Y3wMUE5.csv",
        "blood_test_train.csv | | blood_test_test.csv",
        "X_train.csv y_train.csv | | Xtest.csv ytest.csv",
        "wiki.train.txt | wiki.valid.txt | wiki.test.txt",
        "train.jsonl | eval.jsonl | held_out.jsonl",
        "train/ car/ test_tube/ | |",
        "train/ test_tube/ | |",
        "train/ contest/ latest/ valley/ | |",
        "control/ test/ | |",
        "valid/ invalid/ blurred/ | |",
        "anna/ dev/ val/ | |",
        "*/ cat/test.png dog/train.png | |",
        "a.tif b.tif test.tif | |",
        "train.csv contest.csv latest.csv | |",
        "urine.csv blood_test.csv | |",
        "guide/a.md dev/api/b.md tests/unit/c.md | |",
        "a.txt b.txt c.txt e.txt f.txt g.txt h.txt night_train.txt the_test.txt | |",
    ],
)
def test_the_parts_that_names_make(layout):
    expected = [sorted(file.name for file in files_of(part)) for part in layout.split("|")]
    parts = find_parts(files_of(layout.replace("|", " ")))
    assert [sorted(f.name for f in part) for part in (parts.train, parts.validation, parts.test)] == expected


def test_classes_are_found_past_the_folders_of_a_split():
    classes = class_folders(files_of("train/train/train/ train/train/car/ val/car/ test/unknown/"))
    assert [classes[f"{folder}/0.png"] for folder in ("train/train/train", "val/car", "test/unknown")] == [
        "train",
        "car",
        None,
    ]


def test_a_column_can_state_the_split():
    assert split_column({"Set": ["Training", "dev", "TEST"]}) == ("Set", ["train", "validation", "test"])
    assert split_column({"is_valid": ["False", "True"]}) == ("is_valid", ["train", "validation"])
    assert split_column({"vehicle": ["train", "test"], "set": ["train", "car"]}) is None


def table(name, rows, labelled=True):
    lines = [f"{n * 0.37:.2f}" + f",{'ab'[n % 2]}" * labelled for n in range(rows)]
    return data.Upload(name, "\n".join(["x" + ",label" * labelled, *lines]).encode())


def test_of_three_tables_the_test_part_is_kept_for_evaluate_and_predict():
    files, notes = [table("train.csv", 40), table("dev.csv", 10), table("test.csv", 6)], []
    rows = data.load(files)
    assert (len(rows.train), len(rows.validation)) == (40, 10)
    assert any("evaluate" in note and "test.csv" in note for note in rows.warnings)
    assert len(rows.preprocessor.examples(files, on_warning=notes.append)) == 6
    assert "test part: 'test.csv'" in notes[0]
    files[2] = table("test.csv", 6, labelled=False)
    assert len(rows.preprocessor.read(files).inputs) == 6
    assert len(rows.preprocessor.examples(files, on_warning=notes.append)) == 10


def test_a_table_that_may_be_a_test_part_is_named():
    rows = data.load([table("urine.csv", 40), table("blood_test.csv", 10)])
    assert any(note.startswith("'blood_test.csv' is trained on") for note in rows.warnings)


def npz(**lengths):
    arrays = {
        name: np.arange(n) % 2 if "y" in name.lower() else np.arange(2.0 * n).reshape(n, 2)
        for name, n in lengths.items()
    }
    np.savez(content := io.BytesIO(), **arrays)
    return data.Upload("arrays.npz", content.getvalue())


def test_arrays_in_three_parts_and_without_test_targets():
    three = npz(trainX=20, trainY=20, devX=8, devY=8, testX=5, testY=5)
    rows = data.load(three)
    assert (len(rows.train), len(rows.validation)) == (20, 8)
    assert len(rows.preprocessor.examples(three, on_warning=[].append)) == 5
    contest = npz(X=20, y=20, X_test=5)
    rows = data.load(contest)
    assert (len(rows.train), len(rows.validation), len(rows.preprocessor.read(contest).inputs)) == (16, 4, 5)
    with pytest.raises(pw.Error, match="no targets"):
        rows.preprocessor.examples(contest)
