"""A real one-node Slurm cluster on the stand-in driver. Needs root.

It has network, mount, host-name and PID namespaces of its own. So it reaches neither the network nor the
host's cgroups, its users and its /opt/gputop exist only inside, and all of it ends with its first process.
"""

import json
import re
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

import gputop
from tests.helpers import PATIENCE_S, eventually
from tests.rig import JOB

PYTHON = "/usr/bin/python3"  # the one that runs the tests may be in a home that others cannot enter
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "setpriv", "ip", "sudo", PYTHON)
USERS = {"ana": 61001, "ben": 61002}
_ROOT = Path(__file__).parents[2]
_OF_SLURM = re.compile(r"(?i:slurm(?!:))|SBATCH|Epilog=|\bs(?:batch|run|alloc|cancel|control|queue)\b")
_SUDOERS = """\
Defaults env_file=/etc/sudo-env, !pam_acct_mgmt, !pam_session, !fqdn
ALL ALL=(root) NOPASSWD: /opt/gputop/bin/python3 -I -B /opt/source/gputop/control/process.py
"""
_RIG_VARIABLES = ("NVRIG_STATE", "LD_LIBRARY_PATH", "GPUTOP_RUNTIME_DIR")
_CONFIGURATION = """\
ClusterName=lab
SlurmctldHost=host1(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=8
MessageTimeout=30
NodeName=gpu1 NodeHostname=host1 NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:4
PartitionName=gpu Nodes=gpu1 Default=YES State=UP
"""
_START = """
set -e
hostname host1
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs -o ro none /sys/fs/cgroup
ip link set lo up
ip link add one type veth peer name two  # Slurm resolves no address on a host that has only loopback
ip address add 192.0.2.1/24 dev one
mkdir /run/state /run/spool /run/dev
for n in $(seq 0 7); do mknod /run/dev/nvidia$n c 1 3; done
mount --bind -o ro "$1" opt/packages
mount --bind -o ro "$2" opt/source/gputop
mount --rbind opt /opt
cp -a /etc /run/etc  # a whole copy, since a `useradd` outside would undo a mount on /etc/passwd
rm -rf /run/etc/slurm
cp -a --remove-destination etc/* /run/etc
mount --bind /run/etc /etc
install -d -o munge -g munge /run/munge
setpriv --reuid munge --regid munge --init-groups sh -ec 'cd /run/munge; mungekey --create --keyfile=key
  munged --key-file=$PWD/key --log-file=$PWD/log --seed-file=$PWD/seed'
slurmctld
slurmd -N gpu1
echo started
read -r _
"""


def snippet(first_words):
    """The fenced block of the manual that contains these words."""
    (found,) = [block for block in snippets() if first_words in block]
    return found


def snippets():
    """Every block of commands or settings, on any page, that has to do with Slurm."""
    pages = "".join(page.read_text() for page in (_ROOT / "README.md", *_ROOT.glob("docs/*.md")))
    blocks = re.findall(r"^```(?:sh|bash|console|ini)\n(.*?)^```", pages, re.S | re.M)
    return list(filter(_OF_SLURM.search, blocks))


class Cluster:
    """The node `gpu1`, on the host `host1`. `files` go into /etc/slurm, and `settings` into slurm.conf."""

    def __init__(self, rig, settings="", files=None):
        self.rig, self.folder = rig, rig.folder / "cluster"
        self.home = self.folder / "home"
        self._env = {name: rig.env[name] for name in _RIG_VARIABLES}
        self._env["PATH"] = "/opt/gputop/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self._write_etc(settings, files or {})
        self._install()
        self.home.mkdir()
        self.home.chmod(0o777)
        shutil.copy(JOB[1], self.home / "job.py")
        own = ("unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child")
        sources = sysconfig.get_path("purelib"), Path(gputop.__file__).parent
        self._first = subprocess.Popen(
            [*own, "sh", "-c", _START, "sh", *sources],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        try:
            assert self._first.stdout.readline() == b"started\n"
            eventually(lambda: self.run("sinfo -ho %T", check=False).stdout == "idle\n")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._first.communicate()

    def command(self, line, user=None):
        """A command that runs a shell line on the node."""
        spaces = f"/proc/{self._first.pid}/ns"
        enter = [f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--uts={spaces}/uts"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        shell = ["env", "-i", f"--chdir={self.home}", *map("=".join, self._env.items()), "sh", "-ec", line]
        return ["nsenter", *enter, f"--pid={spaces}/pid_for_children", *become, *shell]

    def run(self, line, user=None, *, input="", check=True):
        done = subprocess.run(
            self.command(line, user), input=input, capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def submit(self, script, options="--gres=gpu:1", user="ana"):
        """Submits a batch script, and gives the job's number."""
        script = script if script.startswith("#!") else f"#!/bin/sh\n{script}\n"
        return self.run(f"sbatch --parsable {options}", user, input=script).stdout.strip()

    def wait_until_running(self, count=1):
        eventually(lambda: len(self.run("squeue -ho %i -t running").stdout.splitlines()) == count)

    def wait_until_empty(self):
        """Until every job and its epilog have ended."""
        eventually(lambda: not self.run("squeue -h").stdout)

    def restart_slurmd(self):
        """Returns once the new one has registered."""
        log = self.folder / "slurmd.log"
        starts = log.read_text().count("slurmd started on")
        self.run("slurmd -N gpu1 </dev/null >/dev/null 2>&1")  # it ends the one that runs
        eventually(lambda: log.read_text().count("slurmd started on") > starts)
        self.run("scontrol show slurmd")

    def output(self, job):
        path = self.home / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def gpus(self, user="ben"):
        return json.loads(self.run("gputop status --json", user).stdout)["gpus"]

    def gpus_once(self, condition):
        """On a loaded machine, one look may give up on the controller before it answers."""
        return eventually(lambda: condition(gpus := self.gpus()) and gpus)

    def see(self, line, pattern, user="ben"):
        """Runs a shell line until it prints `pattern`, for the same reason."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            done = self.run(line, user, check=False)
            if re.search(pattern, done.stdout + done.stderr):
                return done
            assert time.monotonic() < deadline, done.stdout + done.stderr

    def _write_etc(self, settings, files):
        etc = self.folder / "etc"
        (etc / "slurm").mkdir(parents=True)
        (etc / "hosts").write_text("127.0.0.1 localhost host1\n")
        (etc / "sudo-env").write_text("".join(f"{name}={self._env[name]}\n" for name in _RIG_VARIABLES))
        (etc / "sudoers").write_text(_SUDOERS)
        (etc / "sudoers").chmod(0o440)
        for name, row in (("passwd", "{0}:x:{1}:{1}::{2}:/bin/sh\n"), ("group", "{0}:x:{1}:\n")):
            ours = "".join(row.format(user, uid, self.home) for user, uid in USERS.items())
            (etc / name).write_text(Path("/etc", name).read_text() + ours)
        for name, text in {
            "slurm.conf": _CONFIGURATION.format(folder=self.folder) + settings,
            "gres.conf": "Name=gpu File=/run/dev/nvidia[0-3]\n",
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            **files,
        }.items():
            _write(etc / "slurm" / name, text)

    def _install(self):
        """gputop in /opt/gputop. Its command sets the rig's variables, which Slurm's hooks would lack."""
        opt = self.folder / "opt"
        subprocess.run([PYTHON, "-m", "venv", "--without-pip", opt / "gputop"], check=True)
        (opt / "packages").mkdir()
        (opt / "source" / "gputop").mkdir(parents=True)
        (site,) = opt.glob("gputop/lib/*/site-packages")
        (site / "gputop.pth").write_text("/opt/source\n/opt/packages\n")
        variables = " ".join(f"{name}={self._env[name]}" for name in _RIG_VARIABLES)
        start = f'#!/bin/sh\n{variables} exec /opt/gputop/bin/python3 -m gputop "$@"\n'
        _write(opt / "gputop/bin/gputop", start)


def _write(path, text):
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)
