"""Real work, and real spinning, for a real GPU. Needs PyTorch, and CuPy for the hand-written kernels.

    python workloads.py SECONDS NAME...

It prints a line of JSON as each load begins and another as it ends, or one with an `error`.
"""

import json
import sys
import time

import torch

# Every kernel ends by itself, so a killed benchmark leaves no GPU hung.
KERNELS = r"""
__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}
extern "C" __global__ void wait(volatile int *flag, unsigned long long ns) {
    for (unsigned long long end = now() + ns; !*flag && now() < end;) {}
}
extern "C" __global__ void arithmetic(float *out, unsigned long long ns) {
    float a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3;
    for (unsigned long long end = now() + ns; now() < end;)
        for (int i = 0; i < 4096; i++) {
            a = fmaf(a, a, -1.9f); b = fmaf(b, b, -1.8f); c = fmaf(c, c, -1.7f); d = fmaf(d, d, -1.6f);
        }
    *out = a + b + c + d;
}
"""


def random(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def train(seconds):
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12).to("cuda", torch.bfloat16)
    optimiser, batch = torch.optim.AdamW(model.parameters(), 1e-5), random(32, 512, 1024)

    def step():
        optimiser.zero_grad()
        (model(batch) - batch.flip(0)).square().mean().backward()
        optimiser.step()

    return step


def starved(seconds):
    """Training that waits for its data three quarters of the time."""
    work = train(seconds)

    def step():
        began = time.monotonic()
        work()
        torch.cuda.synchronize()
        time.sleep(min(3 * (time.monotonic() - began), 0.3))

    return step


def matmul(seconds):
    matrix = random(8192, 8192)
    return lambda: matrix @ matrix


def requests(seconds):
    """A tenth of a second's work in each second, as from a server with one steady client."""
    work = matmul(seconds)

    def step():
        time.sleep(1 - time.time() % 1)
        while time.time() % 1 < 0.1:
            work()
            torch.cuda.synchronize()

    return step


def decode(seconds):
    """One row through 4 GiB of weights, as a language model writes a token."""
    weights, row = [random(8192, 8192) for _ in range(32)], random(1, 8192)
    return lambda: [row @ matrix for matrix in weights]


def launches(seconds):
    """Tiny kernels, as fast as Python can launch them."""
    vector = random(1024)
    return lambda: [vector.neg_() for _ in range(1000)]


def upload(seconds):
    host, device = torch.ones(2**28, pin_memory=True), torch.empty(2**28, device="cuda")
    return lambda: device.copy_(host, non_blocking=True)


def parked(seconds):
    held = random(2**30)
    return lambda: (time.sleep(0.1), held)


def kernel(name, blocks, threads, on_host=False):
    def prepare(seconds):
        import cupy

        function = cupy.RawKernel(KERNELS, name)
        function.compile()
        flag = torch.zeros(1, dtype=torch.int32, pin_memory=on_host, device="cpu" if on_host else "cuda")
        grid = blocks or torch.cuda.get_device_properties(0).multi_processor_count
        return lambda: function(
            (grid,), (threads,), (cupy.uint64(flag.data_ptr()), cupy.uint64(seconds * 1e9))
        )

    return prepare


_TORCH = (train, matmul, decode, starved, requests, launches, upload, parked)
LOADS = {load.__name__: load for load in _TORCH} | {
    "arithmetic": kernel("arithmetic", None, 1024),
    "spin-one-thread": kernel("wait", 1, 1),
    "spin-24-sms": kernel("wait", 24, 512),  # as a collective waits for a dead peer
    "spin-every-sm": kernel("wait", None, 512),
    "spin-on-host": kernel("wait", 24, 32, on_host=True),
}


def run(name, seconds):
    step = LOADS[name](seconds)
    torch.cuda.synchronize()
    began, steps = time.time(), 0
    print(json.dumps({"load": name, "began": began}), flush=True)
    while time.time() - began < seconds - 0.01:
        step()
        torch.cuda.synchronize()
        steps += 1
    return {"began": began, "ended": time.time(), "steps": steps}


def main():
    torch.manual_seed(0)
    for name in sys.argv[2:]:
        try:
            outcome = run(name, float(sys.argv[1]))
        except Exception as error:  # the other loads may still work, as when only CuPy is missing
            outcome = {"error": repr(error)}
        print(json.dumps({"load": name, **outcome}), flush=True)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
