defaults:
  - schema # app/config.py
  - potential: l2
  - study: from_params # the study that params.yaml names
  - params # params.yaml
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

# Every run makes a new folder of its own inside these.
hydra:
  output_subdir: null
  run:
    dir: runs
  sweep:
    dir: runs
    subdir: .
  job:
    chdir: false
  help:
    app_name: mirrorlab train
    header: |
      Train ResNet-18 by mirror descent. For example:
        potential=linf
        potential.q=4 train.lr=0.02
        -m potential=l1,l2,l3,linf seed=0,1,2 study=fast data.root=/data
