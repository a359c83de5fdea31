"""`mirrorlab fit` from start to end, beside a plain scikit-learn script that cross-validates ridge and lasso.

python -m benchmarks.fit [ROWSxFEATURES ...]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import race, show

SIZES = ["60x400", "600x400", "60x4000", "600x4000"]
MIRRORLAB = "from mirrorlab.app.cli import main; main()"
PLAIN = """
import numpy as np, pandas as pd
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
X = pd.read_csv("table.csv")
y = X.pop("y")
for model in (RidgeCV(np.logspace(-6, 6, 43)), LassoCV()):
    print(np.sqrt(np.mean((cross_val_predict(model, X, y, cv=KFold(5, shuffle=True, random_state=0)) - y) ** 2)))
"""


def write_table(path: Path, rows: int, features: int) -> None:
    """Neighbouring features are correlated, as in spectra, and ten of them make the target."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, features))
    for column in range(1, features):
        X[:, column] = 0.9 * X[:, column - 1] + 0.44 * X[:, column]
    y = X[:, random.choice(features, 10)] @ random.normal(size=10) + 0.3 * random.normal(size=rows)
    header = ",".join(["y", *(f"x{column}" for column in range(features))])
    np.savetxt(path, np.column_stack([y, X]), "%.6f", ",", header=header, comments="")


def main() -> None:
    fit = [MIRRORLAB, "fit", "table=table.csv", "target=y", "potential=l1", "overwrite=true"]
    commands = {
        "mirrorlab fit": fit,
        "scikit-learn script": [PLAIN],
        "mirrorlab predict": [MIRRORLAB, "predict", "model=fit", "table=table.csv", "overwrite=true"],
    }
    rows = []
    for size in sys.argv[1:] or SIZES:
        samples, features = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder, "table.csv"), samples, features)
            run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
            contenders = {name: partial(run, [sys.executable, "-c", *words]) for name, words in commands.items()}
            times = race(contenders, rounds=3 if samples * features < 10**6 else 1)
        rows.append([f"{samples} × {features}", *(f"{seconds:.2f}" for seconds in times.values())])
    show("Seconds, with Python's start and imports", ["Table", *commands], rows, "cpu")


if __name__ == "__main__":
    main()
