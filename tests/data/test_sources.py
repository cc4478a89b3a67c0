"""Built-in sets, downloads, arrays, and the limits."""

import gzip
import hashlib
import io
import json
import os
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data import downloads, limits
from pytensor_wgpu.site.build import included_files

OFFLINE = [each for each in data.catalog() if not each.download and each.name != "drawn"]


@pytest.mark.parametrize("entry", OFFLINE, ids=lambda entry: entry.name)
def test_a_built_in_set_is_what_the_catalog_says(entry):
    options = {"size": 200} if "size" in entry.options else {}
    first, again, other = (data.load(entry.name, seed=seed, **options) for seed in (0, 0, 1))
    assert (first.kind, first.task, first.warnings) == (entry.kind, entry.task, [])
    inputs = [each.train.take(np.arange(20))[0].tolist() for each in (first, again, other)]
    assert inputs[0] == inputs[1] != inputs[2]
    json.dumps(first.report(), allow_nan=False)
    saved = json.loads(json.dumps(first.preprocessor.to_json()))
    assert data.Preprocessor.from_json(saved) == first.preprocessor


@pytest.mark.parametrize(
    ("name", "solve"),
    [
        ("copy", str),
        ("reverse", lambda digits: digits[::-1]),
        ("sort", lambda digits: "".join(sorted(digits))),
        ("add", lambda terms: str(sum(map(int, terms.split("+"))))),
    ],
)
def test_sequence_tasks_have_right_answers_and_unseen_questions(name, solve):
    task, questions = data.load(name, size=100), []
    for split in (task.train, task.validation):
        for inputs, targets in zip(split.inputs, split.targets, strict=True):
            questions.append(task.tokenizer.decode(inputs).partition("=")[0])
            assert task.tokenizer.decode(targets[targets != data.IGNORE]) == solve(questions[-1])
    assert len(set(questions)) == len(questions) == 100


def test_drawn_points_and_their_features():
    drawn = data.load("drawn", points=[[n, 2, n % 2] for n in range(10)], features="x^2, xy")
    raw = drawn.preprocessor.scaling.undo(drawn.preprocessor.encode({"x": 3, "y": 2}))
    np.testing.assert_allclose(raw, [[9, 6]], atol=1e-4)


def test_names_and_paths_that_do_not_exist_or_are_not_allowed(tmp_path):
    with pytest.raises(pw.Error, match="Did you mean 'spiral'"):
        data.load("spirals")
    with pytest.raises(pw.Error, match="no file or folder"):
        data.load(tmp_path / "gone.csv")
    with pytest.raises(pw.Error, match="holds no files"):
        data.load(tmp_path)
    (mine := tmp_path / "a.txt").write_text("some words " * 99)
    for source, options in [
        (mine, {}),
        ("stories", {"val_file": str(mine)}),
        ("stories", {"tokenizer": "."}),
    ]:
        with pytest.raises(pw.Error, match=r"only uploaded files|no tokenizer"):
            data.load(source, allow_paths=False, **options)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file behind `shakespeare`, on a server of our own."""
    (file := tmp_path / "input.txt").write_text("To be, or not to be. " * 50)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    checksums = {file.name: "sha256:" + hashlib.sha256(file.read_bytes()).hexdigest()}
    download = downloads.Download(f"http://127.0.0.1:{server.server_port}/", checksums)
    monkeypatch.setitem(downloads.DOWNLOADS, "shakespeare", download)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield file
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_kept_and_mended(served, cache):
    with pytest.raises(pw.Error, match="needs a download"):
        data.load("shakespeare", allow_downloads=False)
    news = []
    first = data.load("shakespeare", progress=lambda *told: news.append(told))
    assert news[0] == ("Downloading input.txt", 1050, 1050)
    assert data.load("shakespeare", allow_downloads=False).hash == first.hash
    (cache / "downloads/shakespeare/input.txt").write_text("damaged")
    assert data.load("shakespeare").hash == first.hash


def test_a_site_includes_a_download_by_its_name(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, (entry,) = included_files([Path("shakespeare")])
    assert files["included/shakespeare/input.txt"].read_text() == served.read_text()
    assert (entry["name"], entry["kind"]) == ("shakespeare", "data")


def test_a_wrong_or_missing_download_is_not_kept(served, cache):
    served.write_text("<html>Please log in</html>")
    with pytest.raises(pw.Error, match="wrong checksum"):
        data.load("shakespeare")
    served.unlink()
    with pytest.raises(pw.Error, match=r"cannot download .* save that file as"):
        data.load("shakespeare")
    assert not cache.exists()


def test_arrays_are_used_as_they_are():
    inputs = np.arange(20.0).reshape(10, 2)
    named = data.from_arrays(inputs, ["b", "a"] * 5, validation=(inputs[:1], ["b"]))
    assert (named.classes, named.validation.inputs.tolist()) == (["a", "b"], [[0, 1]])
    assert data.from_arrays(pw.tensor(inputs), inputs[:, 0]).task == "regression"
    with pytest.raises(pw.Error, match="row 2 of the inputs holds NaN"):
        data.from_arrays(np.where(inputs == 5, np.nan, inputs), inputs)
    with pytest.raises(pw.Error, match="a row for each example"):
        data.from_arrays(inputs, inputs[:3])


def test_too_many_columns_or_classes_are_refused_and_rare_categories_share_an_input():
    with pytest.raises(pw.Error, match="20,001 columns, and the limit is 20,000"):
        data.load(data.Upload("a.csv", b"1," * 20_000 + b"1\n"))
    rows = "".join(f"c{n},c{n % 300},{n % 2}\n" for n in range(10_001))
    upload = data.Upload("a.csv", f"name,town,odd\n{rows}".encode())
    with pytest.raises(pw.Error, match="10,001 classes, and the limit is 10,000"):
        data.load(upload, target="name", task="classification")
    assert data.load(upload, target="odd", types="name:ignore,town:category").input_shape == (201,)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(tmp_path / "a.csv", "wb") as sparse:
        sparse.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(pw.Error, match="the limit is 1,073,741,824"):
        data.load(tmp_path / "a.csv")


def test_what_unpacks_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10_000)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "a" * 10_001)
    packed = dict.fromkeys(["a.zip", "a.npz", "a.xlsx"], content.getvalue())
    for name, content in (packed | {"a.txt.gz": gzip.compress(b"a" * 10_001)}).items():
        with pytest.raises(pw.Error, match="the limit is 10,000"):
            data.load(data.Upload(name, content))


def test_an_image_with_too_many_pixels_is_refused():
    Image.new("1", (8001, 8000)).save(content := io.BytesIO(), "PNG")
    with pytest.raises(pw.Error, match="64,008,000 pixels"):
        data.load([data.Upload(f"{n}/a.png", content.getvalue()) for n in range(2)])


@pytest.mark.parametrize("names", ["train.npz val.npz", "a_train.npz a_val.npz", "train/a.npz test/a.npz"])
def test_archives_whose_arrays_have_the_same_names_are_all_read(names):
    def upload(name, rows):
        np.savez(content := io.BytesIO(), x=np.arange(2.0 * rows).reshape(-1, 2), y=np.arange(rows) % 2)
        return data.Upload(name, content.getvalue())

    both = data.load([upload(name, rows) for name, rows in zip(names.split(), (50, 10), strict=True)])
    assert (len(both.train), len(both.validation)) == (50, 10)
    with pytest.raises(pw.Error, match=r"cannot tell .*one\.npz.*two\.npz"):
        data.load([upload("one.npz", 10), upload("two.npz", 10)])


def test_an_image_is_never_taken_for_paperwork():
    Image.new("L", (4, 4)).save(content := io.BytesIO(), "PNG")
    uploads = [data.Upload(f"{kind}/license-{n}.png", content.getvalue()) for kind in "ab" for n in range(2)]
    uploads += [data.Upload("a/plain.png", content.getvalue()), data.Upload("LICENSE.txt", b"MIT")]
    assert data.load(uploads).report()["class_counts"] == {"a": 3, "b": 2}


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "a.txt").write_text("some words " * 99)

    def scandir(path, real=os.scandir):
        if os.path.basename(path) == "locked":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    with monkeypatch.context() as patch, pytest.raises(pw.Error, match="locked: Permission denied"):
        patch.setattr(os, "scandir", scandir)
        data.load(tmp_path)


@pytest.mark.parametrize("source", [None, b"a,b", np.zeros((4, 2)), ["a.csv", "b.csv"], {"a.csv": "a,b"}])
def test_what_names_no_files_is_refused_with_what_would(source):
    with pytest.raises(pw.Error, match="must be one path"):
        pw.data.load(source)
