"""Real sshd servers on loopback, with keys, known hosts and a client configuration of their own."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.helpers import eventually
from tests.rig import GPUTOP

SSH = shutil.which("ssh")
SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
_RIG_VARIABLES = ("NVRIG_STATE", "LD_LIBRARY_PATH", "GPUTOP_RUNTIME_DIR")


class Lab:
    """With `path` as PATH, `ssh NAME` reaches a node made here. Any other name meets a closed port."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gputop-sshd-"))
        self.known_hosts = self.folder / "known_hosts"
        self.ssh = self.folder / "bin" / "ssh"
        self.path = f"{self.ssh.parent}:{os.environ['PATH']}"
        self._nodes = []
        self._aliases = ""
        self._closed_port = socket.socket()  # bound, so that nobody else can listen there
        self._closed_port.bind(("127.0.0.1", 0))
        for key in ("host_key", "user_key"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True
            )
        self.known_hosts.write_text(f"lab {(self.folder / 'host_key.pub').read_text()}")
        self.ssh.parent.mkdir()
        self.ssh.write_text(f'#!/bin/sh\nexec {SSH} -F {shlex.quote(str(self.folder / "config"))} "$@"\n')
        self.ssh.chmod(0o755)
        self._write_config()

    def node(self, name, rig, *server_options, path=None):
        """Starts an sshd whose sessions run on `rig`, with gputop on their PATH unless `path` is given."""
        node = Node(self.folder, name, rig, server_options, path)
        self._nodes.append(node)
        node.start()
        self.alias(name, node)
        return node

    def alias(self, name, node, *client_options):
        self._aliases += "\n".join([f"Host {name}", f"Port {node.port}", *client_options, ""])
        self._write_config()

    def _write_config(self):
        (self.folder / "config").write_text(
            f"""{self._aliases}
            Host *
            HostName 127.0.0.1
            Port {self._closed_port.getsockname()[1]}
            User {getpass.getuser()}
            HostKeyAlias lab
            UserKnownHostsFile {self.known_hosts}
            GlobalKnownHostsFile /dev/null
            UpdateHostKeys no
            IdentityFile {self.folder / "user_key"}
            IdentitiesOnly yes
            IdentityAgent none
            KexAlgorithms curve25519-sha256
            """
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            node.kill()
        self._closed_port.close()
        shutil.rmtree(self.folder)


class Node:
    def __init__(self, folder, name, rig, options, path):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._server = None
        self._config, self._log = folder / f"{name}.conf", folder / f"{name}.log"
        self._mark = f"{folder}/{name}"
        variables = {name: rig.env[name] for name in _RIG_VARIABLES} | {
            "HOME": folder,
            "PATH": path or f"{Path(GPUTOP).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "LAB_NODE": self._mark,
        }
        settings = [
            *options,  # the first value of a setting wins
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {folder / 'host_key'}",
            f"AuthorizedKeysFile {folder / 'user_key.pub'}",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()),
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PrintLastLog no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]
        self._config.write_text("\n".join(settings) + "\n")

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # which the service would make
        self._log.write_text("")
        self._server = subprocess.Popen([SSHD, "-D", "-f", self._config, "-E", self._log])
        eventually(lambda: "Server listening" in self.log() or self._server.poll() is not None)
        assert self._server.poll() is None, self.log()

    def log(self):
        return self._log.read_text()

    def programs(self):
        """What logins have started here and is still running, orphans included."""
        everything = psutil.process_iter(["environ"])
        return [p for p in everything if (p.info["environ"] or {}).get("LAB_NODE") == self._mark]

    def kill(self):
        """Like a power cut, except that peers hear of it at once."""
        if self._server is None:
            return
        server = psutil.Process(self._server.pid)
        for process in [server, *server.children(recursive=True), *self.programs()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._server.wait()
        self._server = None
