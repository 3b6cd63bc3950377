"""A stand-in for nvidia-smi's queries. The JSON in SMI_SAYS replaces a field's answer; null drops a field."""

import argparse
import contextlib
import datetime
import json
import os
import sys
import time

import pynvml as nvml

MIB = 2**20
REASON_BITS = dict(
    gpu_idle=0x1,
    applications_clocks_setting=0x2,
    sw_power_cap=0x4,
    hw_slowdown=0x8,
    sync_boost=0x10,
    sw_thermal_slowdown=0x20,
    hw_thermal_slowdown=0x40,
    hw_power_brake_slowdown=0x80,
)


def memory(gpu):
    return nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2)


def field(number):
    def read(gpu):
        (entry,) = nvml.nvmlDeviceGetFieldValues(gpu, [number])
        return "[N/A]" if entry.nvmlReturn else entry.value.uiVal

    return read


def reason(bit):
    return lambda gpu: "Active" if nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu) & bit else "Not Active"


FIELDS = {
    "timestamp": lambda gpu: datetime.datetime.now().strftime("%Y/%m/%d %H:%M:%S.%f")[:-3],
    "index": nvml.nvmlDeviceGetIndex,
    "uuid": nvml.nvmlDeviceGetUUID,
    "name": nvml.nvmlDeviceGetName,
    "driver_version": lambda gpu: nvml.nvmlSystemGetDriverVersion(),
    "memory.total": lambda gpu: memory(gpu).total // MIB,
    "memory.used": lambda gpu: memory(gpu).used // MIB,
    "memory.reserved": lambda gpu: memory(gpu).reserved // MIB,
    "utilization.gpu": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "utilization.memory": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).memory,
    "utilization.encoder": lambda gpu: nvml.nvmlDeviceGetEncoderUtilization(gpu)[0],
    "utilization.decoder": lambda gpu: nvml.nvmlDeviceGetDecoderUtilization(gpu)[0],
    "power.draw": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "power.draw.instant": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "enforced.power.limit": lambda gpu: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
    "temperature.gpu": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "temperature.memory": field(nvml.NVML_FI_DEV_MEMORY_TEMP),
    "fan.speed": nvml.nvmlDeviceGetFanSpeed,
    "clocks.current.graphics": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_GRAPHICS),
    "clocks.max.graphics": lambda gpu: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_GRAPHICS),
    "clocks.current.memory": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
    "pstate": lambda gpu: f"P{nvml.nvmlDeviceGetPerformanceState(gpu)}",
    "pcie.link.gen.current": nvml.nvmlDeviceGetCurrPcieLinkGeneration,
    "pcie.link.width.current": nvml.nvmlDeviceGetCurrPcieLinkWidth,
    "ecc.errors.corrected.volatile.total": field(nvml.NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    "ecc.errors.uncorrected.volatile.total": field(nvml.NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    "pid": lambda process: process.pid,
    "used_memory": lambda process: process.usedGpuMemory // MIB,
} | {f"clocks_throttle_reasons.{name}": reason(bit) for name, bit in REASON_BITS.items()}


def main():
    parser = argparse.ArgumentParser()
    for flag in ("--id", "--query-gpu", "--query-compute-apps", "--format", "--loop-ms"):
        parser.add_argument(flag)
    args = parser.parse_args()
    says = json.loads(os.environ.get("SMI_SAYS", "{}"))
    names = (args.query_gpu or args.query_compute_apps).split(",")
    if unknown := [name for name in names if says.get(name, FIELDS.get(name)) is None]:
        sys.exit(f'Field "{unknown[0]}" is not a valid field to query.')

    def cell(name, subject):
        try:
            return str(says[name] if name in says else FIELDS[name](subject))
        except nvml.NVMLError:
            return "[N/A]"

    nvml.nvmlInit()
    gpu = nvml.nvmlDeviceGetHandleByUUID(args.id)
    while True:
        for subject in [gpu] if args.query_gpu else nvml.nvmlDeviceGetComputeRunningProcesses(gpu):
            print(", ".join(cell(name, subject) for name in names))
        if not args.loop_ms:
            return
        time.sleep(int(args.loop_ms) / 1000)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
