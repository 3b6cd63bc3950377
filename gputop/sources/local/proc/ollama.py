"""Finds the names of the model that an Ollama runner has loaded."""

import contextlib
import itertools
import json
import os
from pathlib import Path

_MOST_MANIFESTS = 1024
_LARGEST_MANIFEST = 2**16
_MOST_NAMES = 3


def model_names(pid: int, blob: str) -> list[str]:
    """The names, as `llama3:8b`, whose manifests list the file `blob`. Several can share one."""
    path = Path(blob)
    if not path.is_absolute() or path.parent.name != "blobs":
        return []
    root = f"/proc/{pid}/root"  # it may be in a container
    folder = Path(root if os.access(root, os.X_OK) else "/", *path.parts[1:-2], "manifests")
    digest, names = path.name.replace("-", ":", 1), []
    with contextlib.suppress(OSError):
        for manifest in itertools.islice(folder.glob("*/*/*/*"), _MOST_MANIFESTS):
            if _lists(manifest, digest):
                space, name, tag = manifest.parts[-3:]
                names.append(f"{name}:{tag}" if space == "library" else f"{space}/{name}:{tag}")
    return sorted(names)[:_MOST_NAMES]


def _lists(manifest: Path, digest: str) -> bool:
    try:
        # A link could lead anywhere, and Ollama keeps its private key close by.
        if manifest.is_symlink() or not manifest.is_file() or manifest.stat().st_size > _LARGEST_MANIFEST:
            return False
        return any(layer["digest"] == digest for layer in json.loads(manifest.read_bytes())["layers"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False
