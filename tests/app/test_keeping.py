"""Links, the browser's storage, downloads, and following the command line."""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import export
from pytensor_wgpu.training import Run

from . import samples

FIXTURES = Path(__file__).parent / "fixtures"


def link_of(tab):
    tab.click("Share")
    return tab.find("Link")[1]["value"].partition("#")[2]


def packed(saved):
    return "share=" + base64.urlsafe_b64encode(zlib.compress(json.dumps(saved).encode())).decode()


def test_a_link_trains_to_the_same_losses(tab, open_tab):
    for name in ("moons", "sin x", "Reshuffle", "Remove a neuron in linear2", "More settings"):
        tab.click(name)
    tab.fill("Seed", 7)
    tab.train(10)
    other = open_tab(link=link_of(tab))
    other.click("Train")
    assert other.work.recipe == tab.work.recipe
    np.testing.assert_array_equal(other.work.trainer.losses, tab.work.trainer.losses)


def test_a_link_names_the_file_that_it_needs(tab, open_tab):
    tab.upload({"fruit.csv": samples.table()})
    tab.choose("Target", "colour")
    tab.click("ReLU relu1")
    tab.click("Remove")
    other = open_tab(link=link_of(tab))
    other.click("Train")
    assert "needs the file 'fruit.csv'" in other.notices[0]
    other.upload({"renamed.csv": samples.table()})
    assert other.work.recipe == tab.work.recipe and other.work.data.classes == ["green", "yellow"]


def test_a_broken_link_gets_a_message_and_the_work_stays(tab):
    tab.click("One step")
    before, good = tab.work.recipe, tab.work.recipe.to_json()
    links = {
        before.to_link()[:-12]: "cut short",
        "share=%%%é": "damaged",
        "something": "not one of",
        packed([1]): "no format",
        packed(good | {"format": 3}): "format 3",
        packed(good | {"phases": [{"until": 9, "settings": {"seed": 1}}]}): "damaged",
        packed(good | {"phases": [{"until": 9, "settings": {"steps": 8}}]}): "damaged",
        packed(good | {"data": {}}): "damaged",
        packed(good | {"model": {"layers": [3]}}): "a layer is",
        packed(good | {"settings": {"lr": "x"}}): "“Learning rate” must be",
        packed(good | {"data": good["data"] | {"name": "nothing"}}): "no built-in",
        packed(good | {"padding": " " * 2**22}): "damaged",
    }
    for link, message in links.items():
        tab.open_link(link)
        assert message in tab.notices[-1], link[:60]
        assert (tab.work.recipe, tab.step) == (before, 1)


@pytest.mark.parametrize(
    "layer",
    [
        {"type": samples.MARKUP},
        {
            "type": "Linear",
            "out_features": {"a": []},
            "bias": [],
            "repeat": "x",
            "from": [{}],
            "lr_factor": None,
        },
        {"type": "GPT", "n_embd": None, "positions": []},
        {"share": "nothing"},
        {"type": "Residual"},
    ],
)
def test_a_links_wrong_layer_is_marked_and_can_be_edited(tab, layer):
    tab.open_link(packed(tab.work.recipe.to_json() | {"model": {"layers": [layer | {"name": "odd"}]}}))
    labels = (each[1].get("aria-label", "") for each in tab.elements())
    tab.click(next(label for label in labels if label.endswith("odd in the diagram")))
    tab.click("All arguments")
    tab.click("Diagram")
    assert tab.all("mistake")
    tab.click("Remove")
    assert not tab.work.design.layers


def test_a_reload_brings_back_the_file_the_weights_and_earlier_runs(tab, open_tab):
    tab.train(3)
    tab.upload({"fruit.csv": samples.table()})
    tab.train(20)
    tab.fill("Stop at step", 30)
    again = open_tab(storage=dict(tab.storage))
    assert (again.step, again.work.recipe) == (20, tab.work.recipe)
    assert [each.step for each in again.work.training.earlier] == [3]
    for each in (tab, again):
        each.click("Train")
    np.testing.assert_array_equal(again.work.trainer.losses, tab.work.trainer.losses)


def test_a_reload_after_an_edit_does_not_bring_back_the_old_weights(tab, open_tab):
    tab.train(3)
    tab.click("Add a neuron in linear1")
    again = open_tab(storage=tab.storage)
    assert again.step == 0 and again.work.model.linear1.out_features == 13


def test_storage_that_is_full_gives_one_warning_and_a_download(open_tab):
    tab = open_tab(storage_problem="it is full")
    assert not tab.notices
    tab.train(3)
    tab.click("One step")
    assert len(tab.notices) == 1 and "it is full" in tab.notices[0]
    tab.click("Download the run")
    assert Run.open(tab.downloads["spiral-run.zip"]).step == 4


@pytest.mark.parametrize(
    "text, message", [('{"format": 3}', "format 3"), ('{"format": 1}', "damaged"), ("{", "damaged")]
)
def test_kept_work_that_cannot_be_read_is_named_and_left_alone(open_tab, text, message):
    tab = open_tab(storage={"work": text})
    assert "cannot be opened" in tab.notices[0] and message in tab.notices[0]
    tab.train(2)
    assert tab.storage["old", "work"]["text"] == text and tab.work.choice.name == "spiral"


def test_format_1_of_links_and_storage_still_opens(open_tab):
    linked = open_tab(link=(FIXTURES / "link-format-1.txt").read_text().strip())
    kept = open_tab(storage={"work": (FIXTURES / "work-format-1.json").read_text()})
    for tab in (linked, kept):
        assert (tab.work.choice.name, tab.work.data.input_shape, tab.work.settings.lr) == (
            "moons",
            (3,),
            0.05,
        )
        assert tab.work.model.linear1.out_features == 13 and not tab.notices
    assert kept.work.training.earlier[0].step == 3


@pytest.mark.parametrize("task", ["regression", "forecast"])
def test_a_yearly_table_is_read_as_its_saved_model_needs_it(tab, open_tab, task):
    files = {
        "years.csv": "\n".join(["year,rate", *(f"{1980 + n},{n * 7 % 11}.5" for n in range(40))]).encode()
    }
    tab.upload(files)
    tab.click("How it was read")
    tab.choose("Task", task)
    saved = tab.work.recipe.to_json()
    saved["data"]["options"].pop("task", None)  # as in format 1, where regression was the default
    linked = open_tab(link=packed(saved))
    linked.upload(files)
    assert (linked.work.data.task, linked.work.design) == (task, tab.work.design)
    linked.train(2)


def test_a_run_of_format_1_goes_on_with_the_split_that_it_had(tab):
    files = {"set/a_train.csv": samples.table(), "set/holdout.csv": samples.table() + b"\n"}
    data = pw.data.load([pw.data.Upload(*each) for each in files.items()], split="random")
    trainer = pw.Trainer(None, data, steps=6)
    trainer.fit(3, progress=False)
    about = trainer.checkpoint.data
    del about["warnings"], about["origin"]["options"]["split"]
    tab.upload({"old.zip": trainer.checkpoint.to_zip()})
    tab.upload(files)
    assert (tab.step, tab.work.data.hash) == (3, data.hash)
    assert np.array_equal(tab.work.data.train.inputs, data.train.inputs)


def test_a_run_and_every_export_download_and_the_run_opens_without_its_data(tab, open_tab):
    tab.upload({"fruit.csv": samples.table()})
    tab.train(40)
    tab.click("Save")
    buttons = [node[1]["aria-label"] for node in tab.elements(tab.find("offers")[2]) if node[0] == "button"]
    assert len(buttons) == 1 + len(export.FORMATS)
    downloads = []
    for name in buttons:
        tab.click(name)
        downloads.append(tab.downloads.popitem()[1])
    assert len(set(downloads)) == len(buttons)

    other = open_tab()
    other.upload({"anything.zip": downloads[0]})
    other.fill("length", 30)
    assert other.step == 40 and other.text("verdict") == "fruitmelon"
    other.upload({"fruit.csv": samples.table()})
    other.train(45)
    np.testing.assert_array_equal(other.work.trainer.losses[:40], tab.work.trainer.losses)


def test_following_a_run_until_the_visitor_takes_over(open_tab, tmp_path):
    (data := tmp_path / "fruit.csv").write_bytes(samples.table())
    (out := tmp_path / "run").mkdir()
    tab = open_tab(followed=out)
    assert "Waiting" in tab.text("pace")
    trainer = pw.Trainer(None, data, out=out, steps=30)
    for step in (10, 20):
        trainer.fit(step, progress=False)
        tab.until(lambda: tab.step == trainer.step and tab.all("Confusion matrix"))
    tab.click("Train")
    assert (tab.step, Run.open(out).step, tab.work.following) == (30, 20, None)
