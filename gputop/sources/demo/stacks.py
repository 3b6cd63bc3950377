"""What a look inside the demo's jobs finds: made-up stacks, which are then judged as real ones are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gputop.analysis.account import Account, explain, job_of, observe_readings
from gputop.analysis.diagnosis import Condition, Worker
from gputop.analysis.stacks import Stack, StackFrame
from gputop.errors import GputopError
from gputop.model import Gpu

_PACKAGES = "/opt/conda/lib/python3.12/site-packages/"
_SAMPLED_S = 5


def _own(file: str, line: int, function: str, source: str) -> StackFrame:
    return StackFrame(function, f"/home/demo/{file}", line, file, source)


def _library(file: str, line: int, function: str) -> StackFrame:
    return StackFrame(function, _PACKAGES + file, line, file)


class _ProgramStacks(NamedTuple):
    """Where a program is while it works (each stack with its percentage), while it hangs, and at rest."""

    working: Sequence[tuple[int, Stack]]
    waiting: Stack
    resting: Stack


def _training(script: str, *, loading: int = 3, resting: Stack = ()) -> _ProgramStacks:
    """A training loop that spends `loading` percent of its time in the DataLoader."""
    main = _own(script, 171, "<module>", "train(model, loader, optimizer)")

    def at(line: int, source: str, *called: StackFrame) -> Stack:
        return (*called, _own(script, line, "train", source), main)

    fetch = at(
        96,
        "for step, batch in enumerate(loader):",
        _library("torch/utils/data/dataloader.py", 734, "__next__"),
    )
    backward = at(99, "loss.backward()", _library("torch/autograd/graph.py", 829, "_engine_run_backward"))
    forward = at(98, "loss = model(**batch).loss")
    log = at(103, "running += loss.item()")
    rest = 100 - loading
    working = [(loading, fetch), (rest // 2, backward), (rest // 3, forward), (rest // 6, log)]
    return _ProgramStacks(working, log, (*resting, *at(106, "save_adapter(model, step)")))


_UPLOAD = (
    _library("requests/api.py", 130, "put"),
    _own("checkpoint.py", 58, "upload", "requests.put(url, data=blob)"),
    _own("checkpoint.py", 31, "save_adapter", "upload(f'{STORE}/step-{step}', blob)"),
)
_EVENT_LOOP = (_library("uvloop/__init__.py", 96, "run"),)
_KERNEL_LOOP = (
    _library("tornado/platform/asyncio.py", 211, "start"),
    _library("ipykernel/kernelapp.py", 758, "start"),
)
_GENERATE = (_library("transformers/generation/utils.py", 2784, "_sample"),)
_ENGINE = (_library("vllm/v1/engine/core.py", 283, "step"),)
_SCHEDULER = (_library("vllm/v1/core/sched/scheduler.py", 212, "schedule"), *_ENGINE)


def _inference(script: str) -> _ProgramStacks:
    run = (*_GENERATE, _own(script, 44, "<module>", "outputs = model.generate(**inputs)"))
    prepare = (_own(script, 43, "<module>", "inputs = tokenizer(texts, return_tensors='pt')"),)
    return _ProgramStacks([(82, run), (18, prepare)], run, _EVENT_LOOP)


_PROMPT = (_own("explore.py", 12, "<module>", "code.interact(local=globals())"),)
# By a word of the command.
_PROGRAMS = {
    "finetune.py": _training("finetune.py", resting=_UPLOAD),
    "pretrain.py": _training("pretrain.py"),
    "sweep.py": _training("sweep.py"),
    "train_vit.py": _training("train_vit.py", loading=70),
    **{script: _inference(script) for script in ("evaluate.py", "sample.py", "embed_server.py")},
    "VLLM::EngineCore": _ProgramStacks([(88, _ENGINE), (12, _SCHEDULER)], _ENGINE, _EVENT_LOOP),
    "ipykernel_launcher": _ProgramStacks([(100, _GENERATE)], _GENERATE, _KERNEL_LOOP),
    "explore.py": _ProgramStacks([(100, _PROMPT)], _PROMPT, _PROMPT),
}


def simulated_account(pid: int, gpus: Sequence[Gpu]) -> Account:
    job = job_of(pid, gpus)
    if job is None:
        raise GputopError(f"the demo has no process {pid}. `gputop ps --demo` lists those that it has.")
    seen = observe_readings(job, gpus)
    program = next((_PROGRAMS[word] for word in (job.first.command or "").split() if word in _PROGRAMS), None)
    if program is None:
        return explain(seen).with_obstacle(f"PID {pid} is not a Python program.")
    samples = {worker.process.pid: _samples(program, worker) for worker in seen.workers}
    return explain(replace(seen, samples=samples, seconds=_SAMPLED_S))


def _samples(program: _ProgramStacks, worker: Worker) -> list[Stack]:
    if worker.condition in (Condition.WORKS, Condition.UNKNOWN):
        return [stack for percent, stack in program.working for _ in range(percent)]
    return [program.waiting if worker.condition is Condition.WAITS else program.resting] * 100
