"""`mirrorlab fit` and `mirrorlab predict`."""

import csv
import json
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, shell
from sklearn.datasets import load_iris
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import KFold

from mirrorlab import PNorm
from mirrorlab.app.commands.fit import fit, predict
from mirrorlab.errors import InputError
from mirrorlab.linear import MirrorClassifier, MirrorRegressor
from mirrorlab.tabular import baselines, mirror
from mirrorlab.tabular.cross_validation import CrossValidation, Dataset, Score, find_groups
from mirrorlab.tabular.model import Model
from mirrorlab.tabular.page import feature_axis, verdict
from mirrorlab.tabular.reading.numerals import Notation
from mirrorlab.tabular.samples import Samples
from mirrorlab.tabular.settings import OUTPUTS, FitSettings

FIT = ["table=train.csv", "target=octane"]


@pytest.fixture(autouse=True)
def spectra(tmp_path, monkeypatch):
    """Thirty rows as R writes them, of which train.csv has 24 and new.csv the rest."""
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(30, 40))
    frame = pd.DataFrame(X, index=range(1, 31), columns=[f"NIR.{900 + 2 * k} nm" for k in range(40)])
    frame.insert(0, "octane", 87 + 2 * X[:, 3] - X[:, 7] + 0.1 * X[:, 20:].sum(axis=1))
    for name, rows in (("train.csv", frame[:24]), ("new.csv", frame[24:])):
        rows.to_csv(name, index_label=False, quoting=csv.QUOTE_NONNUMERIC)
    return frame


def stored(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_fit_and_predict_give_the_least_norm_fit_and_its_error(spectra, capsys):
    X, y = spectra.to_numpy()[:, 1:], spectra["octane"].to_numpy()
    w = np.linalg.pinv(X[:24] - X[:24].mean(axis=0), rcond=1e-10) @ y[:24]
    expected = (X[24:] - X[:24].mean(axis=0)) @ w + y[:24].mean()

    fit(FIT)
    assert "the unnamed column 1 (row names)" in capsys.readouterr().out
    assert sorted(path.name for path in Path("fit").iterdir()) == sorted(OUTPUTS)
    written = pd.read_csv("fit/coefficients.csv")
    assert (list(written), written["feature"].tolist()) == (["feature", "coefficient"], list(spectra)[1:])
    np.testing.assert_allclose(written["coefficient"], w, atol=1e-10)
    (proof,) = json.loads(Path("fit/certificate.json").read_text())["fits"]
    assert proof["status"] == "converged"
    assert max(proof["feasibility"], proof["optimality"]) < 1e-8
    errors = pd.read_csv("fit/cross_validation.csv", index_col=0)["rmse"]
    assert list(errors.index) == ["l2 (q = 2)", "ridge", "lasso", "mean"]
    assert f"<td>{errors['lasso']:.4g}</td>" in Path("fit/report.html").read_text(encoding="utf-8")

    predict(["model=fit", "table=new.csv"])
    assert (
        f"The RMSE is {np.sqrt(np.mean((expected - y[24:]) ** 2)):.4g} where the target is given, in 6 of 6"
        in capsys.readouterr().out
    )
    written = pd.read_csv("predictions.csv")
    assert (written["file_row"].tolist(), written["row_name"].tolist()) == ([*range(2, 8)], [*range(25, 31)])
    np.testing.assert_allclose(written["predicted_octane"], expected)

    spectra[24:].iloc[:, :0:-1].rename(columns=str.lower).assign(remark="x").to_excel("other.xlsx")
    predict(["model=fit/model.json", "table=other.xlsx", "out=more"])
    assert "RMSE" not in capsys.readouterr().out
    np.testing.assert_allclose(pd.read_csv("more/predictions.csv")["predicted_octane"], expected)


def test_settings_reach_the_fit_and_scaled_coefficients_are_in_the_tables_units(spectra):
    fit([*FIT, "potential=l1", "potential.q=4", "scale=true", "folds=0", "ignore=NIR.900 nm"])
    X, y = spectra.to_numpy()[:24, 2:], spectra["octane"][:24]
    expected = MirrorRegressor(PNorm(4)).fit(X / X.std(axis=0), y).coef_ / X.std(axis=0)
    np.testing.assert_allclose(pd.read_csv("fit/coefficients.csv")["coefficient"], expected, atol=1e-8)


@pytest.mark.parametrize("names", [["a", "b", "=c"], [-1, 1]])
def test_classes_are_fitted_and_predicted_by_name(names, capsys):
    X, codes = load_iris(return_X_y=True)
    y = np.array(names)[codes.clip(max=len(names) - 1)]
    pd.DataFrame(X, columns=list("pqrs")).assign(kind=y).to_csv("iris.csv")
    fit(["table=iris.csv", "target=kind", "folds=3"])
    predict(["model=fit", "table=iris.csv"])
    expected = MirrorClassifier().fit(X, y).predict(X)
    assert pd.read_csv("predictions.csv")["predicted_kind"].replace("'=c", "=c").tolist() == expected.tolist()
    assert f"The error rate is {np.mean(expected != y):.4g} where" in capsys.readouterr().out
    assert len(pd.read_csv("fit/coefficients.csv")) == (12 if len(names) > 2 else 4)


def test_odd_paths_and_names_work_and_stay_text(spectra):
    names = ["=1+1", "+a", "-5+1", "@b", "<script>x</script>", "$x^$"]
    target, table, out = "Öl, (a=b) <i> ${x}", "Données (2), a=b.TSV", "~out, [1]=é"
    spectra.iloc[:, :7].set_axis([target, *names], axis=1).to_csv(table, sep="\t")
    fit([f"table={table}", f"target={target}", f"out={out}", "folds=2"])
    predict([f"model={out}", f"table={table}", f"out={out}"])
    assert pd.read_csv(f"{out}/coefficients.csv")["feature"].tolist() == [f"'{name}" for name in names[:4]] + names[4:]
    page = Path(out, "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
    assert "<i> $" not in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["table=train.csv"], "target= is missing"),
        (["table=train.csv", "target=octan"], "no column 'octan'. Did you mean 'octane'"),
        (["table=none.csv", "target=octane"], "no file none.csv"),
        ([*FIT, "fold=3"], "did you mean folds"),
        ([*FIT, "two", "words"], "Put quotes"),
        ([*FIT, "folds=1"], "folds must be"),
        ([*FIT, "scale=maybe"], "scale must be a valid boolean"),
        ([*FIT, "alpha=-1"], "alpha must be cv, or a number"),
        ([*FIT, "alpha=auto"], "alpha must be cv, or a number"),
        ([*FIT, "out=a", "out=b"], "given twice"),
        ([*FIT, "out=new.csv"], "is a file"),
        ([*FIT, "potential=l7"], "unknown potential"),
        ([*FIT, "potential.q=1"], "q must be"),
        ([*FIT, "potential.beta=1"], "potential.beta"),
        ([*FIT, "potential=simplex"], "did not converge, so nothing was written"),
    ],
)
def test_a_failure_names_its_cause_and_writes_nothing(words, message):
    before = stored()
    with pytest.raises(InputError, match=message):
        fit(words)
    assert stored() == before


def test_files_are_replaced_only_on_request_and_inputs_never():
    fit([*FIT, "folds=0"])
    Path("fit/notes.txt").write_text("mine")
    Path("coefficients.csv").write_bytes(Path("train.csv").read_bytes())
    before = stored()
    for command, words, message in [
        (fit, [*FIT, "potential=l1"], "overwrite=true"),
        (fit, ["table=coefficients.csv", "target=octane", "out=.", "overwrite=true"], "is an input"),
        (predict, ["model=fit", "table=new.csv", "out=train.csv"], "overwrite=true"),
        (predict, ["model=fit", "table=new.csv", "out=fit/../new.csv", "overwrite=true"], "is an input"),
    ]:
        with pytest.raises(InputError, match=message):
            command(words)
    assert stored() == before
    fit([*FIT, "folds=0", "potential=l1", "overwrite=true"])
    changed = {path.name for path, content in stored().items() if before[path] != content}
    assert changed == set(OUTPUTS) - {"cross_validation.csv"}


def test_a_potentials_file_in_the_current_folder_is_found_but_replaces_no_built_in_one():
    Path("conf/potential").mkdir(parents=True)
    for name, text in {"mine": "name: mine\nq: 3", "l3": "name: l3\nq: 5", "broken": "q: ["}.items():
        Path(f"conf/potential/{name}.yaml").write_text(text)
    for name in ("mine", "l3"):
        fit([*FIT, "folds=0", f"potential={name}", f"out={name}"])
        assert json.loads(Path(name, "certificate.json").read_text())["potential"] == PNorm(3).describe()
    with pytest.raises(InputError, match="can't read potential=broken"):
        fit([*FIT, "potential=broken"])


def test_a_failure_while_writing_keeps_the_earlier_fit_whole(monkeypatch):
    fit([*FIT, "folds=0"])
    before = stored()
    monkeypatch.setattr("mirrorlab.tabular.page.write_page", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit([*FIT, "folds=0", "potential=l1", "overwrite=true"])
    assert stored() == before


@pytest.mark.parametrize(
    "content",
    [
        "y,a\n1,0.5\n2,0.7\n",
        "y,a,b\n1.5,7,7\n2,7,7\n4,7,7\n3,7,7\n9,7,7\n",
        "y,a\n" + "0.5,1.5\n" * 5 + "1,2\n2,3\n",
        "y,a\nu,.1\nu,.2\nv,.3\nv,.4\nv,.1\n",
    ],
)
@pytest.mark.parametrize("early", ["true", "false"])
def test_tiny_and_degenerate_tables_are_fitted(content, early):
    Path("tiny.csv").write_text(content)
    fit(["table=tiny.csv", "target=y", f"early_stopping={early}"])
    assert np.isfinite(pd.read_csv("fit/coefficients.csv")["coefficient"]).all()


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"alpha": "cv"}])
def test_a_held_out_target_has_no_part_in_its_own_prediction(spectra, options):
    X, y = spectra.to_numpy()[:, 1:], spectra["octane"].to_numpy()
    settings, runs = FitSettings(table="", target="y", **options), []
    for each in (y, np.append(y[:-1], 500)):
        validation = CrossValidation.of(Samples("y", list(spectra)[1:], X, each, None, Notation(","), []), settings)
        own = validation.score("l2", partial(mirror.mirror_descent, PNorm(2), settings))
        runs.append([own, *baselines.baseline_scores(validation)])
    for plain, spoiled in zip(*runs, strict=True):
        assert plain.predicted[-1] == spoiled.predicted[-1]
        assert (plain.predicted == spoiled.predicted).sum() == 6  # its fold, and no other


def test_the_lasso_is_scikit_learns_and_no_baseline_depends_on_units(spectra):
    X, y = spectra.to_numpy()[:, 1:], spectra["octane"].to_numpy()
    reference = LassoCV(alphas=40, eps=1e-4, cv=KFold(5, shuffle=True, random_state=0), max_iter=10**5).fit(X, y)
    data, larger = (Dataset(unit * X, y, np.arange(30)) for unit in (1, 1e6))
    np.testing.assert_allclose(baselines.lasso(data).coefficients, reference.coef_, atol=2e-3)
    for method in (baselines.ridge, baselines.lasso):
        np.testing.assert_allclose(method(larger).coefficients * 1e6, method(data).coefficients, atol=1e-5)


def errors():
    return pd.read_csv("fit/cross_validation.csv", index_col=0)["rmse"]


@pytest.mark.parametrize(
    ("jitter", "column", "words"), [(0, None, []), (0.01, "tree", ["groups=tree"]), (0.01, "id", [])]
)
def test_copies_and_replicates_do_not_make_noise_look_predictable(jitter, column, words):
    random = np.random.default_rng(0)
    values = np.tile(random.normal(size=(20, 61)), (2, 1))
    frame = pd.DataFrame(values + jitter * random.normal(size=values.shape)).add_prefix("x")
    frame.assign(**{column: [*range(20)] * 2} if column else {}).to_csv("twice.csv", index=False)
    fit(["table=twice.csv", "target=x0", *words])
    assert errors().min() > 0.8 * errors()["mean"]
    assert len(pd.read_csv("fit/coefficients.csv")) == 60


@pytest.mark.parametrize("y", [np.arange(12.0), np.array(list("aabbaabbaabb"))])
def test_no_fold_parts_rows_that_a_copy_or_a_name_links(y):
    X = np.array([0.0, 1, -0.0, 3, 4, 5, 6, 7, 8, 9, 10, 11])[:, None]
    groups = find_groups(X, ["p", "q", "r", "r", "", "", *"stuvws"])
    assert groups.tolist() == [0, 1, 0, 0, 2, 3, 4, 5, 6, 7, 8, 4]
    folds = Dataset(X, y, groups).split(4, seed=1)
    assert sorted(np.concatenate([held for _, held in folds])) == [*range(12)]
    assert not any(set(groups[train]) & set(groups[held]) for train, held in folds)


def test_the_baselines_keep_copies_together_as_they_tune():
    random = np.random.default_rng(0)
    X, y, groups = np.tile(random.normal(size=(30, 80)), (2, 1)), np.tile(random.normal(size=30), 2), np.arange(60) % 30
    for method in (baselines.ridge, baselines.lasso):
        fit = method(Dataset(X, y, groups))
        assert np.std(X @ fit.coefficients - y) > 0.3 * y.std()  # a leak would choose the exact fit


def test_a_class_that_lies_in_one_group_is_never_predicted_for_it():
    Path("t.csv").write_text("kind,site,a\nu,p,.1\nu,p,.2\nv,q,.8\nv,q,.9\nv,r,.7\nv,r,.6\n")
    fit(["table=t.csv", "target=kind", "groups=site"])
    assert pd.read_csv("fit/cross_validation.csv")["error_rate"].min() >= 2 / 6 - 1e-12


def test_the_report_ranks_features_whatever_their_units():
    X = np.random.default_rng(0).normal(size=(80, 22))
    frame = pd.DataFrame(X * [1e4, 1e4, *[1e-4] * 20], columns=["mass", "load", *(f"noise{k}" for k in range(20))])
    frame.assign(y=2 * X[:, 0] + X[:, 1] + 0.1 * np.sin(np.arange(80))).to_csv("units.csv", index=False)
    fit(["table=units.csv", "target=y", "scale=true", "folds=0"])
    page = Path("fit/report.html").read_text(encoding="utf-8")
    assert re.findall(r">(mass|load|noise\d+)<", page)[:2] == ["mass", "load"]


@pytest.mark.parametrize(
    ("names", "places", "label"),
    [
        (["NIR.900 nm", "NIR.904 nm"], [900, 904], "NIR (nm)"),
        (["1650,5 cm-1", "1648 cm-1"], [1650.5, 1648], "Feature (cm-1)"),
        (["900", "902.5"], [900, 902.5], "Feature"),
        (["CO2", "NO3"], [1, 2], "Feature, in the table's order"),
    ],
)
def test_features_are_drawn_on_their_own_axis(names, places, label):
    found, text = feature_axis(names)
    assert (found.tolist(), text) == (places, label)


def test_the_verdict_tells_a_clear_gap_from_noise():
    def said(*folds, unfinished=0):
        names = ["l1", "ridge", "lasso", "mean"]
        return verdict([Score(n, np.mean(each), each, None, unfinished) for n, each in zip(names, folds, strict=True)])

    low, high, noisy = [1, 1.1, 1.2], [2, 2.2, 2.3], [0.2, 4, 1]
    assert said(low, high, noisy, high) == "l1 beat ridge. It was ahead of lasso, but by no more than the folds vary."
    assert said(high, low, noisy, low).startswith("l1 lost to ridge. It was behind lasso, but")
    assert said(low, low, low, high) == "l1 tied ridge and lasso."
    assert said(high, low, low, low).endswith("no better than predicting the mean.")
    assert "can't be ranked" in said(low, high, high, high, unfinished=1)


def predicted(content, *words):
    Path("rows.csv").write_text(content)
    predict(["model=fit", "table=rows.csv", "overwrite=true", *words])
    return pd.read_csv("predictions.csv", dtype=str).iloc[:, -1]


HOUSES = "area;rooms;price\n980;2,5;296,5\n1.250;3;378\n1.400;4,5;424,5\n870;2;263\n2.100;5,5;635,5\n"


def test_predict_reads_numbers_as_fit_did_or_asks():
    Path("houses.csv").write_text(HOUSES)
    fit(["table=houses.csv", "target=price", "decimal=comma", "folds=0"])
    assert predicted("area;rooms\n1.250;3\n").astype(float).tolist() == pytest.approx([378])
    assert predicted("area;rooms\n1.250;3.5\n").astype(float).tolist() == pytest.approx([3.875])
    with pytest.raises(InputError, match="decimal=comma or decimal=point"):
        predicted("area,rooms\n1.250,3\n")


RELEASED = {
    "format": 1,
    "kind": "mirrorlab linear model",
    "target": "price",
    "features": ["area", "rooms"],
    "classes": [],
    "coefficients": [[0.3, 1.0]],
    "intercepts": [0.0],
    "potential": {"name": "PNorm", "q": 2.0},
}


def store(**changes):
    Path("fit").mkdir(exist_ok=True)
    Path("fit/model.json").write_text(json.dumps(RELEASED | changes))


def test_a_model_of_format_1_predicts_rightly_or_asks():
    store()
    assert predicted("area;rooms\n1250;3,5\n").tolist() == ["378.5"]
    assert predicted("area;rooms\n1.250;3\n", "decimal=comma").tolist() == ["378.0"]
    for separator in ";,":
        with pytest.raises(InputError, match="decimal=comma or decimal=point"):
            predicted("area;rooms\n1.250;3\n".replace(";", separator))


def test_a_new_table_is_read_by_name_and_may_lack_targets(capsys):
    store()
    assert predicted("ROOMS,note,id,price,area\n1.5,x,p,,10\n3.5,x,q,7,20\n").tolist() == ["4.5", "9.5"]
    assert list(pd.read_csv("predictions.csv")) == ["file_row", "id", "predicted_price"]
    assert "The RMSE is 2.5 where the target is given, in 1 of 2 rows" in capsys.readouterr().out
    with pytest.raises(InputError, match="lacks 1 of the model's 2 features: 'rooms'"):
        predicted("area,size\n1.5,2\n")
    with pytest.raises(InputError, match="transpose"):
        predicted("house,p,q\narea,10,20\nrooms,2,3\n")


def test_predict_keeps_the_names_of_classes_and_knows_their_other_spellings(capsys):
    store(classes=["007", "1"], intercepts=[-5.0])
    assert predicted("area,rooms,price\n1,1,007\n20,5,1.0\n1,1,8\n20,5,1.0\n").tolist() == ["007", "1"] * 2
    printed = capsys.readouterr().out
    assert "no class '8'" in printed
    assert "error rate is 0.25 " in printed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "format 99"),
        ({"kind": "x"}, "mirrorlab linear model"),
        ({"features": ["a"]}, "damaged"),
        ({"intercepts": [float("nan")]}, "finite"),
        ({"x": 1}, "unknown key"),
    ],
)
def test_a_model_comes_back_exactly_or_is_refused(change, message):
    store(coefficients=[[0.1, 1 / 3]])
    Model.load(path := Path("fit/model.json")).save(path)
    assert Model.load(path).coefficients == [[0.1, 1 / 3]]
    store(**change)
    with pytest.raises(InputError, match=message):
        Model.load(path)


def test_alpha_at_q_2_is_that_of_ridge(spectra):
    fit([*FIT, "alpha=3.5", "folds=0"])
    expected = Ridge(3.5).fit(spectra.to_numpy()[:24, 1:], spectra["octane"][:24]).coef_
    np.testing.assert_allclose(pd.read_csv("fit/coefficients.csv")["coefficient"], expected, atol=1e-7)


@pytest.mark.parametrize(("q", "unit"), [(1.1, 1e-3), (2, 1), (3, 1e3)])
def test_the_candidates_for_alpha_go_from_no_fit_to_the_exact_one_in_any_units(spectra, q, unit):
    X, y = unit * spectra.to_numpy()[:, 1:], spectra["octane"].to_numpy()
    largest, *_, least = mirror.candidates(X, y, PNorm(q))
    assert MirrorRegressor(PNorm(q), alpha=largest).fit(X, y).score(X, y) < 0.1
    assert MirrorRegressor(PNorm(q), alpha=least).fit(X, y).score(X, y) > 1 - 1e-8


def test_alpha_is_chosen_with_copies_kept_together(spectra, monkeypatch):
    pd.concat([spectra[:8]] * 2).to_csv("twice.csv", index=False)
    copies, real = [], MirrorRegressor.fit

    def counting(self, X, y, groups):
        copies.append(set(np.unique(y, return_counts=True)[1]))
        return real(self, X, y, groups)

    monkeypatch.setattr(MirrorRegressor, "fit", counting)
    fit(["table=twice.csv", "target=octane", "alpha=cv", "folds=0"])
    assert len(copies) > 5
    assert set.union(*copies) == {2}
    assert json.loads(Path("fit/certificate.json").read_text())["alpha"] > 0


def test_the_shipped_example_is_fitted_and_predicted(capsys):
    fit([f"table={ROOT}/examples/spectra.csv", "target=octane", "potential=l1", "folds=0"])
    predict(["model=fit", f"table={ROOT}/examples/new_spectra.csv"])
    error = float(re.search(r"The RMSE is (\S+)", capsys.readouterr().out)[1])
    assert error < 0.3 * pd.read_csv(ROOT / "examples/spectra.csv", skiprows=1)["octane"].std()


@pytest.mark.parametrize("command", [fit, predict])
def test_help_lists_the_keys(command, capsys):
    with pytest.raises(SystemExit, match=r"^$"):
        command(["--help"])
    assert "overwrite=false" in capsys.readouterr().out


@pytest.mark.slow
def test_the_commands_load_only_what_they_need(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    code = "import sys; from mirrorlab.app.cli import main; main(); print(*sys.modules)"
    loaded = shell(sys.executable, "-c", code, "fit", *FIT, "folds=0", cwd=".").split()
    assert not {"mlflow", "torchvision", "dvc", "hydra", "pandas"} & set(loaded)
    loaded = shell(sys.executable, "-c", code, "predict", "model=fit", "table=new.csv", cwd=".").split()
    assert not {"torch", "sklearn", "scipy", "matplotlib"} & set(loaded)
    assert Path("predictions.csv").exists()
