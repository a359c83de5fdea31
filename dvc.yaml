# `configure` composes params.yaml and conf/ with Hydra, as `python -m src.train` does, and writes each later
# stage the resolved values that it reads. A test checks that each stage lists the code that it imports.
stages:
  configure:
    cmd: python -m src.stage configure
    params:
      - params.yaml:
    deps:
      - conf
      - src/mirrorlab/app/config
      - src/mirrorlab/app/stages/configure.py
      - src/mirrorlab/deep/models.py
      - src/mirrorlab/deep/recipe.py
      - src/mirrorlab/linear/problems.py
      - src/mirrorlab/own_code.py
      - src/mirrorlab/studies
    outs:
      - results/config
      - results/studies/chosen.json

  prepare:
    cmd: python -m src.stage prepare
    deps:
      - results/config/prepare.json
      - src/mirrorlab/app/stages/prepare.py
      - src/mirrorlab/deep/datasets
    outs:
      - data/images.npz

  generate:
    cmd: python -m src.stage generate
    deps:
      - results/config/generate.json
      - src/mirrorlab/app/stages/generate.py
      - src/mirrorlab/linear/problems.py
    outs:
      - data/synthetic

  linear:
    matrix:
      potential: ${potentials}
    cmd: python -m src.stage linear ${item.potential}
    deps:
      - data/synthetic
      - results/config/linear-${item.potential}.json
      - src/mirrorlab/app/stages/linear.py
      - src/mirrorlab/linear
      - src/mirrorlab/potentials
      - src/mirrorlab/studies/linear_sweep/__init__.py
    outs:
      - results/linear/${item.potential}.json

  study:
    foreach: ${studies}
    do:
      cmd: python -m src.stage study ${key}
      deps:
        - results/config/study-${key}.json
        - src/mirrorlab/app/stages/study.py
        - src/mirrorlab/findings.py
        - src/mirrorlab/histogram.py
        - src/mirrorlab/linear
        - src/mirrorlab/optim
        - src/mirrorlab/potentials
        - src/mirrorlab/stats.py
        - src/mirrorlab/studies/${key}/__init__.py
      outs:
        - results/studies/${key}.json

  train:
    matrix:
      potential: ${potentials}
    cmd: python -m src.stage train ${item.potential}
    params:
      # Puts the resolved name, never "auto", in dvc.lock.
      - results/config/study.json:
          - study
    deps:
      - data/images.npz
      - results/config/train-${item.potential}.json
      - src/mirrorlab/app/runner.py
      - src/mirrorlab/app/stages/train.py
      - src/mirrorlab/deep
      - src/mirrorlab/histogram.py
      - src/mirrorlab/optim
      - src/mirrorlab/potentials
    outs:
      - results/networks/${item.potential}

  rival:
    foreach: ${optimizers}
    do:
      cmd: python -m src.stage rival ${item}
      deps:
        - data/images.npz
        - results/config/rival-${item}.json
        - src/mirrorlab/app/runner.py
        - src/mirrorlab/app/stages/rival.py
        - src/mirrorlab/app/stages/train.py
        - src/mirrorlab/deep
        - src/mirrorlab/histogram.py
        - src/mirrorlab/optim
        - src/mirrorlab/potentials
      outs:
        - results/studies/optimizers/${item}

  distances:
    cmd: python -m src.stage distances
    deps:
      - results/config/study.json
      - results/networks
      - src/mirrorlab/app/stages/distances.py
      - src/mirrorlab/deep
      - src/mirrorlab/histogram.py
      - src/mirrorlab/optim
      - src/mirrorlab/potentials
      - src/mirrorlab/studies/networks/distances.py
    outs:
      - results/distances.json

  report:
    cmd: python -m src.stage report
    deps:
      - results/config/study.json
      - results/distances.json
      - results/linear
      - results/networks
      - results/studies
      - src/mirrorlab/app/overview
      - src/mirrorlab/app/stages/report.py
      - src/mirrorlab/report
      - src/mirrorlab/stats.py
      - src/mirrorlab/studies
    outs:
      - results/report.html
      - results/summary.json
      - results/metrics.json
      - results/figures
      - results/tables
      - results/plots

metrics:
  - results/metrics.json

plots:
  - results/plots/linear.csv:
      template: conf/curves.vl.json
      title: Linear models, by potential
      x: iteration
      y: loss
  - results/plots/networks.csv:
      template: conf/curves.vl.json
      title: ResNet-18, first seed
      x: epoch
      y: loss
  - results/figures
