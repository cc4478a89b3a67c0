"""The default model's error on unseen rows of tables, beside gradient boosting and ridge regression.

Each split hides a fifth of the rows from all three. The peers train on all the others, and we hold out a
fifth of those for validation, as `train` does. Needs scikit-learn and pandas. FOLDER holds seaborn's
mpg.csv, taxis.csv, penguins.csv and titanic.csv.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tables
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pytensor_wgpu as pw
from pytensor_wgpu.training import Predictor


def regressions(folder: Path) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """Each with its name and its target. The taxis' `total` is the sum of the targets, so it is left out."""
    taxis = pd.read_csv(folder / "taxis.csv", parse_dates=["pickup", "dropoff"]).drop(columns="total")
    yield "mpg", pd.read_csv(folder / "mpg.csv"), "mpg"
    yield "taxis, fare", taxis.drop(columns="tip"), "fare"
    yield "taxis, tip", taxis, "tip"
    yield (
        "penguins, body mass",
        pd.read_csv(folder / "penguins.csv").dropna(subset="body_mass_g"),
        "body_mass_g",
    )
    made = {
        "load_diabetes": datasets.load_diabetes(return_X_y=True),
        "make_friedman1": datasets.make_friedman1(2000, noise=1, random_state=1),
        "make_regression": datasets.make_regression(1000, 20, n_informative=8, noise=20, random_state=1),
    }
    for name, (inputs, targets) in made.items():
        yield f"`{name}`", pd.DataFrame(inputs).add_prefix("x").assign(target=targets), "target"


def ours(known: pd.DataFrame, unseen: pd.DataFrame, target: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        known.to_csv(Path(folder, "known.csv"), index=False)
        unseen.drop(columns=target).to_csv(Path(folder, "unseen.csv"), index=False)
        trainer = pw.Trainer(None, pw.data.load(Path(folder, "known.csv"), target=target))
        trainer.fit(progress=False)
        return np.array(Predictor(trainer.checkpoint).predict(Path(folder, "unseen.csv"))[target])


def peers(table: pd.DataFrame, known: pd.Index, unseen: pd.Index, target: str) -> Iterator[np.ndarray]:
    """Boosting on categories and on one-hot columns, and ridge. A date gives a time and an hour."""
    inputs = table.drop(columns=target)
    for name in inputs.select_dtypes("datetime"):
        inputs[f"{name} hour"] = inputs[name].dt.hour
        inputs[name] = (inputs[name] - inputs[name].min()).dt.total_seconds()
    labels = inputs.select_dtypes(exclude="number").columns
    inputs = inputs.astype(dict.fromkeys(labels, "category"))
    inputs = inputs.drop(
        columns=[name for name in labels if inputs[name].nunique() > 255]
    )  # boosting's limit
    one_hot = pd.get_dummies(inputs).astype(float)
    ridge = make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV(np.logspace(-2, 4, 13)))
    boosting = HistGradientBoostingRegressor(random_state=0)
    for model, columns in [(boosting, inputs), (boosting, one_hot), (ridge, one_hot)]:
        yield model.fit(columns.loc[known], table[target][known]).predict(columns.loc[unseen])


def splits(table: pd.DataFrame, count: int) -> list[tuple[pd.Index, pd.Index]]:
    return [tuple(train_test_split(table.index, test_size=0.2, random_state=seed)) for seed in range(count)]


def errors(table: pd.DataFrame, target: str, count: int) -> tuple[float, float, float]:
    """Root mean squared errors, averaged over the splits: ours, the better boosting's, and ridge's."""
    found = []
    for known, unseen in splits(table, count):
        predictions = [
            ours(table.loc[known], table.loc[unseen], target),
            *peers(table, known, unseen, target),
        ]
        found.append([np.sqrt(np.mean((each - table[target][unseen]) ** 2)) for each in predictions])
    own, *boosting, ridge = np.mean(found, 0)
    return own, min(boosting), ridge


def titanic_accuracy(folder: Path, count: int) -> float:
    """Without `alive`, which is the target in words."""
    table = pd.read_csv(folder / "titanic.csv").drop(columns="alive")
    hits = [
        ours(table.loc[known], table.loc[unseen], "survived").astype(int) == table["survived"][unseen]
        for known, unseen in splits(table, count)
    ]
    return float(np.mean(hits))


if __name__ == "__main__":
    parser = tables.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    rows, ratios = [], []
    for name, table, target in regressions(args.folder):
        own, boosting, ridge = errors(table, target, args.splits)
        ratios.append(own / min(boosting, ridge))
        rows.append([name, *(f"{each:.4g}" for each in (own, boosting, ridge)), f"{ratios[-1]:.2f}"])
    rows.append(["Mean", "", "", "", f"{np.mean(ratios):.2f}"])
    heading = ["Table", "Our default", "Boosting", "Ridge", "Ours / the better"]
    tables.publish(tables.markdown(heading, rows), args.write)
    print(f"Titanic: accuracy {titanic_accuracy(args.folder, args.splits):.1%}")
