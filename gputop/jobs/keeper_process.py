"""The keeper: a program that is the parent of a user's command, and on request turns into py-spy.

Where kernel.yama.ptrace_scope is 1, as on Ubuntu, only an ancestor may read a process's memory. A py-spy that
gputop starts is no ancestor of the job, and PR_SET_PTRACER would not reach the ranks, since a fork drops it.

    keeper_process.py REQUESTS REPLIES COMMAND...

The first two are pipes. It replies with one line: the command's PID, or minus the errno. Then it ends with
the command's status, unless a JSON list arrives first: then it executes that, with its output on REPLIES.
It is run by path and imports nothing of gputop's, so that it starts quickly and stays small.
"""

import json
import os
import signal
import subprocess
import sys
import threading

# A terminal or a scheduler sends these to the whole process group. What follows is for the command to decide.
_OUTLIVED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def main(requests: int, replies: int, command: list[str]) -> None:
    os.set_inheritable(requests, False)
    os.set_inheritable(replies, False)
    for number in _OUTLIVED:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited
    try:
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        os.write(replies, f"-{error.errno}\n".encode())
        return
    os.write(replies, f"{child.pid}\n".encode())
    # The thread that forked must be the one to exec, or the command is told that its parent has died.
    threading.Thread(target=_end_with, args=(child,)).start()
    with open(requests) as pipe:
        request = pipe.readline()
    if request:
        os.dup2(replies, 1)
        os.dup2(replies, 2)
        arguments = json.loads(request)
        os.execv(arguments[0], arguments)


def _end_with(child: "subprocess.Popen[bytes]") -> None:
    status = child.wait()
    os._exit(128 - status if status < 0 else status)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
