"""Numbers mean what they mean to CUDA, which puts the fastest model first."""

import subprocess

import pytest

from tests.helpers import gputop, python

# The stand-in's two GPUs, in reverse. It refuses a caller that has narrowed its view.
LIBCUDA = r"""
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return getenv("CUDA_VISIBLE_DEVICES") != 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 1 - ordinal; return 0; }
int cuDeviceGetUuid(char *out, int gpu) {
  char uuid[16] = {0xa1 + gpu, gpu, gpu, gpu, 0x5e, 0xed, 0x4c, 0x0c, 0x8a, 0x11, [15] = gpu};
  memcpy(out, uuid, 16);
  return 0;
}
"""
MEASURE = """
import gputop, os
for variable in (None, "0", "1,0"):
    if variable:
        os.environ["CUDA_VISIBLE_DEVICES"] = variable
    with gputop.measure(gpus=[0]) as window:
        pass
    print(window.summary.gpus[0].index)
"""


@pytest.fixture
def host(machine, tmp_path):
    def make(*cards, cuda):
        rig, library = machine(*cards), tmp_path / "libcuda.so.1"
        library.touch()  # it does not load, and is found before any real one
        if cuda:
            command = ["cc", "-shared", "-fPIC", "-w", "-xc", "-", "-o", library]
            subprocess.run(command, input=LIBCUDA, text=True, check=True)
        rig.env["LD_LIBRARY_PATH"] += f":{tmp_path}"
        rig.env.pop("CUDA_DEVICE_ORDER", None)
        return rig

    return make


def test_cuda_is_asked_among_different_models(host):
    rig = host("a100", "h100", cuda=True)
    done = python(rig, MEASURE)
    assert (done.stdout.split(), done.stderr) == (["1", "1", "0"], "")
    assert gputop(rig, "pick", "--index", CUDA_VISIBLE_DEVICES="0").stdout == "1\n"


def test_where_it_cannot_be_asked_there_is_one_warning(host):
    rig = host("a100", "h100", cuda=False)
    done = python(rig, MEASURE, PYTHONWARNINGS="always::UserWarning")
    assert (done.stdout.split(), done.stderr.count("CUDA_DEVICE_ORDER")) == (["0", "0", "1"], 1)
    (line,) = gputop(rig, "pick", CUDA_VISIBLE_DEVICES="0").stderr.splitlines()
    assert line.startswith("gputop: this host has different GPU models")
    assert gputop(rig, "pick").stderr == ""  # no number is involved


@pytest.mark.parametrize(("cards", "order"), [(("a100", "h100"), "PCI_BUS_ID"), (("a100", "a100"), "")])
def test_it_is_not_asked_where_the_order_is_known(host, cards, order):
    done = gputop(
        host(*cards, cuda=False), "pick", "--index", CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER=order
    )
    assert (done.stdout, done.stderr) == ("0\n", "")
