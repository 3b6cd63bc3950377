"""Which of this node's GPUs Slurm has given to which job."""
