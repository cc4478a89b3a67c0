"""What the default model makes of a table, and the layer and inputs that it has for that."""

import numpy as np
import pandas as pd
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import export, models, nn
from pytensor_wgpu.training import Predictor
from tests.export.running import run_onnx, session_of


def upload(table):
    return pw.data.Upload("a.csv", table.to_csv(index=False).encode())


def trained(table, **settings):
    trainer = pw.Trainer(None, pw.data.load(upload(table), target="y"), device="cpu", **settings)
    trainer.fit(progress=False)
    return trainer.checkpoint


def rides(count, seed):
    """The fare follows from a ride's length alone, which is tiny beside the spread of its times."""
    random = np.random.default_rng(seed)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 3 * 10**7, count), "s")
    minutes = random.integers(2, 60, count)
    return pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(minutes, "min"), "y": 3 + minutes / 2}
    )


def test_each_bin_holds_its_part_of_a_number():
    layer = models.PiecewiseLinear(2, bins=4, bound=2)
    with pw.no_grad():
        layer.weight[1] = 2
    found = layer(pw.tensor([[1.5, -9.0], [0.0, -0.25]])).tolist()
    assert found == [[1.5, -9, 0, 0, 1, 0.5, -2, -2, 0, 0], [0, -0.25, 0, 0, 0, 0, 0, -0.5, 0, 0]]
    with pytest.raises(pw.Error, match=r"expected \(\.\.\., 2\)"):
        layer(pw.zeros(1, 3))


def test_a_line_is_fitted_to_its_noise_among_columns_that_tell_nothing():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1400, 12))).add_prefix("x")
    clean = 5 * table.x0 - 3 * table.x1
    run = trained(table.assign(y=clean + random.normal(size=1400))[:400])
    found = np.array(Predictor(run).predict(upload(table[400:]))["y"])
    assert np.sqrt(np.mean((found - clean[400:]) ** 2)) < 0.35  # the noise is 1


def test_the_time_between_two_dates_is_an_input_also_in_onnx():
    run, new = trained(rides(300, 0)), rides(50, 1)
    new.loc[0, "start"] = pd.NaT
    found = np.array(Predictor(run).predict(upload(new.drop(columns="y")))["y"])
    assert np.abs(found - new.y)[1:].max() < 1  # fares are from 4 to 33
    dates = np.stack([(new[name] - pd.Timestamp(0)).dt.total_seconds() for name in ("start", "end")], 1)
    (exported,) = run_onnx(session_of(export.export(run, "onnx").content), dates)
    np.testing.assert_allclose(exported.reshape(-1), found, rtol=1e-4)


def test_dates_that_are_far_apart_add_no_input():
    table = rides(300, 0)
    widths = [
        pw.data.load(upload(table.assign(end=end)), target="y").input_shape[0]
        for end in (table.end, rides(300, 1).end)
    ]
    assert widths[0] == widths[1] + 1


def test_a_model_of_your_own_gets_no_l1_penalty():
    amounts = pw.data.load(upload(rides(60, 0)), target="y")
    assert pw.Trainer(None, amounts).settings.l1 > 0
    assert pw.Trainer(nn.Linear(*amounts.input_shape, 1), amounts).settings.l1 == 0


def test_only_words_are_dropped():
    phrases = [f"it was a {word} film on day {n}" for n in range(30) for word in ("good", "bad")]
    words = pd.DataFrame({"words": phrases, "y": ["yes", "no"] * 30})
    for table, drops in ((words, True), (words.assign(length=np.arange(60) % 7 / 2), False)):
        model = pw.Trainer(None, pw.data.load(upload(table), target="y", types={"words": "text"})).model
        assert any(isinstance(each, nn.Dropout) for each in model.modules()) == drops


def test_one_far_value_in_a_wide_table_moves_a_prediction_only_so_far():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 130))).add_prefix("x")
    run, new = (
        trained(table.assign(y=table.x0 + table.x1), steps=60),
        table.iloc[[0] * 3].assign(x0=[0, 9, 900]),
    )
    with pytest.warns(UserWarning, match="x0"):
        usual, far, farther = Predictor(run).predict(upload(new))["y"]
    assert usual + 3 < far == pytest.approx(farther)
    (exported,) = run_onnx(session_of(export.export(run, "onnx").content), new.to_numpy(np.float32))
    np.testing.assert_allclose(exported.reshape(-1), [usual, far, farther], rtol=1e-4, atol=1e-5)
