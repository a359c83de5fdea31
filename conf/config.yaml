defaults:
  - schema # the defaults of app/config/settings.py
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
    sweep_defaults:
      _target_: mirrorlab.app.launchers.SweepDefaults
  help:
    app_name: mirrorlab train
    template: |
      Train a network by mirror descent, or a sweep of them. Repeat a command to resume it.

        mirrorlab train potential=linf
        mirrorlab train data=folder data.root=photos model=resnet50
        mirrorlab train -m potential=l1,l2,l3,linf seed=0,1,2 study=fast data.root=/data

        study=auto           the recipe: quick, paper or fast; auto is paper if there is a CUDA GPU, else quick
        potential=l2         l1, l2, l3, linf, hypentropy, elastic_net, ..., or module.Class; tune it as in potential.q=4
        sparsity=0.95        train to this share of exact zeros in the weight matrices
        optimizer=smd        or adam or adagrad
        data=...             digits, cifar10, cifar100, mnist, fashion_mnist or folder, in place of the study's own
        data.root=...        where the images lie; a published set is downloaded without it
        model=resnet18       a torchvision classifier, or your own module.Class
        train.KEY=...        lr, epochs, batch_size, max_steps, validation, ...
        seed=0               of the start, the order of batches and the augmentation
        device=auto          cpu, cuda or cuda:N
        hydra.run.dir=runs   where the run's folder is made; for a sweep, hydra.sweep.dir
        -m                   a run for each combination of values, with commas between them
        hydra/launcher=...   with -m: joblib on this machine, or submitit_slurm
        --cfg job --resolve  show every setting and stop
