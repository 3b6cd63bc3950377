"""Servers that refuse, fail or babble, and credentials."""

import base64
import itertools
import json
import shutil
import ssl
import subprocess
import threading
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop.errors import GputopError, UsageError
from gputop.sources.prometheus import PrometheusSource, api
from gputop.sources.prometheus.reply import QueryReply
from tests.helpers import PATIENCE_S, gputop
from tests.prometheus.servers import Web, closed_port
from tests.prometheus.stories import dcgm_node

SECRET = "s3cr3t-t0ken"


def one_node(moment):
    return dcgm_node("n1", "busy") if moment >= 0 else []


def success(result):
    return json.dumps({"status": "success", "data": {"result": result}})


def endless_gzip():
    packer = zlib.compressobj(1, wbits=31)
    yield packer.compress(b'{"status":"') + packer.flush(zlib.Z_FULL_FLUSH)
    yield from itertools.repeat(packer.compress(b"0" * 2**20) + packer.flush(zlib.Z_FULL_FLUSH))


FAULTS = {
    "HTTP 401 Unauthorized. Set GPUTOP_PROMETHEUS_TOKEN": lambda r: r.send("no", 401),
    "HTTP 404 Not Found: no such page. Check the URL": lambda r: r.send("no such page\n", 404),
    "HTTP 502 Bad Gateway. Check the server": lambda r: r.send("<html>oops</html>", 502),
    "HTTP 503 Service Unavailable: too many?[31m samples.": lambda r: r.send(
        json.dumps({"status": "error", "error": "too many\x1b[31m samples"}), 503
    ),
    "the query failed: bad.": lambda r: r.send('{"status": "error", "error": "bad"}'),
    "is a web page": lambda r: r.send(itertools.repeat(b"<p>Sign in</p>" * 100)),
    "is not from Prometheus": lambda r: r.send('{"hello": 1}'),
    "is cut short": lambda r: r.send(success([])[:-5]),
    "not from Prometheus's query API": lambda r: r.send(success([{"metric": {"a": 1}, "value": [1, "1"]}])),
    "cut short, or is not HTTP": lambda r: r.send("{}", Content_Encoding="gzip"),
    "is not HTTP": lambda r: r.wfile.write(b"SSH-2.0-OpenSSH\r\n"),
    "remote end closed connection": lambda r: None,
    "no metrics from gputop serve or dcgm-exporter": lambda r: r.send(success([])),
}


def test_each_fault_is_explained_makes_the_nodes_stale_and_passes(mock, watch):
    server = mock(one_node)
    source = watch(server)
    assert source.refresh()["n1"].gpus
    for message, server.answer in FAULTS.items():
        node = source.refresh()["n1"]
        assert source.problem.startswith(f"Prometheus at {server.url}: ") and message in source.problem
        assert node.error.startswith("stale") and node.gpus == ()
    server.answer = lambda request: request.send("", 500)
    with pytest.raises(GputopError, match=r"Prometheus at .*HTTP 500"):
        source.past("n1", 60)
    server.answer = server.query
    assert source.refresh()["n1"].gpus[0].state == "busy"
    assert source.problem is None


@pytest.mark.parametrize("packed", [False, True])
def test_an_endless_reply_takes_bounded_memory(cleanup, watch, packed):
    def answer(request):
        if packed:
            request.send(endless_gzip(), Content_Encoding="gzip")
        else:
            request.send(itertools.chain([b"{"], itertools.repeat(b" " * 2**16)))

    source = watch(cleanup.enter_context(Web(answer)))
    tracemalloc.start()
    cleanup.callback(tracemalloc.stop)
    for _ in range(2):
        assert source.refresh() == {}
        assert "runs past 96 MiB" in source.problem
    assert tracemalloc.get_traced_memory()[1] < 200 * 2**20


@pytest.mark.parametrize("trickles", [False, True])
def test_a_server_that_never_finishes_times_out(mock, watch, monkeypatch, trickles):
    def dawdle(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nX: " * trickles)
        while not over.wait(0.02):
            request.wfile.write(b"x" * trickles)

    server, over = mock(one_node), threading.Event()
    source = watch(server)
    with monkeypatch.context() as patch:
        patch.setattr(api, "TIMEOUT_S", 0.2)
        server.answer = dawdle
        assert source.refresh() == {}
    over.set()
    assert "no answer in 0.2 s" in source.problem
    server.answer = server.query
    assert list(source.refresh()) == ["n1"]


def test_closing_does_not_wait_for_the_server(cleanup, monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT_S", 10 * PATIENCE_S)
    over = threading.Event()
    server = cleanup.enter_context(Web(lambda _: (source.close(), over.wait())))
    cleanup.callback(over.set)
    source = PrometheusSource(server.url)
    assert list(source) == []


def test_warnings_come_with_the_figures(mock):
    server = mock(one_node)
    server.extra = {"warnings": ["store eu-1\nis down"]}
    done = gputop(None, "status", "--prometheus", server.url)
    assert (done.returncode, done.stderr) == (
        0,
        f"gputop: Prometheus at {server.url}: it warns: store eu-1 is down.\n",
    )
    assert "n1" in done.stdout and "busy" in done.stdout


def test_a_server_that_refuses_range_queries_still_shows_the_present(mock, watch):
    server = mock(one_node)
    server.answer = lambda request: (
        request.send("", 503) if "step" in request.fields else server.query(request)
    )
    source = watch(server)
    assert source.refresh()["n1"].gpus[0].state == "busy"
    assert "its past could not be read: HTTP 503" in source.problem


def test_status_fails_in_one_line_without_a_server_or_without_gpus(mock):
    for url, cause in (
        (f"http://127.0.0.1:{closed_port()}", "connection refused"),
        (mock(lambda _: []).url, "it has no metrics"),
    ):
        done = gputop(None, "status", "--prometheus", url)
        assert (done.returncode, done.stdout) == (1, "")
        assert (
            done.stderr.startswith(f"gputop: Prometheus at {url}: {cause}") and done.stderr.count("\n") == 1
        )


@settings(max_examples=25)
@given(st.lists(st.text('{}[],:"\\ metric', max_size=30), min_size=1, max_size=4), st.sampled_from([None, 1]))
def test_a_long_reply_is_read_in_pieces_whatever_its_labels_hold(texts, indent):
    texts = [',{"metric":', *texts] * 200
    result = [{"metric": {"metric": text}, "value": [1, str(n)]} for n, text in enumerate(texts)]
    body = json.dumps({"status": "success", "data": {"result": result}, "warnings": ["w"]}, indent=indent)
    reply = QueryReply(bytearray(body.encode()))
    assert list(reply.points()) == [({"metric": text}, 1, n) for n, text in enumerate(texts)]
    assert reply.warnings == ["w"]


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:9090",
        "ftp://127.0.0.1",
        "http://",
        "http://127.0.0.1:x",
        "http://[::1",
        "http://127.0.0.1/ a",
        f"http://me:{SECRET}@127.0.0.1",
        f"http://127.0.0.1/?token={SECRET}",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="--prometheus") as refusal:
        PrometheusSource(url)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (dict(TOKEN=SECRET, USER="me"), "both a token and a user"),
        (dict(TOKEN=f"{SECRET}\nX: y"), "not one line"),
        (dict(TOKEN_FILE=SECRET), "No such file"),
        (dict(TOKEN_FILE="/dev/null"), "empty"),
        (dict(PASSWORD=SECRET), "Set both"),
        (dict(CA_FILE=__file__), "holds no certificate"),
    ],
)
def test_bad_credentials_are_refused_and_not_repeated(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(f"GPUTOP_PROMETHEUS_{name}", value)
    with pytest.raises(UsageError, match=message) as refusal:
        PrometheusSource(f"https://127.0.0.1:{closed_port()}")
    assert SECRET not in str(refusal.value)


def test_a_token_file_is_read_anew(mock, watch, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUTOP_PROMETHEUS_TOKEN_FILE", str(token := tmp_path / "token"))
    token.write_text("first\n")
    source = watch(server := mock(one_node))
    for text in ("first", "second"):
        token.write_text(f"{text}\n")
        server.requests.clear()
        assert source.refresh()
        assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {text}"}


def test_basic_auth_is_sent_and_never_shown_even_if_the_server_quotes_it(cleanup, watch, monkeypatch):
    monkeypatch.setenv("GPUTOP_PROMETHEUS_USER", "me")
    monkeypatch.setenv("GPUTOP_PROMETHEUS_PASSWORD", SECRET)

    def quote(request):
        header = request.headers["Authorization"]
        request.send(f"{header} is {base64.b64decode(header[6:]).decode()}", 500)

    source = watch(cleanup.enter_context(Web(quote)))
    source.refresh()
    assert ": Basic *** is me:***." in source.problem


def test_a_redirect_or_a_proxy_takes_the_token_nowhere(mock, watch, monkeypatch):
    server, elsewhere = mock(one_node), mock(one_node)
    monkeypatch.setenv("GPUTOP_PROMETHEUS_TOKEN", SECRET)
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", "")
    server.answer = lambda request: request.send("", 302, Location=f"{elsewhere.url}/login?next={SECRET}")
    source = watch(server)
    source.refresh()
    assert f"HTTP 302 Found, to {elsewhere.url}/login. Redirects are not followed" in source.problem
    assert elsewhere.requests == []


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_is_verified(mock, watch, monkeypatch, tmp_path):
    def serve_as(address):
        key, certificate = tmp_path / f"{address}.key", tmp_path / f"{address}.pem"
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
        )
        command = [*request.split(), f"subjectAltName=IP:{address}", "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        return mock(one_node, tls=tls), str(certificate)

    server, authority = serve_as("127.0.0.1")
    assert (source := watch(server)).refresh() == {}
    assert "certificate cannot be trusted" in source.problem and "GPUTOP_PROMETHEUS_CA_FILE" in source.problem
    monkeypatch.setenv("GPUTOP_PROMETHEUS_CA_FILE", authority)
    assert list(watch(server).refresh()) == ["n1"]

    misnamed, authority = serve_as("127.0.0.2")
    monkeypatch.setenv("GPUTOP_PROMETHEUS_CA_FILE", authority)
    assert (source := watch(misnamed)).refresh() == {}
    assert "mismatch" in source.problem
