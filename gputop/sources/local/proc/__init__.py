"""Who a process is: its owner, command and job. Nothing here depends on a GPU vendor."""
