"""Servers on loopback: Prometheus, VictoriaMetrics, and a web server that says whatever a test likes."""

import contextlib
import http.server
import json
import re
import socket
import subprocess
import threading
import urllib.parse
import urllib.request

from tests.helpers import PATIENCE_S, eventually

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    with _DIRECT.open(url, timeout=PATIENCE_S) as response:
        return response.read().decode()


def closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Web(http.server.ThreadingHTTPServer):
    """Calls `answer(request)` for each request. Tests may replace it at any time."""

    request_queue_size = 128

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http{'s' if tls else ''}://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Request(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.fields = dict(urllib.parse.parse_qsl(form or self.path.partition("?")[2]))
        with contextlib.suppress(OSError):  # the client may have had enough
            self.server.answer(self)

    do_POST = do_GET

    def send(self, body, status=200, **headers):
        """`body` is text, bytes, or an iterable of bytes that may never end."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        body = body.encode() if isinstance(body, str) else body
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass


class Prometheus:
    """`jobs` maps each job's name to its targets: an address, and labels for it."""

    def __init__(self, folder, jobs, scrape_s=1):
        self._folder, self._scrape_s = folder, scrape_s
        self._port = 0
        self._configure(jobs)
        self.start()

    def _configure(self, jobs):
        configs = [
            {
                "job_name": job,
                "static_configs": [{"targets": [address], "labels": labels} for address, labels in targets],
            }
            for job, targets in jobs.items()
        ]
        config = {"global": {"scrape_interval": f"{self._scrape_s}s"}, "scrape_configs": configs}
        (self._folder / "prometheus.yml").write_text(json.dumps(config))

    def start(self):
        """After `stop`, it comes back on the same port with the same data."""
        log = self._folder / "prometheus.log"
        command = [
            "prometheus",
            f"--config.file={self._folder}/prometheus.yml",
            f"--storage.tsdb.path={self._folder}/data",
            f"--web.listen-address=127.0.0.1:{self._port}",
            "--scrape.discovery-reload-interval=100ms",
        ]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stderr=output)
        try:
            eventually(lambda: "Server is ready" in log.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, log.read_text()
            self._port = eventually(lambda: re.search(r'Listening on" address=\S+:(\d+)', log.read_text()))[1]
        except BaseException:
            self.stop()
            raise
        self.url = f"http://127.0.0.1:{self._port}"

    def stop(self):
        self.process.kill()
        self.process.wait()

    def values(self, query):
        reply = json.loads(get(f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': query})}"))
        return [float(series["value"][1]) for series in reply["data"]["result"]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class VictoriaMetrics:
    """With its default settings, holding `lines`: samples in the text format, timed in milliseconds."""

    def __init__(self, folder, lines):
        address = f"127.0.0.1:{closed_port()}"
        self.url, self._lines = f"http://{address}", lines
        self._log = folder / "victoria.log"
        command = ["victoria-metrics", f"-httpListenAddr={address}", f"-storageDataPath={folder}/victoria"]
        with self._log.open("w") as output:
            self.process = subprocess.Popen(command, stderr=output)

    def __enter__(self):
        try:
            eventually(self._answers)
            _DIRECT.open(f"{self.url}/api/v1/import/prometheus", "".join(self._lines).encode()).close()
            eventually(self._has_every_sample)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _answers(self):
        assert self.process.poll() is None, self._log.read_text()
        with contextlib.suppress(OSError):
            return get(f"{self.url}/health")

    def _has_every_sample(self):
        get(f"{self.url}/internal/force_flush")
        everything = urllib.parse.urlencode({"match[]": '{job!=""}', "end": 2**32})
        series = map(json.loads, get(f"{self.url}/api/v1/export?{everything}").splitlines())
        return sum(len(one["values"]) for one in series) >= sum(" NaN " not in line for line in self._lines)

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
