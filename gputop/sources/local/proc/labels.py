"""Says what a process is, from its own command line and its ancestors'. What they do not say is left out."""

import itertools
import posixpath

from gputop.formatting.secrets import mask
from gputop.formatting.text import clean
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.grouping import job_lineage
from gputop.sources.local.proc.nodes import ProcessNode
from gputop.sources.local.proc.ollama import model_names
from gputop.sources.local.proc.programs import Program, Role

_LONGEST = 120
_PARTS = (Role.WORKER, Role.LOADER)


def label(node: ProcessNode) -> str | None:
    """`notebook maps.ipynb`, `vllm Llama-3.1-70B :8000` or `torchrun train.py`; None if unrecognised."""
    text = _label(job_lineage(node))
    return clean(mask(text), _LONGEST) if text else None


def _label(lineage: list[ProcessNode]) -> str | None:
    node, program = lineage[0], lineage[0].program
    servers = [one for one in lineage if one.program.role is Role.SERVER]
    launchers = [one for one in lineage if one.program.role is Role.LAUNCHER]
    if program.role is Role.KERNEL:
        return _notebook(node)
    if program.role is Role.TASK:
        return f"ray {' '.join(program.words).removeprefix('ray::')}"
    if servers:
        return _server(servers)
    if program.role is Role.SERVER_WORKER:
        return f"{program.word} {program.words[0].partition('::')[2]}"
    if program.role in _PARTS and len(lineage) > 1:
        starters = list(itertools.dropwhile(lambda one: one.program.role in _PARTS, lineage))
        return (_label(starters) or _script(starters[0].program)) if starters else None
    if launchers:
        return f"{launchers[-1].program.word} {_launched(node, launchers[-1].program) or ''}".rstrip()
    return None


def _notebook(node: ProcessNode) -> str:
    if session := node.variable("JPY_SESSION_NAME"):
        return f"notebook {posixpath.basename(session)}"
    folder = posixpath.basename(procfs.link(node.pid, "cwd") or "")
    return f"notebook in {folder}/" if folder else "notebook"


def _server(servers: list[ProcessNode]) -> str:
    """The outermost server has the name and the port. The innermost that names a model has the model."""
    outer = servers[-1]
    word, port = outer.program.word, outer.program.flag("--port")
    model = next(filter(None, map(_model, servers)), None)
    if word == "ollama":  # a runner's own port is private, and its model is a file named by a digest
        port = (outer.variable("OLLAMA_HOST") or "").rstrip("/").partition(":")[2].rpartition(":")[2]
        model = " or ".join(model_names(servers[0].pid, model)) if model else None
    elif model:
        model = _short_model(model)
    if word == "llama.cpp":
        port = port or outer.variable("LLAMA_ARG_PORT")
    return " ".join(filter(None, (word, model, f":{port}" if port and port.isdigit() else None)))


def _model(server: ProcessNode) -> str | None:
    program = server.program
    if model := program.flag(*program.recogniser.model_flags):
        return model
    if program.word == "llama.cpp":
        return server.variable("LLAMA_ARG_MODEL")
    command, first = [*program.words[1:3], "", ""][:2]
    return first if command == "serve" and not first.startswith("-") else None


def _short_model(model: str) -> str:
    """The last part of a name, path or URL. In Hugging Face's cache that is a hash, so take the model's."""
    parts = model.partition("?")[0].rstrip("/").split("/")
    if len(parts) > 2 and parts[-2] == "snapshots" and parts[-3].startswith("models--"):
        return parts[-3].rpartition("--")[2]
    return parts[-1].rpartition("@")[2]


def _launched(node: ProcessNode, launcher: Program) -> str | None:
    """The script of a rank. A launcher, or a rank that has renamed itself, goes by the launcher's words."""
    if node.program.role is not Role.LAUNCHER and not node.renamed:
        return _script(node.program)
    return next((posixpath.basename(word) for word in launcher.words[1:] if word.endswith(".py")), None)


def _script(program: Program) -> str | None:
    return program.words[0] if program.words and not program.words[0].startswith("-") else None
