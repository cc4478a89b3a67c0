"""The editor of classes and live predictions, without a browser, on pictures too small for an encoder."""

import base64
import io
import itertools
import zipfile
from functools import cache

import pytest

import pytensor_wgpu as pw
from app.state.camera import PROBLEMS
from pytensor_wgpu.data import Upload
from pytensor_wgpu.training import Predictor

from . import samples, scenes

jpeg = cache(scenes.jpeg)


def fire_in(tab, number, label, event, *values):
    """On a control of one class."""
    card = tab.find(f"Class {number}")
    mine = [each for each in tab.all(label, event) if any(each is x for x in tab.elements(card[2]))]
    view, handler = mine[0][1]["on"][event]
    sent = next(tab._numbers)
    tab.post({"type": "event", "number": sent, "view": view, "handler": handler, "values": list(values)})
    tab.until(lambda: sent in tab.handled)


def send_frame(tab, number, content, is_first):
    blob = tab.offer({"": content})["blob"]
    fire_in(tab, number, "Hold to record", "hold", is_first, blob, base64.b64encode(content).decode())


def record(tab, number, scene, frames):
    if not tab.all("Hold to record"):
        tab.click("Turn on the camera")
    for at in frames:
        send_frame(tab, number, jpeg(scene, at), at == frames[0])
    tab.rest()


def add_files(tab, number, files):
    tab.act(f"Class {number}", "files", tab.offer(files))


def counts(tab):
    return [
        int(tab._text(each[2]).split()[0]) for each in tab.all("count") if "picture" in tab._text(each[2])
    ]


def stored_photos(tab):
    """The number of files of each piece of work in the storage."""
    keys = (tab._about(id)["files"] for id in tab._ids())
    return sorted(len(tab.storage["files", key][0]) - 1 for key in keys if key)


def see(tab, content):
    tab.act("The camera's picture", "frame", base64.b64encode(content).decode())


@pytest.fixture
def editor(tab, monkeypatch):
    monkeypatch.setattr("app.state.album_editor.SAVE_DELAY", 0)
    tab.click("Your own photos")
    return tab


@pytest.fixture
def filled(editor):
    for number, scene in enumerate(("box", "ball"), 1):
        editor.fill(f"Name of class {number}", scene)
        record(editor, number, scene, range(4))
    return editor


def train(tab, steps=2):
    tab.click("Close")
    tab.train(steps)
    assert tab.step == steps


def test_it_says_what_is_missing_and_keeps_an_unfinished_set(editor, open_tab):
    assert (
        "at least 3 pictures to each class" in editor.text("readiness")
        and editor.work.choice.name == "spiral"
    )
    assert "sent to the server localhost" in editor.text("destination-note")
    record(editor, 1, "ball", range(3))
    record(editor, 2, "box", [0])
    assert "2 more pictures to 'Class 2'" in editor.text("readiness")
    assert editor.find("Train on these")[1]["disabled"]
    editor.click("Delete class 2")
    assert "two to tell apart" in editor.text("readiness")
    editor.click("Bring it back")
    editor.click("Remove camera-001-002.jpg")
    editor.click("Close")
    editor.click("Train")
    assert "'Class 1', 'Class 2' need 3 pictures each" in editor.notices[-1]

    again = open_tab(storage=editor.storage)
    assert "need 3 pictures each" in again.text("data")
    again.choose("Data set", "xor")
    again.choose("Data set", "My photos")
    again.click("Edit the classes")
    assert counts(again) == [2, 1] and again.find("Name of class 2")[1]["value"] == ""
    shown = [again._blobs[each[1]["paint"]["blob"]] for each in again.all("snapshot")[-3:]]
    assert shown == [jpeg("ball", 2), jpeg("ball", 0), jpeg("box", 0)]


def test_names_alone_outlast_a_reload_and_a_damaged_picture_is_named(editor, open_tab):
    editor.fill("Name of class 2", "cat")
    tab = open_tab(storage=editor.storage)
    tab.click("Edit the classes")
    assert tab.find("Name of class 2")[1]["value"] == "cat"
    for number in (1, 2):
        add_files(tab, number, {f"{n}.jpg": bytes(n + 1) for n in range(3)})
    tab.click("Train on these")
    assert "Cannot decode" in tab.notices[-1] and "could not be read" in tab.text("data")
    assert stored_photos(tab) == [6]


def test_a_burst_is_one_step_to_undo(filled):
    filled.click("Undo")
    assert counts(filled) == [4, 0]
    filled.click("Redo")
    assert counts(filled) == [4, 4] and stored_photos(filled) == [8]


def test_a_frame_reads_nothing_and_sends_little_however_many_there_are(editor, monkeypatch):
    add_files(editor, 1, {f"{n}.jpg": jpeg("ball", 0) + bytes(n) for n in range(300)})
    add_files(editor, 2, {f"{n}.jpg": jpeg("box", 0) + bytes(n) for n in range(300)})
    record(editor, 1, "ball", [1])
    messages, send = [], editor.page.shell.send
    editor.page.shell.send = lambda message: (messages.append(message), send(message))
    monkeypatch.delattr("pytensor_wgpu.data.load")
    record(editor, 1, "ball", [2])
    assert counts(editor) == [302, 300] and stored_photos(editor) == [602]
    assert sum(len(view) for each in messages for view in each["views"].values()) < 15_000
    assert not [call for each in messages for call in each["calls"] if call[1] in ("append", "read")]
    editor.click("285 more")
    assert len(editor.all("photo-tile")) == 315
    editor.page.shell.send = send


def test_any_name_comes_through_to_the_command_line(editor, tmp_path):
    names = [
        "train",
        "test",
        "a/b\\c",
        "..",
        ".hidden",
        "🐈" * 60,
        "None",
        "none",
        " 1",
        "1.0",
        "CON",
        "",
        "a%2Fb",
    ]
    names += [samples.MARKUP, "classes.json"]
    files = {
        f"set/{number:02}/{n}.jpg": jpeg("box", n) + bytes(number) for number in range(15) for n in range(3)
    }
    editor.upload(files, "Add folders")
    editor.fill("Name of class 1", "01")
    assert "Several classes have the name '01'" in editor.text("readiness")
    for number, name in enumerate(names, 1):
        editor.fill(f"Name of class {number}", name)
    editor.click("Download")
    editor.click("Close")
    wanted = dict.fromkeys((name or "Class 12" for name in names), 3)
    assert editor.work.data.details["class_counts"] == wanted
    zipfile.ZipFile(io.BytesIO(editor.downloads["My photos.zip"])).extractall(tmp_path)
    data = pw.data.load(tmp_path / "My photos")
    assert data.details["class_counts"] == wanted and data.hash == editor.work.data.hash
    assert len({each.name.lower() for each in (tmp_path / "My photos").iterdir() if each.is_dir()}) == len(
        names
    )


def test_more_examples_start_a_new_run_with_the_visitors_settings(filled, open_tab):
    train(filled)
    assert "scores may be too good" in filled.text("data-notes")
    assert "scores may be too good" in filled.text("scores")
    filled.click("Edit the classes")
    filled.click("Add a class")
    add_files(filled, 3, {f"{n}.jpg": jpeg("ball", 9 + n) for n in range(3)})

    tab = open_tab(storage=filled.storage)  # which finds the new class unread
    tab.click("Edit the classes")
    tab.click("Train on these")
    tab.until(lambda: tab.step == 2 and tab.work.training.is_idle)
    tab.rest()
    assert tab.work.training.run.preprocessor.classes == ["ball", "box", "Class 3"]
    assert stored_photos(tab) == [8, 11] and not tab.notices

    tab.click("My work")
    tab.click("Download Run 2")
    other = open_tab()
    other.upload(tab.downloads)
    other.click("Edit the classes")
    assert counts(other) == [4, 4, 3] and other.step == 2


def test_an_own_model_stays_and_undo_brings_the_run_back(filled):
    filled.click("Close")
    filled.click("Add layers")
    filled.click("Add Dropout")
    design = filled.work.design
    filled.train(2)
    filled.click("Edit the classes")
    record(filled, 1, "box", [7])
    filled.click("Close")
    assert filled.work.design == design and filled.work.data.details["images"] == 9 and filled.step == 0
    filled.click("Undo")
    assert filled.work.data.details["images"] == 8 and filled.step == 2 and stored_photos(filled) == [8, 9]
    filled.click("Undo")
    assert filled.work.design != design and filled.work.data.details["images"] == 8


def test_a_new_set_leaves_the_old_one_under_my_work(filled):
    filled.click("New set")
    assert counts(filled) == [0, 0]
    filled.click("Close")
    assert filled.work.data.details["images"] == 8
    filled.click("Edit the classes")
    filled.click("New set")
    record(filled, 1, "box", [5])
    assert stored_photos(filled) == [1, 8]


def test_a_dropped_zip_opens_in_the_editor_with_its_split(tab):
    parts = itertools.cycle(["train"] * 6 + ["val"] * 2 + ["test"] * 2)
    tab.upload(
        {"bars.zip": samples.zipped({f"{next(parts)}/{n}": png for n, png in samples.images().items()})}
    )
    before = {name.rpartition("/")[2] for name in tab.work.data.validation.names}
    tab.click("Edit the classes")
    assert counts(tab) == [16, 16] and "8 files in 'test/" in tab.notices[-1]
    add_files(
        tab, 1, {"notes.txt": b"a", "1.png": jpeg("box", 0), "again.png": samples.images()["level/1.png"]}
    )
    assert counts(tab) == [17, 16] and "notes.txt" in tab.notices[-1] and "has already" in tab.notices[-2]
    add_files(tab, 1, {"notes.txt": b"a"})
    assert "no picture in 'notes.txt'" in tab.notices[-1]
    tab.click("Close")
    assert {name.rpartition("/")[2] for name in tab.work.data.validation.names} == before
    assert (
        tab.work.data.details["images"] == 33
        and ("files", tab._about(tab._ids()[-1])["files"]) in tab.storage
    )
    assert [each.recipe.data.name for each in tab.work.history.kept.values()] == ["bars.zip"]


def test_live_predictions_are_those_of_predict(filled):
    train(filled)
    wanted = filled.find("The camera's picture")[1]["data-wanted"]
    see(filled, picture := jpeg("ball", 20, 256))
    columns = Predictor(filled.work.training.run).predict(Upload("a.jpg", picture))
    assert filled.text("live-bars") == f"box{columns['p(box)'][0]:.1%}ball{columns['p(ball)'][0]:.1%}"
    assert filled.find("The camera's picture")[1]["data-wanted"] == wanted + 1

    filled.click("Edit the classes")
    assert not filled.all("The camera's picture", "frame")
    filled.click("Remove camera-001-001.jpg")
    filled.click("Undo")
    filled.click("Close")
    assert filled.step == 2 and stored_photos(filled) == [8]
    see(filled, picture)
    filled.click("Why?")
    assert not filled.all("The camera's picture") and filled.work.layout.example.value.content == picture
    filled.upload({"a.jpg": b"no picture"}, "Choose a picture")
    assert "Cannot decode 'a.jpg'" in filled.notices[-1]
    filled.click("Go live")
    see(filled, b"no picture")
    assert "cannot be read" in filled.text("live-answer") and not filled.all("The camera's picture")


def test_amounts_are_predicted_live_too(tab):
    files = {f"{n}.jpg": jpeg("ball", n) for n in range(10)}
    tab.upload(files | {"labels.csv": samples.rows("file,weight", lambda n: f"{n}.jpg,{n * 1.37}", 10)})
    tab.train(2)
    tab.click("Camera")
    tab.click("Turn on the camera")
    see(tab, jpeg("ball", 3))
    weight = Predictor(tab.work.training.run).predict(Upload("a.jpg", jpeg("ball", 3)))["weight"][0]
    assert float(tab.text("verdict").removeprefix("weight")) == pytest.approx(weight, 1e-4)


def test_each_problem_with_the_camera_is_told_and_cameras_can_be_chosen(editor):
    editor.click("Turn on the camera")
    editor.act("The camera's picture", "camera", "", "a", [["a", "Front"], ["b", ""]])
    editor.choose("Which camera", "Camera 2")
    assert editor.find("The camera's picture")[1]["data-camera"] == "b"
    for problem, advice in PROBLEMS.items():
        editor.act("The camera's picture", "camera", problem, "", [])
        assert advice in editor.text("camera-problem") and not editor.all("Hold to record")
        editor.click("Try again")
    assert editor.find("The camera's picture")[1]["data-camera"] == "" and not editor.all("camera-problem")


def test_pictures_count_toward_the_budget(editor):
    tenant, large = editor.work.scope.tenant, jpeg("box", 0) + bytes(500_000)
    record(editor, 1, "box", [0])
    before = tenant.live
    send_frame(editor, 1, large, True)
    add_files(editor, 2, {"a.zip": samples.zipped({"a.jpg": large})})
    assert tenant.live - before > 1_000_000
    tenant.budget = tenant.live + 100_000
    send_frame(editor, 1, large, True)
    assert "this picture" in editor.notices[-1].lower() and counts(editor) == [2, 1]


def test_a_lesson_that_hides_uploads_hides_the_camera(tab):
    tab.choose("Data set", "digits")
    assert tab.all("Your own photos") and tab.all("Camera")
    tab.work.layout.only = {"data"}
    tab.click("Draw")
    assert not tab.all("Your own photos") and not tab.all("Camera")
