"""Which of this node's GPUs Slurm has given to which job.

This asks Slurm's controller, which may be slow, so it is loaded only where Slurm is set up. A process's job
is read in `proc/slurm.py`, and the job that gputop itself runs in is handled in `gputop.jobs`.
"""
