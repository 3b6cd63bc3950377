"""Prometheus's HTTP API, with a bound on the time and the memory that a reply may take.

It uses the standard library's urllib. urllib3 would replace none of this module: its timeouts also apply to
each read, so a trickling server outlasts them, and it leaves the proxy variables to its caller.
"""

import collections
import contextlib
import gzip
import http.client
import queue
import ssl
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop.formatting.text import clean
from gputop.sources.prometheus import access
from gputop.sources.prometheus.reply import QueryReply, ServerError
from gputop.version import __version__

TIMEOUT_S = 20.0
_MOST_MIB = 96  # for the queries that are asked together
_AT_ONCE = 3  # queries; the server then works on the next while we read the last
_CHUNK_BYTES = 2**17
_LONGEST_URL = 4000  # proxies refuse long ones, but some let only GET through
_LONGEST_QUOTE = 160


class QuerySteps(NamedTuple):
    """The moments at which to evaluate a query. One is an instant query, and more a range query."""

    end: float
    number: int = 1
    step_s: int = 1

    @classmethod
    def before(cls, now: float, number: int, step_s: int) -> "QuerySteps":
        """Steps that end before `now`, on multiples of `step_s`: VictoriaMetrics moves any others there."""
        return cls((now - 1) // step_s * step_s, number, step_s)

    @property
    def times(self) -> list[float]:
        return [round(self.end - back * self.step_s, 3) for back in reversed(range(self.number))]


class QueryApi:
    """A client of one server's query API. Several threads may use it."""

    def __init__(self, url: str, closed: threading.Event) -> None:
        self.url = access.check_url(url)
        access.read_credentials()  # so that a mistake in them ends the command at once
        self._opener = access.build_opener(self.url)
        self._closed = closed

    def ask(
        self, queries: Sequence[str], steps: QuerySteps | None, warnings: list[str]
    ) -> Iterator[tuple[int, QueryReply]]:
        """Gives each reply as it comes, with its query's position. No `steps` means now."""
        batch = _QueryBatch(self.url, self._opener, queries, steps)
        try:
            for _ in queries[:_AT_ONCE]:
                threading.Thread(target=batch.work, name="gputop-query", daemon=True).start()
            for _ in queries:
                position, reply = batch.next_reply(self._closed)
                warnings += map(batch.quote, reply.warnings[:10])
                yield position, reply
        finally:
            batch.abandoned = True


class _QueryBatch:
    """Queries that are asked together, on threads, since name lookups and slow replies have no deadline."""

    def __init__(
        self,
        url: str,
        opener: urllib.request.OpenerDirector,
        queries: Sequence[str],
        steps: QuerySteps | None,
    ) -> None:
        self.abandoned = False
        self._url = url
        self._opener = opener
        self._credentials = access.read_credentials()
        self._waiting = collections.deque(enumerate(queries))
        self._steps = steps
        self._bytes_left = _MOST_MIB * 2**20
        self._arrived: queue.SimpleQueue[tuple[int, QueryReply] | Exception] = queue.SimpleQueue()

    def quote(self, text: str) -> str:
        return clean(self._credentials.hide(text).strip(), _LONGEST_QUOTE).rstrip(".")

    def next_reply(self, closed: threading.Event) -> tuple[int, QueryReply]:
        deadline = time.monotonic() + TIMEOUT_S
        while not closed.is_set():
            try:
                outcome = self._arrived.get(timeout=0.1)
            except queue.Empty:
                if time.monotonic() > deadline:
                    break
            else:
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        raise _timed_out()

    def work(self) -> None:
        with contextlib.suppress(IndexError):  # none is left
            while not self.abandoned:
                self._fetch(*self._waiting.popleft())

    def _fetch(self, position: int, query: str) -> None:
        try:
            with self._opener.open(self._request(query, self._steps), timeout=TIMEOUT_S) as response:
                self._arrived.put((position, self._read_reply(response)))
        except (OSError, http.client.HTTPException, EOFError, zlib.error, UnicodeError) as error:
            self._arrived.put(self._unreachable(error))
        except Exception as error:  # the reader raises it, whether it is a ServerError or a bug
            self._arrived.put(error)

    def _request(self, query: str, steps: QuerySteps | None) -> urllib.request.Request:
        url = f"{self._url}/api/v1/query"
        fields: dict[str, object] = {"query": query, "timeout": TIMEOUT_S}
        if steps and steps.number > 1:
            url += "_range"
            fields |= {"start": steps.times[0], "end": steps.end, "step": steps.step_s}
        elif steps:
            fields["time"] = steps.end
        headers = {"Accept-Encoding": "gzip", "User-Agent": f"gputop/{__version__}"}
        if self._credentials.header:
            headers["Authorization"] = self._credentials.header
        form = urllib.parse.urlencode(fields)
        if len(form) > _LONGEST_URL:
            return urllib.request.Request(url, form.encode(), headers)
        return urllib.request.Request(f"{url}?{form}", headers=headers)

    def _read_reply(self, response: http.client.HTTPResponse) -> QueryReply:
        status = f"HTTP {response.status} {http.client.responses.get(response.status, '')}".rstrip()
        if response.status in (401, 403):
            if self._credentials.header:
                raise ServerError(f"{status}: the credentials were refused. Check the token or password.")
            raise ServerError(f"{status}. Set {access.TOKEN}, or {access.USER} and {access.PASSWORD}.")
        if 300 <= response.status < 400:
            place = self.quote(response.headers.get("Location", "nowhere").partition("?")[0])
            raise ServerError(f"{status}, to {place}. Redirects are not followed: give the server's own URL.")
        body = self._download(response)
        if response.status != 200:
            advice = "Check the URL" if response.status in (404, 405) else "Check the server and its log"
            raise ServerError(f"{status}{self._cause(body)}. {advice}.")
        if _first_byte(body) == b"<":
            raise ServerError("the reply is a web page. Give Prometheus's own URL, not a login page's.")
        reply = QueryReply(body)
        if reply.error:
            raise ServerError(f"the query failed: {self.quote(reply.error)}. Check the server's log.")
        return reply

    def _cause(self, body: bytearray) -> str:
        try:
            cause = QueryReply(body).error
        except ServerError:
            cause = None if _first_byte(body) in (b"<", b"{") else body.decode(errors="replace")
        return f": {self.quote(cause)}" if cause and cause.strip() else ""

    def _download(self, response: http.client.HTTPResponse) -> bytearray:
        """All of a reply that looks like JSON, and only the start of any other."""
        body = bytearray()
        packed = response.headers.get("Content-Encoding") == "gzip"
        stream = gzip.GzipFile(fileobj=response) if packed else response
        while chunk := stream.read1(_CHUNK_BYTES):  # a small gzip stream can hold gigabytes
            body += chunk
            self._bytes_left -= len(chunk)
            if self._bytes_left < 0:
                body.clear()  # the traceback outlives this call
                raise ServerError(f"the reply runs past {_MOST_MIB} MiB, so it was dropped. Check the URL.")
            if self.abandoned:
                body.clear()
                raise _timed_out()
            if len(body) > 4096 and _first_byte(body) != b"{":
                break
        return body

    def _unreachable(self, error: Exception) -> ServerError:
        if isinstance(error, urllib.error.URLError) and isinstance(error.reason, Exception):
            error = error.reason
        if isinstance(error, ssl.SSLCertVerificationError):
            return ServerError(
                f"its certificate cannot be trusted: {self.quote(error.verify_message)}. "
                f"Check the host name, or set {access.CA_FILE} to your CA's certificate."
            )
        if isinstance(error, TimeoutError):
            return _timed_out()
        if isinstance(error, ssl.SSLError):
            return ServerError(f"TLS failed ({error.reason}). Check whether the server wants http or https.")
        if isinstance(error, OSError) and not isinstance(error, gzip.BadGzipFile):
            cause = self.quote(error.strerror or str(error))
            return ServerError(f"{cause[:1].lower()}{cause[1:]}. Check the URL, and that the server is up.")
        return ServerError("the reply is cut short, or is not HTTP. Check the URL.")


def _first_byte(body: bytearray) -> bytes:
    return bytes(body[:4096].lstrip()[:1])


def _timed_out() -> ServerError:
    return ServerError(f"no answer in {TIMEOUT_S:g} s. Check the URL, and the server's load.")
