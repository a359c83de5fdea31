defaults:
  - schema # app/config.py
  - potential: l2
  - study: from_params # the study that params.yaml names
  - data: from_params # the set that params.yaml names, or else the study's own
  - params # params.yaml
  - optimizer: smd # after params.yaml, whose rate and momentum are meant for mirror descent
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
  callbacks:
    plan:
      _target_: mirrorlab.app.launchers.Plan
  help:
    app_name: mirrorlab train
    header: |
      Train a network by mirror descent. For example:
        potential=linf
        potential.q=4 train.lr=0.02
        data=folder data.root=photos model=resnet50
        optimizer=adam
        -m potential=l1,l2,l3,linf seed=0,1,2 study=fast data.root=/data
