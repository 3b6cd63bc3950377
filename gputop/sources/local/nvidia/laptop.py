"""What sysfs says about the NVIDIA GPUs, for when asking the driver would wake one."""

from gputop.sources.local import pci


def bound_gpus() -> list[str]:
    """The sysfs folders of the GPUs that the nvidia driver has, in bus order, which is NVML's."""
    driver = f"{pci.SYSFS}/bus/pci/drivers/nvidia"
    return [
        f"{driver}/{name}" for name in pci.names_in(driver) if ":" in name and pci.is_gpu(f"{driver}/{name}")
    ]


def can_sleep(folder: str) -> bool:
    if pci.is_suspended(folder):
        return True
    # Many servers allow every device to suspend, but their driver never does.
    said = pci.read_text(f"/proc/driver/nvidia/gpus/{folder.rpartition('/')[2]}/power")
    return pci.read_text(f"{folder}/power/control") == "auto" and (
        not said or "Enabled" in said.splitlines()[0]
    )


def listed_name(folder: str) -> str | None:
    name = pci.listed_name(pci.read_number(f"{folder}/vendor"), pci.read_number(f"{folder}/device"))
    return name and f"NVIDIA {name}"
