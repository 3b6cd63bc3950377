"""AMD GPUs, read from the files of the amdgpu kernel driver. Nothing here writes or opens a device."""
