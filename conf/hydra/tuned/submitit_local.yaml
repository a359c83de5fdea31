# Applied with hydra/launcher=submitit_local, which would otherwise stop after an hour.
name: mirrorlab
timeout_min: 525600
