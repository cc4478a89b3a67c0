"""Pictures with a table beside them, from the upload to the predictions."""

import csv
import io

import numpy as np
from PIL import Image


def shaded_pictures():
    files, rows = {}, ["file,shade,kind"]
    for n in range(40):
        Image.fromarray(np.full((8, 8), n / 100, np.float32)).save(content := io.BytesIO(), "TIFF")
        files[f"set/images/{n}.tif"] = content.getvalue()
        rows.append(f"{n}.tif,{n + 0.5},{'dark' if n < 20 else 'light'}")
    return files | {"set/about.csv": "\n".join(rows).encode()}


def test_an_amount_is_learnt_from_float_pictures(tab):
    tab.upload(files := shaded_pictures())
    assert tab.work.data.classes == ["dark", "light"]
    tab.click("How it was read")
    tab.choose("Target", "shade")
    tab.click("Close")
    tab.train(80)
    assert tab.all("Predicted against actual") and tab.work.trainer.report()["val_r2"] > 0.9
    tab.click("Draw")
    tab.upload(files, "Predict images")
    rows = list(csv.DictReader(io.StringIO(tab.downloads["set-predictions.csv"].decode("utf-8-sig"))))
    assert [row["file"] for row in rows] == [f"{n}.tif" for n in range(40)]
    np.testing.assert_allclose([float(row["shade"]) for row in rows], np.arange(40) + 0.5, atol=6)
