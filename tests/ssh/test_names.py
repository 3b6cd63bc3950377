import pytest

from gputop.errors import UsageError
from gputop.sources.ssh.names import expand_hosts


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("node[08-10],other", "node08 node09 node10 other"),
        ("n[9-10,15], n9", "n9 n10 n15"),
        ("r[1-2]n[1,3].lab", "r1n1.lab r1n3.lab r2n1.lab r2n3.lab"),
        ("me@a,ssh://me@b:2222,::1,me@corp.example@c", "me@a ssh://me@b:2222 ::1 me@corp.example@c"),
    ],
)
def test_lists_expand_in_order(text, names):
    assert expand_hosts(text) == names.split()


@pytest.mark.parametrize(
    "text",
    [
        "-oFoo=1",
        "a,-F",
        "me@-v",
        "-l@a",
        "a;b",
        "a b",
        "$(a)",
        "`a`",
        "a|b",
        "a'",
        "a\nb",
        "%d",
        "é",
        "a" * 300,
    ],
)
def test_a_name_is_never_an_option_or_shell_text(text):
    with pytest.raises(UsageError, match="is not a host name"):
        expand_hosts(text)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not a host name"),
        ("a,,b", "not a host name"),
        ("a:22", "ssh://"),
        ("n[1-3", "not a host name"),
        ("n[a-c]", "not a range"),
        ("n[]", "not a range"),
        ("n[5-2]", "Write 2-5"),
        ("n[0-999999999]", "more than 1,000"),
        ("[1-999][1-999][1-999]", "more than 1,000"),
        ("a[1-600],b[1-600]", "more than 1,000"),
    ],
)
def test_bad_lists_say_what_is_wrong(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        expand_hosts(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hosts_from_a_file(tmp_path, encoding):
    text = "# the lab\r\nn[1-2, 4]  slots=8\r\n\r\nme@a, b c  # d\r\nn1"
    (tmp_path / "hosts").write_bytes(text.encode(encoding))
    assert expand_hosts(f"z,@{tmp_path}/hosts") == ["z", "n1", "n2", "n4", "me@a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("# none yet\n", "names no host"),
        ("a\n-oProxyCommand=x\n", "line 2: .* is not a host name"),
        ("@another\n", "line 1: .* is not a host name"),
        ("a[1-999]\nb[1-9]\n", "more than 1,000 hosts"),
        ("\n" * (2**20 + 1), "limit of 1 MiB"),
    ],
    ids=range(6),
)
def test_a_file_of_hosts_that_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "hosts").write_text(text)
    with pytest.raises(UsageError, match=message):
        expand_hosts(f"@{tmp_path}/hosts")
