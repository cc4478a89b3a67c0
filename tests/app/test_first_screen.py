"""Training on the plane: the buttons, the settings, the pictures, and earlier runs."""

import base64
import re
import weakref

import numpy as np
import pytest

import pytensor_wgpu as pw
from app.page import FAST_FRAME
from app.panels.results.boundary import Boundary
from app.state.training import SLOWED_SPEED
from pytensor_wgpu.backends import compile_progress
from pytensor_wgpu.errors import DeviceError
from pytensor_wgpu.training import pacing
from pytensor_wgpu.training.history import History


def assert_losses_are_those_of_a_plain_trainer(tab):
    alone = pw.Trainer(tab.work.spec, tab.work.data, **tab.work.settings.to_dict())
    alone.fit(progress=False)
    np.testing.assert_array_equal(alone.losses, tab.work.trainer.losses)


def picture(tab, label):
    return tab.find(label)[1]["paint"]


def test_one_click_learns_the_spiral_and_the_boundary_shows_it(tab):
    assert tab.text("status-line") == "step 0 · loss – · CPU"
    tab.click("Train")
    assert re.fullmatch(r"step 2000 · loss 0\.\d+ · CPU", tab.text("status-line"))
    assert float(re.search(r"([\d.]+)%", tab.text("scores"))[1]) >= 95

    plane = picture(tab, "The plane")
    colours = np.frombuffer(base64.b64decode(plane["cells"]), np.uint8).reshape(plane["size"]) >> 5
    x, y, shade = np.frombuffer(base64.b64decode(plane["train"]), "<u2").reshape(-1, 3).T
    assert (colours[y // 1024, x // 1024] == shade >> 5).mean() > 0.95

    columns = picture(tab, "network")["columns"]
    assert [each["count"] for each in columns] == [2, 12, 8, 2]
    edges = np.frombuffer(base64.b64decode(columns[2]["weights"]), np.uint8).reshape(8, 12)
    assert ((edges >> 5) == (tab.work.model.linear2.weight.detach().numpy() > 0)).all()


def test_the_page_changes_no_result(tab):
    tab.train(60)
    assert_losses_are_those_of_a_plain_trainer(tab)


def test_step_pause_go_on_and_reset(tab):
    tab.click("One step")
    assert tab.step == 1
    tab.train(30)
    tab.click("Train")
    assert (tab.step, tab.work.settings.steps) == (60, 60)
    tab.start()
    tab.click("Pause")
    assert tab.step == tab.work.training.run.step > 60
    tab.click("Reset")
    assert tab.step == 0
    assert "Run 1the same as now" in tab.text("earlier")


@pytest.mark.parametrize("button", ["Train", "One step"])
def test_reset_drops_a_first_step_that_is_still_on_its_way(tab, monkeypatch, button):
    receive = History.extend

    def reset_then_receive(history, losses):
        monkeypatch.setattr(History, "extend", receive)
        tab.work.training.reset()
        receive(history, losses)

    monkeypatch.setattr(History, "extend", reset_then_receive)
    tab.click(button)
    tab.until(lambda: History.extend is receive and tab.work.training.is_idle)
    tab.rest()
    assert (tab.step, tab.work.history.undone, tab.work.training.earlier) == (0, [], [])
    tab.train(5)
    assert_losses_are_those_of_a_plain_trainer(tab)


def test_rate_and_penalties_apply_while_it_runs_and_other_settings_start_anew(tab):
    tab.start()
    trainer = tab.work.trainer
    tab.fill("Learning rate", "0.002")
    tab.fill("L2 penalty", "0.5")
    tab.until(lambda: trainer.optimizer.param_groups[0]["weight_decay"] == 0.5)
    assert tab.work.trainer is trainer and trainer.optimizer.param_groups[0]["lr"] == 0.002
    tab.fill("Batch size", 8)
    assert tab.step == 0 and tab.work.trainer.settings.batch_size == 8
    assert "batch size 32" in tab.text("earlier")


@pytest.mark.parametrize(
    "label, typed", [("Learning rate", "fast"), ("Batch size", "0"), ("Stop at step", "1.5")]
)
def test_a_bad_setting_is_refused_and_the_run_stays(tab, label, typed):
    tab.click("One step")
    before = tab.work.settings
    tab.fill(label, typed)
    assert "must be" in tab.notices[0]
    assert (tab.work.settings, tab.step) == (before, 1)


def test_freezing_a_trained_layer_keeps_the_weights_until_reset(tab):
    first = tab.work.model.linear1.weight.detach().numpy().copy()
    tab.train(10)
    trained = tab.work.training.run.weights["linear1.weight"]
    tab.click("Linear linear1")
    tab.fill("Frozen", True)
    tab.train(5)
    np.testing.assert_array_equal(tab.work.training.run.weights["linear1.weight"], trained)
    tab.click("Reset")
    np.testing.assert_array_equal(tab.work.model.linear1.weight.detach().numpy(), first)


def test_an_earlier_run_comes_back_with_its_weights(tab):
    tab.train(20)
    weights = tab.work.training.run.weights
    tab.click("Add a neuron in linear1")
    tab.click("Compare runs")
    assert "linear1 out features 12" in tab.text("Runs")
    tab.click("Go back to run 1")
    assert tab.step == 20
    np.testing.assert_array_equal(tab.work.model.linear1.weight.detach().numpy(), weights["linear1.weight"])


def test_a_long_run_that_a_slip_ends_is_offered_back(tab, monkeypatch):
    monkeypatch.setattr("app.state.training.LONG_RUN", 0)
    tab.train(4)
    tab.fill("Batch size", 3)
    tab.click("Go back to it")
    assert (tab.step, tab.work.settings.batch_size) == (4, 32)
    assert not tab.notices and not tab.work.training.earlier


def test_divergence_pauses_explains_and_goes_on_from_good_weights(tab):
    tab.click("hills")
    tab.choose("Optimizer", "SGD")
    tab.train(20)
    tab.fill("Learning rate", 1000)
    tab.train(200)
    assert re.search(r"diverged at step \d+.*layer '\w+'.*from step 20", tab.notices[0])
    assert tab.step == 20 and tab.all("Train")
    tab.click("Go on from step 20 at rate 0.03")
    assert tab.step == 200 and not tab.notices


def test_features_and_layers_change_from_the_first_screen(tab):
    tab.click("xy")
    tab.click("Add a hidden layer")
    columns = picture(tab, "network")["columns"]
    assert [each["count"] for each in columns] == [3, 12, 8, 8, 2]
    tab.click("blobs")
    columns = picture(tab, "network")["columns"]
    assert [each["count"] for each in columns] == [3, 12, 8, 8, 3]
    assert columns[0]["names"] == ["x", "y", "xy"]


def test_drawn_points_train_and_travel_in_a_link(tab, open_tab):
    tab.click("drawn")
    tab.act("The plane", "points", [[0.1, y / 10] for y in range(1, 9)])
    tab.click("Train")
    assert "two classes" in tab.notices[0]
    tab.click("Class 2")
    tab.act("The plane", "points", [[0.9, y / 10] for y in range(1, 9)])
    tab.train(40)
    assert tab.work.trainer.report()["val_accuracy"] == 1
    tab.click("Rub out")
    tab.act("The plane", "points", [[0.9, 0.1]])
    assert len(tab.work.choice.options["points"]) == 15
    assert open_tab(link=tab.work.recipe.to_link()).work.data.hash == tab.work.data.hash


def test_every_control_has_a_name_and_a_line_of_help(tab):
    for opener in (
        "Linear linear1",
        "All arguments",
        "Add layers",
        "Python",
        "More settings",
        "Share",
        "Save",
        "Open",
    ):
        tab.click(opener)
        for tag, given, children in tab.elements():
            if tag in ("button", "input", "select") and given.get("type") != "file":
                assert given.get("help"), (opener, given)
                assert given.get("aria-label") or tab._text(children) or given["type"] == "checkbox", given


def test_tabs_are_independent_and_a_closed_one_frees_its_model(open_tab):
    one, other = open_tab(), open_tab()
    one.start()
    assert other.step == 0
    model = weakref.ref(one.work.model)
    one.close()
    other.train(5)
    other.until_freed(model)
    assert other.step == 5


def test_an_oversized_model_is_refused_on_its_layer(open_tab):
    greedy, other = open_tab(), open_tab()
    for name in ("linear1", "linear2"):
        greedy.work.selected = None
        greedy.click(f"Linear {name}")
        greedy.fill("out_features", 100_000)
    assert "memory budget" in greedy.text("mistake") and greedy.work.review.mistake.path == "linear2"
    greedy.click("Train")
    assert "memory budget" in greedy.notices[0] and greedy.work.trainer is None
    other.train(5)
    assert other.step == 5


def test_the_count_of_shaders_is_shown_below_the_status_line(open_tab, monkeypatch):
    async def compile_some(**counts):
        await tab.work.off_loop(lambda: compile_progress.compile_progress.get().update(**counts))

    monkeypatch.setattr(compile_progress, "DELAY", 0)
    tab, other = open_tab(), open_tab()
    line = tab.text("status-line")
    tab.run(compile_some(added=40, done=11))
    assert (tab.text("status-line"), tab.text("pace")) == (line, "Compiling shaders 12 of 40")
    assert other.text("pace") == "Ready"
    tab.run(compile_some(done=29))
    assert tab.text("pace") == "Ready"


@pytest.mark.long
@pytest.mark.parametrize("a_view_notices_first", [False, True])
def test_training_goes_on_after_a_lost_device(webgpu, tab, a_view_notices_first):
    async def lose_device():
        tab.work.device._backend.device.destroy()
        if a_view_notices_first:
            await tab.work.training.prepare()

    tab.click("Remove a hidden layer")
    tab.click("Remove a hidden layer")
    tab.train(5)
    tab.run(tab.work.change_device("webgpu", {"max-texture-dimension-2d": 2044}))  # a device of its own
    assert re.fullmatch(r"step 5 · loss [\d.]+ · WebGPU \(.+\)", tab.text("status-line"))
    tab.start()
    tab.until(lambda: tab.work.training.run.step >= 100)
    tab.run(lose_device())
    tab.until(lambda: tab.notices)
    resumed = int(re.search(r"GPU was lost.* step (\d+)", tab.notices[0])[1])
    tab.until(lambda: tab.step > resumed + 40)
    tab.click("Pause")
    assert resumed >= 100 and len(tab.notices) == 1


@pytest.mark.parametrize("is_rehoused", [False, True])
def test_a_view_fails_in_silence_only_if_the_run_has_left_its_device(tab, monkeypatch, is_rehoused):
    async def probe(view):
        monkeypatch.undo()
        if is_rehoused:
            tab.work.training.release_device()
        raise DeviceError("too late")

    async def look_again():
        monkeypatch.setattr(Boundary, "probe", probe)
        tab.work.touch("pause")

    tab.train(5)
    tab.run(look_again())
    assert tab.notices == ([] if is_rehoused else ["Too late."])


def test_a_slowed_run_has_news_for_each_frame_however_fast_its_device(tab, monkeypatch):
    monkeypatch.setattr(pacing, "BURST", 60)
    tab.work.training.is_slowed, heard = True, [0]
    tab.work.on("step", lambda: heard.append(tab.work.training.step))
    tab.train(150)
    assert heard[-1] == 150
    assert np.diff(heard).max() <= SLOWED_SPEED * FAST_FRAME
