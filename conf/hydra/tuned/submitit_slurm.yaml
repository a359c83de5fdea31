# Applied with hydra/launcher=submitit_slurm. A job that runs out of time is requeued, and resumes.
name: mirrorlab
timeout_min: 60
max_num_timeout: 1000
signal_delay_s: 120
cpus_per_task: 4
mem_gb: 16
# With no gpus_per_node, gpus_per_task or gres, a job asks for one GPU unless device=cpu.
