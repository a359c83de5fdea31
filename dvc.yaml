# The one list of stages: `mirrorlab reproduce` runs them in this order too. A test checks that each stage lists the
# code that it imports.
stages:
  # Hashes the code of your own potentials and models, wherever it lies, and of the studies. It takes a moment.
  watch:
    cmd: python -m src.stage watch
    always_changed: true
    outs:
      - results/watched.txt

  # Composes params.yaml and conf/ with Hydra, and writes each later stage the resolved values that it reads.
  configure:
    cmd: python -m src.stage configure
    params:
      - params.yaml:
    deps:
      - conf
      - results/watched.txt
      - src/mirrorlab/app/config
      - src/mirrorlab/app/potentials.py
      - src/mirrorlab/app/stages
      - src/mirrorlab/studies/linear_sweep/__init__.py
      - src/mirrorlab/studies/networks/__init__.py
      - src/mirrorlab/studies/networks/results.py
    outs:
      - results/config

  prepare:
    cmd: python -m src.stage prepare
    deps:
      - results/config/prepare.json
      - src/mirrorlab/app/stages/prepare.py
      - src/mirrorlab/deep/__init__.py
      - src/mirrorlab/deep/datasets
    outs:
      - data/images.npz

  generate:
    cmd: python -m src.stage generate
    deps:
      - results/config/generate.json
      - src/mirrorlab/app/stages/generate.py
      - src/mirrorlab/linear/__init__.py
      - src/mirrorlab/linear/problems.py
    outs:
      - data/synthetic

  linear:
    foreach: ${potentials}
    do:
      cmd: python -m src.stage linear ${item}
      deps:
        - data/synthetic
        - results/config/linear-${item}.json
        - src/mirrorlab/app/stages/linear.py
        - src/mirrorlab/linear
        - src/mirrorlab/potentials
        - src/mirrorlab/stats.py
        - src/mirrorlab/studies/linear_sweep/__init__.py
      outs:
        - results/linear/${item}.json

  # studies.json has a hash of each study's settings and code. The stage reruns only the studies whose hash changed.
  studies:
    cmd: python -m src.stage studies
    deps:
      - results/config/studies.json
    outs:
      - results/studies:
          persist: true

  train:
    foreach: ${potentials}
    do:
      cmd: python -m src.stage train ${item}
      params:
        # Puts the resolved name, never "auto", in dvc.lock.
        - results/config/study.json:
            - study
      deps:
        - data/images.npz
        - results/config/train-${item}.json
        - src/mirrorlab/app/runner
        - src/mirrorlab/app/stages/train.py
        - src/mirrorlab/deep
        - src/mirrorlab/optim
        - src/mirrorlab/potentials
      outs:
        - results/networks/${item}

  baseline:
    foreach: ${optimizers}
    do:
      cmd: python -m src.stage train ${item}
      deps:
        - data/images.npz
        - results/config/train-${item}.json
        - src/mirrorlab/app/runner
        - src/mirrorlab/app/stages/train.py
        - src/mirrorlab/deep
        - src/mirrorlab/optim
        - src/mirrorlab/potentials
      outs:
        - results/optimizers/${item}

  distances:
    cmd: python -m src.stage distances
    deps:
      - results/config/study.json
      - results/networks
      - src/mirrorlab/app/stages/distances.py
      - src/mirrorlab/deep
      - src/mirrorlab/optim
      - src/mirrorlab/potentials
      - src/mirrorlab/stats.py
      - src/mirrorlab/studies/networks/__init__.py
      - src/mirrorlab/studies/networks/distances.py
      - src/mirrorlab/studies/networks/results.py
    outs:
      - results/distances.json

  report:
    cmd: python -m src.stage report
    deps:
      - published/cifar10.csv
      - results/config/chosen.json
      - results/config/study.json
      - results/distances.json
      - results/linear
      - results/networks
      - results/optimizers
      - results/studies
      - src/mirrorlab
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
