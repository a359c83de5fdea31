"""`mirrorlab fit` and `mirrorlab predict`. Torch, scikit-learn and Matplotlib load only once the table is accepted."""

from mirrorlab.app.process import quick_imports
from mirrorlab.app.words import parse, usage
from mirrorlab.tabular.settings import FitSettings, PredictSettings

_HELP = {"-h", "--help"}


def fit(arguments: list[str]) -> None:
    if _HELP & set(arguments):
        print(usage(FitSettings))
        return
    from mirrorlab.tabular.samples import read_samples

    tuning = [word for word in arguments if word.startswith("potential.")]
    settings = parse(FitSettings, [word for word in arguments if word not in tuning])
    settings.check_outputs(settings.outputs, [settings.table])
    samples = read_samples(settings)
    with quick_imports():
        from mirrorlab.app.config.potentials import compose_potential
        from mirrorlab.labels import label
        from mirrorlab.tabular.fit import fit_samples

    potential = compose_potential(settings.potential, tuning)
    fit_samples(samples, potential.build(), label(potential.plain()), settings)


def predict(arguments: list[str]) -> None:
    if _HELP & set(arguments):
        print(usage(PredictSettings))
        return
    with quick_imports():
        from mirrorlab.tabular.predict import predict_table

    predict_table(parse(PredictSettings, arguments))
