"""The scores that the page shows are the trainer's, with what they are from."""

import csv
import io

from pytensor_wgpu import data
from pytensor_wgpu.files.csv import as_csv
from pytensor_wgpu.training import Predictor

from . import samples


def test_scores_by_class_and_the_download_of_predictions(tab):
    tab.upload({"fruit.csv": samples.table()})
    tab.train(40)
    assert "On 24 examples" in tab.text("scores") and "balanced 100.0%" in tab.text("scores")
    tab.click("Classes")
    assert tab.text("Scores by class").endswith("melon12100.0%100.0%plum12100.0%100.0%")
    tab.click("Try a row")
    new = b"note,length,colour,fruit\n007,29,green,plum\n,,,\n=1,6,green,\n"
    tab.upload({"new.csv": new}, "Predict a file")
    expected = Predictor(tab.work.training.run).predict(data.Upload("new.csv", new), on_warning=print)
    assert tab.downloads["fruit-predictions.csv"].decode() == as_csv(expected)
    first, _, last = csv.DictReader(io.StringIO(as_csv(expected)))
    assert (first["note"], first["fruit"], last["note"], last["row"]) == ("007", "melon", "'=1", "3")


def test_errors_stand_beside_the_baselines(tab):
    rows = "".join(f"{row % 17 / 4},{row * 37 % 101 / 2 + 50} kg\n" for row in range(80))
    tab.upload({"loads.csv": f"x,target\n{rows}".encode()})
    tab.train(10)
    tab.click("Errors")
    report, shown = tab.work.trainer.report(), tab.text("breakdown")
    assert f"model{report['last_val_mae']:.4g} kg{report['last_val_rmse']:.4g} kg" in shown
    assert f"baseline (mean){report['baseline']['mae']:.4g} kg" in shown


def test_a_class_that_is_never_predicted_is_called_out(tab):
    rows = "".join(f"{row % 2},{'rare' if row % 20 < 2 else 'usual'}\n" for row in range(200))
    tab.upload({"cases.csv": f"x,label\n{rows}".encode()})
    tab.train(40)
    assert "It never predicts 'rare'." in tab.text("scores")
