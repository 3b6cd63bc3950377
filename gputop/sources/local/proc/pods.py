"""The name and namespace of a process's Kubernetes pod."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gputop.formatting.text import clean
from gputop.sources.local.proc import procfs

_POD = re.compile(rb"kubepods[^\n]*pod([0-9a-f]{8}[-_0-9a-f]{24,28})")
_NAMESPACE = re.compile(rb"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_IN_A_POD = b"KUBERNETES_SERVICE_HOST"
_LOGS = "/var/log/pods"  # the kubelet keeps a folder NAMESPACE_NAME_UID for each pod
_NAMESPACE_FILE = "run/secrets/kubernetes.io/serviceaccount/namespace"  # the token is another file
_LONGEST_NAME = 253


class _LoggedPod(NamedTuple):
    """What the name of a pod's log folder says. Both are empty if it has none."""

    namespace: bytes = b""
    name: bytes = b""


def pod_name(cgroups: bytes, environment: Mapping[bytes, bytes]) -> str | None:
    """Its pod's name, or else the start of the pod's UID."""
    uid = _uid(cgroups)
    if not uid and _IN_A_POD not in environment:
        return None
    name = _logged(uid).name or environment.get(b"POD_NAME") or _host_name(uid, environment) or uid[:8]
    return clean(name, _LONGEST_NAME) or None


def pod_namespace(pid: int, cgroups: bytes, environment: Mapping[bytes, bytes]) -> str | None:
    uid = _uid(cgroups)
    if not uid and _IN_A_POD not in environment:
        return None
    name = _logged(uid).namespace or environment.get(b"POD_NAMESPACE") or _mounted_namespace(pid)
    return name.decode() if _NAMESPACE.fullmatch(name) else None


def _uid(cgroups: bytes) -> bytes:
    found = _POD.search(cgroups)
    return found[1].replace(b"_", b"-") if found else b""


def _logged(uid: bytes) -> _LoggedPod:
    with contextlib.suppress(OSError):
        for folder in os.listdir(os.fsencode(_LOGS)) if uid else ():
            if folder.endswith(b"_" + uid) and folder.count(b"_") == 2:
                namespace, name, _ = folder.split(b"_")
                return _LoggedPod(namespace, name)
    return _LoggedPod()


def _host_name(uid: bytes, environment: Mapping[bytes, bytes]) -> bytes:
    """HOSTNAME, unless that is the node's, as it is for a pod on the host's network."""
    name = environment.get(b"HOSTNAME", b"")
    if name.partition(b".")[0] != os.fsencode(os.uname().nodename).partition(b".")[0]:
        return name
    is_our_pod = _IN_A_POD in os.environb and uid == _uid(procfs.read(os.getpid(), "cgroup") or b"")
    return name if is_our_pod else b""


def _mounted_namespace(pid: int) -> bytes:
    # Where /var/run is a link, following it from here would lead to our own /run.
    folder = "root" if procfs.link(pid, "root/var/run") else "root/var"
    return (procfs.read(pid, f"{folder}/{_NAMESPACE_FILE}") or b"").strip()
