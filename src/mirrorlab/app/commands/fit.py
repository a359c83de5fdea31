"""`mirrorlab fit` and `mirrorlab predict`. Values are literal, since Hydra would misread paths and column names."""

import difflib
from collections.abc import Sequence
from functools import partial
from typing import Any

from mirrorlab.app.process import in_background, quick_imports
from mirrorlab.errors import InputError, require, validated
from mirrorlab.tabular.settings import FitSettings, PredictSettings, TableSettings


def fit(words: list[str]) -> None:
    """Each step imports what it needs, so that a mistake is named at once, and the baselines run while torch loads."""
    tuning = [word for word in words if word.startswith("potential.")]
    settings = _parse(FitSettings, [word for word in words if word not in tuning])
    settings.check_outputs(settings.outputs, [settings.table])
    with quick_imports():
        from mirrorlab.tabular.samples import read_samples

    samples = read_samples(settings)
    with quick_imports("pandas", "pyarrow", "rich"):
        from mirrorlab.tabular.baselines import baseline_scores
        from mirrorlab.tabular.cross_validation import CrossValidation

    validation = CrossValidation.of(samples, settings)
    with in_background(partial(baseline_scores, validation)) as baselines:
        with quick_imports():
            from mirrorlab.app.potentials import compose_potential
            from mirrorlab.tabular.fit import fit_samples

        potential = compose_potential(settings.potential, tuning)
        fit_samples(samples, settings, validation, potential.build(), potential.config().label(), baselines)


def predict(words: list[str]) -> None:
    settings = _parse(PredictSettings, words)
    with quick_imports():
        from mirrorlab.tabular.predict import predict_table

    predict_table(settings)


def _parse[Settings: TableSettings](kind: type[Settings], words: Sequence[str]) -> Settings:
    """The settings that `key=value` words give. A key whose default is () may be given many times."""
    if "-h" in words or "--help" in words:
        print(_usage(kind))
        raise SystemExit
    fields = kind.model_fields
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f'expected key=value, got {word!r}. Put quotes around a value with spaces: "key=a b"')
        if key not in fields:
            near = difflib.get_close_matches(key, fields, n=1)
            raise InputError(f"unknown key {key!r}: " + (f"did you mean {near[0]}?" if near else "see --help"))
        require(bool(text), key, text, "given a value")
        if fields[key].default == ():
            values[key] = (*values.get(key, ()), text)
        elif key in values:
            raise InputError(f"{key} is given twice")
        else:
            values[key] = text
    for key, field in fields.items():
        if key not in values and field.is_required():
            raise InputError(f"{key}= is missing: {field.description}. See --help")
    return validated(kind, values)


def _usage(kind: type[TableSettings]) -> str:
    lines = [kind.__doc__ or "", ""]
    for key, field in sorted(kind.model_fields.items(), key=lambda item: not item[1].is_required()):
        default = "..." if field.is_required() or field.default in (None, (), "") else str(field.default).lower()
        lines.append(f"  {f'{key}={default}':<22} {field.description}")
    return "\n".join(lines)
