"""Why a connection ended, in a line that fits a row: the cause first, then the next step."""

import re
from typing import NamedTuple

from gputop.formatting.text import clean
from gputop.model import ErrorKind

_SSH_FAILED, _NOT_FOUND, _NOT_EXECUTABLE = 255, 127, 126
# This is shown only once nvidia-smi has been tried as well.
_NEITHER_FOUND = (
    "gputop not found there, nor nvidia-smi. Install gputop, or give its path with --remote-command"
)
_LOGIN_REFUSALS = {
    "IDENTIFICATION HAS CHANGED": "host key has changed. Run `ssh {host}` to see the warning",
    "Host key verification failed": "host key not trusted. Run `ssh {host}` once to check it",
    r"Permission denied \(.*(password|keyboard-interactive)": (
        "asks for a password, which gputop never gives. Set up a key with `ssh-copy-id`"
    ),
    r"Permission denied \(|Too many authentication failures": (
        "login refused (permission denied). Load your key with `ssh-add`, and try `ssh {host}`"
    ),
}
_TURNED_AWAY = re.compile(r"(kex|ssh)_exchange_identification")
_PROXY_ENDED = "closed by UNKNOWN port 65535"
# Lines that follow the one with the cause.
_AFTERTHOUGHT = re.compile(
    r"Connection closed by UNKNOWN|kex_exchange_identification|stdio forwarding failed"
)


class Failure(NamedTuple):
    """Why a host gives no snapshots."""

    text: str
    login_refused: bool = False  # trying often could get the account or the address banned
    turned_away: bool = False  # before login, as a busy sshd does
    not_found: bool = False  # the remote shell has no such command
    kind: str = ErrorKind.DOWN


def diagnose(host: str, status: int, stderr: bytes, stray_line: str, *, was_up: bool) -> Failure:
    lines = [line for raw in stderr.splitlines() if (line := clean(raw, 300).strip())]
    text = "\n".join(lines)
    cause = _cause(lines)
    if was_up:  # its stderr may be no more than the banner of an hour ago
        what = "connection lost" if status == _SSH_FAILED else f"gputop ended there with status {status}"
        return Failure(f"{what}: {cause}" if re.search("^gputop: ", text, re.M) else f"{what}; reconnecting")
    if status == _SSH_FAILED:
        return _ssh_failure(host, text, cause)
    if status == _NOT_FOUND or "Command not found" in cause:  # csh says so with status 1
        return Failure(_NEITHER_FOUND, not_found=True)
    if status == _NOT_EXECUTABLE:
        return Failure(f"gputop cannot be run there. Check --remote-command ({cause})")
    if cause.startswith("unrecognized arguments: --vendor"):
        return Failure("runs an older gputop, which has no --vendor. Upgrade it there, or leave the flag out")
    if status and cause:
        return Failure(cause)
    return Failure(not_json(stray_line) if stray_line else f"ended with status {status} and no snapshot")


def not_json(stray_line: str) -> str:
    return f"sent text that is not gputop's JSON: {stray_line!r}. Check --remote-command"


def _cause(lines: list[str]) -> str:
    ours = [line.removeprefix("gputop: ") for line in lines if line.startswith("gputop: ")]
    telling = [line for line in lines if not _AFTERTHOUGHT.match(line)]
    return (ours or telling or lines or [""])[-1]


def _ssh_failure(host: str, stderr: str, cause: str) -> Failure:
    who = "jump host: " if _PROXY_ENDED in stderr else ""
    for pattern, advice in _LOGIN_REFUSALS.items():
        if re.search(pattern, stderr):
            return Failure(who + advice.format(host=host), login_refused=True)
    if match := re.fullmatch(r"ssh: connect to host (\S+ port \d+): (.+)", cause):
        return Failure(f"{who}{match[2]} ({match[1]})")
    if match := re.fullmatch(r"channel \d+: open failed: (?:connect failed: )?(.+)", cause):
        return Failure(f"its jump host cannot reach it: {match[1]}")
    text = cause.removeprefix("ssh: ") or "ssh failed without saying why"
    return Failure(who + text, turned_away=bool(_TURNED_AWAY.search(stderr)))
