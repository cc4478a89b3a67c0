"""Taking, saving and reporting on lessons in the page."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from app.lessons import library
from app.lessons.goals import MEASURES
from app.lessons.lesson import VIEWS as VIEW_NAMES
from app.views import VIEWS
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.training import Settings

from . import samples
from .samples import MARKUP
from .test_views import settle

FIXTURE = Path(__file__).parent / "fixtures" / "lesson-format-1.json"


def finish(tab):
    tab.click("Train")
    tab.until(lambda: tab.work.training.is_idle)
    tab.rest()


def open_file(tab, content):
    tab.click("Lessons")
    tab.upload({"lesson.json": content}, "Open a lesson file")


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(content.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


def test_a_lesson_can_name_every_view():
    assert {view.name for view in VIEWS} == set(VIEW_NAMES)


def test_every_shipped_lesson_opens_from_the_list(tab, default_encoder):
    for lesson in library.shipped().values():
        if not lesson.needs_webgpu:
            tab.click("Lessons")
            tab.click(lesson.title)
            assert lesson.title in tab.text("Lesson") and tab.work.spec and not tab.notices
            assert not tab.all("departure")
            assert not lesson.view or tab.all(f"{lesson.view}-view")
            assert lesson.note_without_webgpu in tab.text("Lesson") and "Goal reached" not in tab.text(
                "Lesson"
            )


def test_the_goal_is_checked_and_the_work_survives_a_reload(open_tab):
    tab = open_tab(query="?lesson=zero-initialisation")
    assert not tab.all("Learning rate") and not tab.all("Data set")
    settle(tab, seed=5)
    finish(tab)
    assert "Goal reached" not in tab.text("Lesson") and "50.0%" in tab.text("conditions")
    tab.click("Random")
    assert (tab.step, tab.work.settings.seed) == (0, 5)
    finish(tab)
    assert "Goal reached" in tab.text("Lesson") and "break that symmetry" in tab.text("Lesson")

    again = open_tab(storage=tab.storage, query="?lesson=zero-initialisation")
    assert (
        again.step == 600
        and "Goal reached" in again.text("Lesson")
        and again.find("Random")[1]["aria-pressed"] == "true"
    )
    again.click("Leave the lesson")
    assert again.all("Learning rate") and again.all("Data set") and again.step == 600
    assert not open_tab(storage=tab.storage, query="?lesson=zero-initialisation").all("Lesson")


def test_a_goal_may_need_a_look_inside(open_tab):
    tab = open_tab(query="?lesson=dead-relus")
    tab.click("Diagram")
    finish(tab)
    worst = max(tab.loop.run_until_complete(Inspector(tab.work.trainer).depth()).of("dead").values())
    assert worst > 0.4 and f"≤ 40%{worst:.0%}" in tab.text("conditions")


def test_a_teachers_csv_becomes_a_lesson_with_a_link(open_tab, tmp_path, monkeypatch):
    teacher = open_tab()
    teacher.upload({"fruit.csv": samples.table()})
    teacher.train(30)
    for name in ("Lessons", "Save as lesson", "Download the lesson"):
        teacher.click(name)
    assert "title" in teacher.notices[0]
    teacher.fill("Title", "Melons & plums")
    teacher.fill("Guidance", "Which is it?\n\n1. Press **Train**.")
    teacher.choose("Goal", "Validation accuracy, at least")
    teacher.fill("Bound", "90")
    teacher.click("Download the lesson")
    assert "did you mean 90%" in teacher.notices[-1]
    teacher.fill("Bound", "90%")
    teacher.fill("Learning rate", False)
    teacher.click("Download the lesson")
    (tmp_path / "melons-plums.json").write_bytes(teacher.downloads["melons-plums.json"])

    monkeypatch.setenv(library.FOLDER_VARIABLE, str(tmp_path))
    student = open_tab(query="?lesson=melons-plums")
    assert not student.all("Learning rate") and student.all("Batch size")
    finish(student)
    np.testing.assert_array_equal(student.work.trainer.losses, teacher.work.trainer.losses)
    assert "Goal reached" in student.text("Lesson")
    student.click("Lessons")
    assert (
        student.find("Copy the link to Melons & plums")[1]["copies"]
        == "http://localhost/?lesson=melons-plums"
    )


def test_a_lesson_with_files_keeps_them_through_a_choice_and_a_reload(open_tab):
    tab = open_tab()
    open_file(tab, FIXTURE.read_bytes())
    again = open_tab(storage=tab.storage)
    again.click("Wide")
    finish(again)
    assert again.work.model.hidden.out_features == 32 and again.work.data.classes == ["pebble", "rock"]
    assert "It is shorter here." in again.text("Lesson") and again.step == 40


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"lesson": 2}, "upgrade"), ({"data": {"files": [{"name": "a.csv", "text": ""}]}}, "empty")],
)
def test_a_bad_lesson_leaves_the_work_as_it_was(tab, changes, message):
    tab.train(3)
    recipe = tab.work.recipe
    open_file(tab, json.dumps(json.loads(FIXTURE.read_bytes()) | changes).encode())
    assert message in tab.notices[0] and (tab.work.recipe, tab.step) == (recipe, 3) and not tab.all("Lesson")


def test_a_choice_takes_back_what_only_the_last_option_set(tab):
    choices = {
        "points": {"Noisy": {"noise": 0.5}, "Few": {"size": 50}},
        "recipe": {"Decay": {"weight_decay": 2}, "Slow": {"lr": 1e-4}},
    }
    given = {
        "lesson": 1,
        "title": "Whole parts",
        "data": {"name": "xor", "options": "@points"},
        "model": [{"type": "Linear", "out_features": 2}],
        "settings": "@recipe",
        "choices": [{"name": name, "label": name, "options": options} for name, options in choices.items()],
    }
    open_file(tab, json.dumps(given).encode())
    tab.click("Few")
    tab.click("Slow")
    assert (tab.work.choice.options, tab.work.settings) == ({"size": 50}, Settings(lr=1e-4))


@pytest.mark.long
def test_the_diffusion_lesson_keeps_its_model_on_another_shape(open_tab):
    tab = open_tab(query="?lesson=diffusion")
    design = tab.work.design
    tab.click("circle")
    assert (tab.work.data.name, tab.work.data.task, tab.work.design) == ("circle", "generation", design)
    assert not tab.all("departure")


def test_a_report_plots_no_run_on_other_data(tab):
    for name in ("hills", "circle", "Reset"):
        tab.click(name)
        tab.click("One step")
    tab.click("Lessons")
    tab.click("Download report")
    text = Page(*tab.downloads.values()).text
    assert "run 2" in text and "run 1" not in text


def test_an_unknown_link_is_named(open_tab):
    assert "Did you mean 'depth'?" in open_tab(query="?lesson=depht").notices[0]


def test_a_report_has_the_scores_and_keeps_a_strangers_words_as_text(tab):
    given = json.loads(FIXTURE.read_bytes())
    given |= {"title": f"</title>{MARKUP}", "guidance": [MARKUP]}
    given["goal"]["conclusion"] = "<script>alert(1)</script>"
    given["data"]["files"][0]["name"] = f"{MARKUP}.csv"
    given["choices"][0]["options"] = {f'"{MARKUP}': 4, "Wide": 32}
    open_file(tab, json.dumps(given).encode())
    tab.click("Download report")
    assert "train first" in tab.notices[-1]
    tab.click("One step")
    tab.click("Wide")
    finish(tab)
    tab.click("Download report")
    report, scores = Page(*tab.downloads.values()), tab.work.trainer.report()
    assert "svg" in report.tags and not {"script", "img", "link", "a"} & report.tags
    assert not [name for name in report.attributes if name.startswith("on") or name in ("src", "href")]
    for expected in [
        given["title"],
        "<script>",
        "Goal reached",
        MEASURES["val_loss"].shown(scores["last_val_loss"]),
        "nn.Linear(1, 32)",
        "hidden out features 4",
    ]:
        assert expected in report.text
