"""The built-in photos in the page, and lessons with a pretrained encoder."""

import numpy as np
import pytest

from app.lessons import library
from app.lessons.lesson import Lesson
from app.state import DataChoice
from app.state.model_files import DEFAULT
from pytensor_wgpu.files import hub

from .test_lesson_integrity import course_of, downloaded, is_reached, saved_again
from .test_lessons import finish, open_file


def test_a_teacher_makes_a_lesson_of_the_built_in_photos(open_tab, default_encoder, tmp_path, monkeypatch):
    tab = open_tab()
    tab.run(tab.work.choose_data(DataChoice("objects", {"size": 10})))
    tab.fill("Shortcut", 0.5)
    assert tab.work.choice.options == {"size": 10, "shortcut": 0.5, "encoder": DEFAULT}
    tab.click("Lessons")
    tab.click("Save as lesson")
    tab.fill("Title", "Mine")
    assert "MobileNetV3" in tab.text("lesson-form")
    (tmp_path / "mine.json").write_bytes(content := downloaded(tab, "Download the lesson"))

    student = open_tab()
    open_file(student, content)
    assert student.work.design == tab.work.design and student.work.data.hash == tab.work.data.hash
    assert student.work.data.pretrained and not course_of(student).departures
    monkeypatch.setattr(hub, "ModelFiles", lambda *_: pytest.fail("checking a lesson read its encoder"))
    assert isinstance(library.read_folder(tmp_path)["mine"], Lesson)


def test_without_its_encoder_a_lesson_says_so_and_offers_another_try(tab):
    tab.run(course_of(tab).open(library.shipped()["shortcut"]))
    assert "could not be had" in tab.text("missing-encoder") and tab.all("Try again")
    assert not course_of(tab).departures


@pytest.mark.long
def test_the_transfer_lesson_with_the_real_encoder(tab):
    course, lesson = course_of(tab), library.shipped()["transfer-learning"]
    tab.run(course.open(lesson))
    tab.click("Diagram")  # the claims' tests read the map
    tab.click("Pretrained")
    finish(tab)
    frozen, before = course.measured()["val_accuracy"], tab.work.model.encoder.state_dict()
    before = {name: each.numpy().copy() for name, each in before.items()}
    assert is_reached(tab)

    tab.choose("Unfreeze", "The last block learns")
    finish(tab)
    after = tab.work.model.encoder.state_dict()
    assert any(not np.array_equal(before[name], after[name].numpy()) for name in before)
    assert not course.departures and abs(course.measured()["val_accuracy"] - frozen) < 0.07
    tab.click("From nothing")
    assert not (course.departures or tab.work.settings.unfreeze) and tab.work.spec
    assert saved_again(tab).setup({"start": "Pretrained"}) == lesson.setup({"start": "Pretrained"})
