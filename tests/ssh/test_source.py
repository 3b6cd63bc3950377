import itertools
import threading
import time

import pytest

from gputop.errors import GputopError, UsageError
from gputop.model import Event
from gputop.sources.ssh import SshSource, host
from tests.helpers import eventually, python
from tests.ssh.stand_in import FOR_EVER, first, gpu, is_running, says, snapshot


def fails(message, status=255):
    return f"echo 'Authorised users only' >&2; echo '{message}' >&2; exit {status}"


def test_ssh_is_told_never_to_ask_and_host_keys_are_left_alone(ssh, watch):
    ssh.node("me@a")
    assert next(watch("me@a", remote_command="~/env/bin/gputop", interval=10, gpm=False)).host == "me@a"
    *options, dashes, name, command = ssh.arguments("me@a")
    assert (dashes, name) == ("--", "me@a")
    assert command == "~/env/bin/gputop status --json --watch --interval 10 --no-gpm"
    assert "BatchMode=yes" in options
    assert not [option for option in options if "host" in option.lower()]


@pytest.mark.parametrize(("hosts", "seconds"), [(1, "1"), (32, "4"), (500, "5")])
def test_a_larger_fleet_reports_less_often(ssh, watch, hosts, seconds):
    first(watch(f"n[1-{hosts}]", interval=None), lambda row: row.host == "n1")
    assert ssh.arguments("n1")[-1] == f"gputop status --json --watch --interval {seconds}"


def test_each_failure_is_a_row_that_says_so(ssh, watch, monkeypatch):
    monkeypatch.setattr(host, "SLOW_S", 600)  # on a busy machine, a flood takes a while to reach its limit
    cases = {
        "refused": (
            fails("ssh: connect to host a port 22: Connection refused"),
            "Connection refused (a port",
        ),
        "password": (fails("me@a: Permission denied (publickey,password)."), "asks for a password"),
        "key": (fails("me@a: Permission denied (publickey)."), "ssh-add"),
        "stranger": (fails("Host key verification failed."), "Run `ssh stranger` once"),
        "bare": ("PATH=/nowhere; gputop", "gputop not found there"),
        "csh": (fails("gputop: Command not found.", 1), "gputop not found there"),
        "driverless": (fails("gputop: no driver is loaded.\nTo look around", 3), "no driver is loaded."),
        "mute": ("exit 0", "no snapshot"),
        "garbage": (r"printf 'Welcome\033[2J\377\n'", "not gputop's JSON: 'Welcome?[2J?'"),
        "newer": (f"""echo '{{"version": 2}}'; {FOR_EVER}""", "Upgrade gputop here"),
        "older": (fails("gputop: unrecognized arguments: --vendor amd.", 2), "an older gputop"),
        "endless": ("exec cat /dev/zero", "line too long"),
        "endless-json": ("""printf '{"version": "'; exec cat /dev/zero""", "line too long"),
        "crowd": (says(snapshot(*map(gpu, range(300)))), "300 GPUs, which no host has"),
        "flood": ("exec yes 'nothing like a snapshot'", "flood"),
        "stderr-flood": ("exec yes >&2", "flood"),
    }
    for name, (script, _) in cases.items():
        ssh.host(name, script)
    cases["unknown"] = None, "Could not resolve hostname"
    ssh.node("good")
    rows = {}
    for row in watch(",".join([*cases, "good"])):
        rows.setdefault(row.host, row)
        if len(rows) > len(cases):
            break
    assert rows["good"].gpus
    for name, (_, complaint) in cases.items():
        assert complaint in rows[name].error
        assert rows[name].gpus == ()


def test_banners_and_stray_lines_are_passed_over(ssh, watch):
    hostile = snapshot(gpu(0, command="evil\x1b]0;title\x07"), driver="1")
    script = f"echo Welcome; printf 'no newline'; {says(hostile)} echo '{{\"a'; {says(snapshot(driver='2'))}"
    ssh.host("a", script + FOR_EVER)
    one, two = itertools.islice(watch("a"), 2)
    assert (one.driver, two.driver) == ("1", "2")
    assert one.gpus[0].processes[0].command == "evil?]0;title?"


def test_a_slow_host_says_so_and_may_still_arrive(ssh, watch, monkeypatch):
    monkeypatch.setattr(host, "SLOW_S", 0.3)
    ssh.host("a", f"until [ -e go ]; do sleep 0.1; done; {says(snapshot())} {FOR_EVER}")
    stream = watch("a")
    assert "no answer" in next(stream).error
    (ssh.folder / "go").touch()
    assert first(stream, lambda row: row.gpus).error is None
    assert len(ssh.pids("a")) == 1


def test_a_silent_host_goes_stale_and_is_connected_anew(ssh, watch, monkeypatch):
    monkeypatch.setattr(host, "SILENT_S", 0.2)
    ssh.host("a", says(snapshot()) + FOR_EVER)
    stream = watch("a")
    assert next(stream).gpus
    assert next(stream).error.startswith("stale")
    assert first(stream, lambda row: row.gpus)
    assert not is_running(ssh.pids("a")[0])


def test_time_keeps_its_spacing_and_never_goes_back_across_a_reboot(ssh, watch):
    ssh.host("a", says(snapshot(monotonic_s=9000), snapshot(monotonic_s=9001.5)) + "exit 255")
    stream = watch("a")
    rows = [next(stream)]
    ssh.host("a", says(snapshot(monotonic_s=3, driver="new"), snapshot(monotonic_s=5)) + FOR_EVER)
    while len(rows) < 2 or rows[-2].driver != "new":
        rows.append(next(stream))
    clocks = [row.monotonic_s for row in rows]
    assert clocks == sorted(clocks)
    assert (clocks[1] - clocks[0], clocks[-1] - clocks[-2]) == pytest.approx((1.5, 2))
    assert "connection lost" in rows[2].error


def test_waits_between_tries_grow_and_are_longer_after_a_refused_login(ssh, watch, monkeypatch):
    monkeypatch.setattr(host, "FIRST_WAIT_S", 0.4)
    monkeypatch.setattr(host, "FIRST_LOGIN_WAIT_S", 200)
    ssh.host("denied", fails("me@a: Permission denied (publickey)."))
    started = time.monotonic()
    first(watch("denied,down"), lambda _: len(ssh.pids("down")) >= 4)
    assert time.monotonic() - started >= 0.75 * (0.4 + 0.8 + 1.6)
    assert len(ssh.pids("denied")) == 1


def test_a_busy_server_gets_another_try_before_the_host_is_called_down(ssh, watch):
    busy = fails("kex_exchange_identification: Connection closed by remote host")
    ssh.host("a", f"[ -e tried ] || {{ touch tried; {busy}; }}; {says(snapshot())} {FOR_EVER}")
    assert next(watch("a")).gpus


def test_a_host_shows_those_of_the_chosen_gpus_that_it_has(ssh, watch):
    events = tuple(Event(1, "xid", "Xid 79", index) for index in (0, 1))
    ssh.host("a", says(snapshot(gpu(0), gpu(1), events=events)) + FOR_EVER)
    row = next(watch("a", gpus="1,7"))
    assert ([one.index for one in row.gpus], row.events) == ([1], events[1:])


def test_closing_ends_the_stream_and_the_clients_with_their_children(ssh):
    ssh.host("a", f"sleep 600 & echo $! >> a.pids; {says(snapshot())} wait")
    source = SshSource("a")
    stream = iter(source)
    assert not source.all_reported()
    next(stream)
    assert source.all_reported()
    threading.Thread(target=source.close).start()
    assert not list(stream)
    client, child = ssh.pids("a")
    eventually(lambda: not is_running(client) and not is_running(child))


def test_without_ssh_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GputopError, match="Install OpenSSH"):
        SshSource("a")


def test_this_hosts_visible_devices_choose_nothing_elsewhere(ssh):
    with pytest.raises(UsageError, match="numbers or UUIDs"):
        SshSource("a", gpus="visible")


def test_on_windows_the_error_says_what_works_there(ssh):
    script = """
        import shutil, sys  # shutil would load _winapi, once the platform is changed
        from gputop.commands import main, status
        sys.modules["resource"] = sys.modules["fcntl"] = None
        sys.platform = "win32"
        sys.exit(main(["status", "--ssh", "a"]))
    """
    done = python(None, script)
    assert done.returncode == 1 and done.stderr.startswith("gputop: --ssh does not work on Windows. Run")
