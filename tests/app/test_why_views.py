"""The views under Why, and the other inspectors on an encoder. tests/inspection checks their numbers."""

import base64

import numpy as np

from app.state import DataChoice
from app.state.chosen_example import explain_picture
from app.views import inspection_of
from pytensor_wgpu.inspection import Inspector

from ..models import tiny_bert
from . import samples
from .test_encoders import models  # noqa: F401 (a fixture)


def painted(tab, name, field, dtype):
    return np.frombuffer(base64.b64decode(tab.all(name)[0][1]["paint"][field]), dtype)


def test_a_picture_is_chosen_in_each_way_and_followed_through_the_views(tab):
    tab.upload(files := samples.images())
    tab.fill("Learning rate", 1e-9)  # so that it makes mistakes
    tab.train(1)
    inspector, data = Inspector(tab.work.trainer), tab.work.data
    name = next(x[1]["aria-label"] for x in tab.all("cover") if x[1]["aria-label"].startswith("Explain"))
    tab.click(name)
    index = tab.work.layout.example.index
    assert data.validation.names[index].endswith(name.removeprefix("Explain ")) and tab.all("alarm")
    assert tab.text("origin") == f"Weights of step 1 · held-out image {index + 1} of 8"
    tab.choose("Evidence for", "level")
    heat = tab.loop.run_until_complete(inspector.heat_map(index, "level")).heat.ravel()
    np.testing.assert_allclose(
        painted(tab, "heat", "cells", np.int8), 127 * heat / np.abs(heat).max(), atol=1
    )

    tab.upload({"mine.png": files["level/1.png"]}, "Open a picture")
    assert tab.text("origin").endswith("mine.png") and "Actual" not in tab.text("answer")
    tab.upload({"broken.png": b"no picture"}, "Open a picture")
    assert "broken.png" in tab.notices[-1] and tab.text("origin").endswith("mine.png")

    tab.click("Nearest")
    frame = data.preprocessor.pixels(data.train.inputs[5])
    tab.loop.call_soon(explain_picture, tab.work, frame)
    tab.until(lambda: tab.text("origin").endswith("the camera's picture"))
    assert tab.text("Nearest examples").startswith(data.classes[data.train.targets[5]] + "1.00")

    tab.click("Map")
    points = painted(tab, "examples", "points", "<u2").reshape(-1, 5)
    assert (points[:, 4] & 1).tolist() == [0] * 32 + [1] * 8 and points[32 + index, 4] == 3
    label = "Map of 32 training and 8 held-out examples"
    tab.act(label, "point", 33, False)
    assert "held-out image 2 of 8" in tab.text("present") and "camera" in tab.text("origin")
    tab.act(label, "point", 4, True)
    assert tab.text("origin").endswith("training image 5 of 32")
    tab.run(tab.work.choose_data(DataChoice("wine")))
    assert not tab.all("Why") and not tab.all("Why?") and tab.work.layout.example.index == 0


def test_a_text_encoder_shows_its_words_and_folds_its_frozen_layers(tab):
    tab.upload({"reviews.csv": tiny_bert.reviews_csv(40).encode()})
    tab.click("Use MiniLM (87 MiB download)")
    tab.train(20)
    tab.click("Why?")
    tab.fill("Text to explain", text := f"tasty soup, rude waiter {samples.MARKUP}")
    tab.choose("Evidence for", "pos")
    assert tab.text("The text") == text
    assert "tasty" in tab.text("For pos") and "rude" in tab.text("Against pos")
    tab.click("Another")
    tab.click("Nearest")
    assert "among 32 training examples" in tab.text("inside") and " was " in tab.text("Nearest examples")

    tab.click("Depth")
    assert "blocks.0frozen" in tab.text("Sizes by depth") and "fc1" not in tab.text("Sizes by depth")
    tab.click("blocks.1")
    tab.click("fc1")
    assert inspection_of(tab.work).path == "encoder.blocks.1.fc1"
    assert "Frozen" in tab.text("frozen-note") and "No gradient" not in tab.text("inside")


def test_a_view_that_is_closed_stops_reading(tab, monkeypatch):
    tab.run(tab.work.choose_data(DataChoice("digits")))
    passes, probe = [], Inspector._dated_probe

    def close_meanwhile(*arguments):
        passes.append(1)
        tab.work.layout.stage = "Diagram"
        return probe(*arguments)

    monkeypatch.setattr(Inspector, "_dated_probe", close_meanwhile)
    inspection_of(tab.work).open("nearest")
    tab.click("Inspect")
    assert passes == [1, 1] and not inspection_of(tab.work).current._probes


def test_an_amount_from_two_texts_is_explained_in_each_view(tab):
    tab.upload({"scores.csv": tiny_bert.mixed_csv(40).encode()})
    tab.train(2)
    tab.click("Why?")
    tab.choose("Column", "cons")
    assert tab.text("The text") == (tab.work.data.validation.rows[0]["cons"] or "The text is empty.")
    assert "Raises score" in tab.text("inside")
    for title in ("Nearest", "Map"):
        tab.click(title)
        assert "Actual" in tab.text("present")
    assert len(set(painted(tab, "examples", "points", "<u2")[2::5])) > 10
