"""A lesson survives being saved again, its goal counts only for its own runs, and its report is true."""

import copy
import json
from dataclasses import replace

import pytest

import pytensor_wgpu as pw
from app.lessons import library, rules
from app.lessons.goals import MEASURES
from app.lessons.lesson import Lesson, is_lesson, written
from app.lessons.revising import revised
from app.state import DataChoice, Recipe
from app.state.design import Design
from pytensor_wgpu.data import Upload

from . import samples
from .test_lessons import FIXTURE, Page, finish, open_file
from .test_views import settle

QUICK = {
    "lesson": 1,
    "title": "Quick",
    "data": {"name": "circle", "options": {"size": 100}},
    "model": [
        {"type": "Linear", "name": "hidden", "out_features": "@width"},
        "Tanh",
        {"type": "Linear", "name": "output", "out_features": "$outputs"},
    ],
    "settings": {"steps": 6, "lr": 0.05, "validate_every": 2},
    "choices": [{"name": "width", "label": "Width", "options": {"Three": 3, "Five": 5}}],
    "controls": ["seed"],
    "goal": {"conditions": [{"measure": "steps", "at_least": 4}], "conclusion": "Well done."},
}
BACK = "Back to the lesson's setup"


def begin(tab, **changes):
    open_file(tab, json.dumps(QUICK | changes).encode())
    return tab.work.recipe


def course_of(tab):
    return tab.work.layout.open_lesson.__self__


def downloaded(tab, *clicks):
    tab.downloads.clear()
    for name in clicks:
        tab.click(name)
    assert tab.downloads, tab.notices
    return next(iter(tab.downloads.values()))


def saved_again(tab):
    return Lesson.from_json(downloaded(tab, "Lessons", "Save as lesson", "Download the lesson"))


def report(tab):
    return Page(downloaded(tab, "Download report")).text


def is_reached(tab):
    return tab.text("standing") == "Goal reached"


# Saving


@pytest.mark.parametrize("name", ["dead-relus", "overfitting", "gpt", "fixture"])
def test_saving_a_lesson_again_keeps_all_of_it(tab, name):
    lesson = library.shipped().get(name) or Lesson.from_json(FIXTURE.read_bytes())
    tab.run(course_of(tab).open(lesson))
    for choice in lesson.choices:
        tab.click(list(choice.options)[-1])
    assert not course_of(tab).departures
    tab.click("Diagram")
    saved = saved_again(tab)
    for part in ("title", "summary", "guidance", "choices", "controls", "view", "layer", "goal"):
        assert getattr(saved, part) == getattr(lesson, part)
    assert (saved.needs_webgpu, saved.note_without_webgpu) == (
        lesson.needs_webgpu,
        lesson.note_without_webgpu,
    )
    for has_webgpu in (True, False):
        for labels in ({}, course_of(tab).labels):
            setups = (replace(each.setup(labels, has_webgpu), source="") for each in (saved, lesson))
            assert next(setups) == next(setups)
    assert saved.files_digest == lesson.files_digest


def test_edits_after_leaving_are_saved_around_the_choices(tab):
    begin(tab)
    tab.click("Leave the lesson")
    tab.fill("Learning rate", 0.2)
    design = tab.work.design.updated("hidden", {"out_features": 9, "bias": False})
    tab.run(tab.work.apply(replace(tab.work.recipe, design=design.inserted("ReLU", "after", "tanh1")[0])))
    setup = saved_again(tab).setup({"width": "Five"})
    assert setup.settings["lr"] == 0.2
    assert [layer["type"] for layer in setup.model] == ["Linear", "Tanh", "ReLU", "Linear"]
    assert (setup.model[0]["out_features"], setup.model[0]["bias"]) == (5, False)
    tab.click("Lessons")
    tab.click("Save as lesson")
    assert "A choice decides the layer hidden" in tab.text("lesson-form")
    tab.fill("Choose: Width", False)
    assert "A choice decides" not in tab.text("lesson-form")
    saved = Lesson.from_json(downloaded(tab, "Download the lesson"))
    assert not saved.choices and Design(saved.setup({}).model) == tab.work.design


def test_a_choice_of_layers_keeps_its_place_and_the_smaller_model_takes_its_own_edits():
    lesson = library.shipped()["attention"]
    page = lesson.setup({})
    edited = Design(page.model).updated("think.linear1", {"out_features": 48}).to_dict()
    revision = revised(lesson, {}, True, replace(page, model=edited), [])
    saved = Lesson.from_json(written(revision.setup, title="New", choices=revision.choices))
    design = Design(saved.setup({"attention": "On"}).model)
    assert [layer["name"] for layer in design.layers][:4] == ["tokens", "places", "mix", "think"]
    assert design.find("think.linear1")["out_features"] == 48 and not revision.overruled

    lesson = library.shipped()["gpt"]
    page = lesson.setup({}, False)
    revision = revised(lesson, {}, False, replace(page, settings=page.settings | {"lr": 0.5, "clip": 2}), [])
    assert revision.without_webgpu["settings"] == {"steps": 800, "lr": 0.5}
    assert revision.setup.settings == lesson.setup({}).settings | {"clip": 2}


def test_the_form_keeps_its_text_through_closing_saving_and_a_reload(open_tab):
    tab = open_tab()
    tab.click("Lessons")
    tab.click("Save as lesson")
    tab.fill("Title", "Mine")
    tab.fill("Guidance", "Look.\n1. Train.")
    tab.choose("Goal", "Validation accuracy, at least")
    tab.fill("Bound", "57%")
    tab.click("Add a condition")
    tab.choose("Goal 2", "Parameters, at most")
    tab.fill("Bound 2", "1,200")
    tab.click("Discard my changes")
    assert tab.find("Title")[1]["value"] == ""
    tab.click("Bring them back")
    tab.click("Close")
    first, second = saved_again(tab), saved_again(open_tab(storage=tab.storage))
    assert first.outline == second.outline and first.guidance == ("Look.", "1. Train.")
    assert [each.bound for each in first.goal.conditions] == [0.57, 1200] and not first.takes_other_data


# Which runs count


def test_choosing_the_open_lesson_keeps_its_runs_and_start_again_does_not(tab):
    start = begin(tab)
    finish(tab)
    tab.click("Five")
    tab.click("One step")
    tab.click("Five")
    begin(tab)
    assert tab.step == 1 and len(tab.work.training.earlier) == 1 and is_reached(tab)
    tab.click("Lessons")
    tab.click("Start again")
    assert (tab.step, tab.work.recipe) == (0, start) and not is_reached(tab)


CHANGES = {
    "data": (rules.DATA, lambda r: replace(r, data=DataChoice("xor", r.data.options))),
    "option": (rules.DATA, lambda r: replace(r, data=r.data.with_options(noise=0))),
    "split": (rules.DATA, lambda r: replace(r, data=replace(r.data, seed=1))),
    "model": (rules.MODEL, lambda r: replace(r, design=r.design.updated("hidden", {"out_features": 20}))),
    "rate": (rules.SETTINGS, lambda r: replace(r, settings=r.settings.replace(lr=0.01))),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_run_from_elsewhere_does_not_count_and_there_is_a_way_back(tab, name):
    start, (words, change) = begin(tab), CHANGES[name]
    tab.run(tab.work.apply(change(start)))
    finish(tab)
    assert not is_reached(tab) and words in tab.text("departure") and words in report(tab)
    assert bool(tab.all("Learning rate")) == (words != rules.SETTINGS)
    tab.click(BACK)
    assert tab.work.recipe == start and not tab.all("departure") and not tab.all("Learning rate")
    finish(tab)
    assert is_reached(tab)


def test_a_hidden_setting_counts_at_every_step_and_so_do_the_first_weights(tab):
    begin(tab)
    settle(tab, lr=0.5)
    tab.click("One step")
    settle(tab, lr=0.05)
    finish(tab)
    assert not is_reached(tab) and rules.SETTINGS in tab.text("departure")
    tab.run(tab.work.start_from(tab.work.training.run))
    finish(tab)
    assert not is_reached(tab) and rules.WEIGHTS in tab.text("departure")
    tab.click(BACK)
    finish(tab)
    assert is_reached(tab)


def test_shown_controls_a_longer_run_and_its_own_saved_run_count(tab):
    begin(tab, goal={"conditions": [{"measure": "steps", "at_least": 10}]})
    settle(tab, seed=4)
    finish(tab)
    run = tab.work.training.run
    tab.run(tab.work.apply(Recipe.of(run), run=run))
    finish(tab)
    assert tab.step == 12 and is_reached(tab)


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ({"controls": None}, False),
        ({"controls": None, "goal": QUICK["goal"] | {"other_data": True}}, True),
        ({"controls": ["data"]}, True),
        ({"controls": ["data"], "goal": QUICK["goal"] | {"other_data": False}}, False),
    ],
)
def test_other_data_count_only_where_the_lesson_invites_them(tab, changes, counts):
    begin(tab, **changes)
    tab.click("xor")
    finish(tab)
    assert is_reached(tab) == counts


def test_the_gpt_lesson_takes_a_students_text(open_tab):
    tab = open_tab(query="?lesson=gpt")
    tab.upload({"cats.txt": b"the cat sat on the mat. " * 100})
    tab.choose("Tokenizer", "learnt BPE")
    assert tab.work.choice.name == "cats.txt" and not tab.all("departure")
    tab.click("One step")
    tab.run(tab.work.apply(Recipe.of(run := tab.work.training.run), run=run))
    assert tab.step == 1 and not tab.all("departure")


def test_a_lessons_own_file_is_known_by_its_content_after_a_reload(open_tab):
    first = open_tab()
    open_file(first, FIXTURE.read_bytes())
    tab = open_tab(storage=first.storage)
    start, (file,) = tab.work.recipe, tab.work.uploads
    tab.run(tab.work.choose_data(DataChoice("xor")))
    tab.click(BACK)
    assert tab.work.recipe == start and not tab.all("departure")
    tab.run(tab.work.apply(start, [Upload(file.name, file.content + b"99,rock\n")]))
    finish(tab)
    assert not is_reached(tab) and rules.DATA in tab.text("departure")
    tab.click(BACK)
    assert "open the lesson's file again" in tab.notices[-1]
    open_file(tab, FIXTURE.read_bytes())
    tab.click(BACK)
    assert tab.work.recipe == start


def test_coming_back_takes_the_lesson_and_choices_of_then_and_keeps_the_goal(tab):
    def come_back(recipe, extras):
        async def both():
            await tab.work.apply(recipe)
            course_of(tab).come_back(extras)

        tab.run(both())

    before = tab.work.recipe, copy.deepcopy(tab.work.extras)
    narrow = begin(tab), copy.deepcopy(tab.work.extras)
    tab.click("Five")
    finish(tab)
    come_back(*narrow)
    assert tab.find("Three")[1]["aria-pressed"] == "true" and is_reached(tab) and not tab.all("departure")
    come_back(*before)
    assert not tab.all("Lesson") and tab.all("Learning rate")
    come_back(*narrow)
    assert is_reached(tab) and not tab.all("Learning rate")


# Reports


def test_the_report_is_of_the_run_that_reached_the_goal(open_tab):
    tab = open_tab()
    begin(tab)
    tab.click("Five")
    finish(tab)
    loss = MEASURES["val_loss"].shown(tab.work.trainer.validations[-1]["loss"])
    train = tab.work.data.train
    accuracy = (tab.work.model(pw.tensor(train.inputs)).numpy().argmax(1) == train.targets).mean()
    tab.fill("Your name", "Ada <b>")
    then = downloaded(tab, "Download report")
    tab.click("Three")
    again = open_tab(storage=tab.storage)
    assert again.step == 0 and downloaded(again, "Download report") == then
    for expected in ["Name: Ada <b>", "Goal reached, in run 1, by step 6", "Width: Five", "(2, 5)", loss]:
        assert expected in Page(then).text
    record = course_of(again).progress.record
    cells = [
        record["boundary"]["rows"][int(y)][int(x)] == f"{c:.0f}" for x, y, c in record["boundary"]["points"]
    ]
    assert sum(cells) / len(cells) == pytest.approx(accuracy, abs=0.05) and b"<circle" in then
    again.click("One step")
    assert "Other runs" in report(again) and "hidden out features 3" in report(again)


def test_a_goal_of_format_1_opens_and_its_report_claims_no_more_than_it_shows(open_tab):
    storage = {"work": (FIXTURE.parent / "work-format-1.json").read_text()}
    work = json.loads(storage["work"])
    work["recipe"] = rules.recipe_of(Lesson.from_json(json.dumps(QUICK)).setup({})).to_json()
    work["extras"] = {
        "lesson": {"file": QUICK, "labels": {}, "webgpu": False, "reached": "in run 1, by step 4"}
    }
    tab = open_tab(storage={"work": json.dumps(work)})
    assert is_reached(tab) and not tab.all("departure")
    text = report(tab)
    assert "Goal reached" not in text and "did not record that run" in text and "not trained" in text
    finish(tab)
    assert "Goal reached, in run 2, by step 6" in report(tab)


@pytest.mark.parametrize(
    ("measure", "value", "shown"),
    [
        ("val_loss", 468_680.4, "468,680"),
        ("val_loss", 4.7e28, "4.7 × 10²⁸"),
        ("loss_share", 3e20, "3 × 10²²%"),
        ("split_difference", 1e-4, "0.0001"),
        ("steps", 1500, "1,500"),
        ("val_r2", float("nan"), "–"),
    ],
)
def test_measures_read_as_people_write_them(measure, value, shown):
    assert MEASURES[measure].shown(value) == shown


# Files

LARGE = QUICK | {"data": {"files": [{"name": "a.csv", "text": "1,2\n" * 50_000}]}}
ROW = '{"lesson": 1, "title": "Sums", "mark": 3}'


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (FIXTURE.read_bytes(), True),
        (FIXTURE.read_bytes()[:300], True),
        (FIXTURE.read_text().encode("utf-16"), True),
        (FIXTURE.read_text().encode("utf-8-sig"), True),
        (json.dumps(LARGE, sort_keys=True).encode(), True),
        (b'{"lesson": 2, "title": "New", "pages": []}', True),
        (f"{ROW}\n{ROW}\n".encode(), False),
        (f"[{ROW}, {ROW}]".encode(), False),
        (f'{{"rows": [{ROW}]}}'.encode(), False),
        (f'{{"rows": [{", ".join([ROW] * 5000)}]}}'.encode(), False),
        (b'{"lesson": [1, 2], "title": ["a", "b"]}', False),
        (samples.table(), False),
        (b"", False),
    ],
    ids=range(13),
)
def test_a_lesson_is_known_by_its_content(content, expected):
    assert is_lesson(Upload("file.json", content)) == expected
