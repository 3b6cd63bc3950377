"""The HTTP server that Prometheus scrapes."""

import errno
import socket
import socketserver
import sys
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.registry import Collector

from gputop.errors import GputopError

_ADVICE = {
    errno.EADDRINUSE: "Stop what listens there, or choose another port with --listen.",
    errno.EACCES: "Choose a port above 1023 with --listen.",
}


class MetricsServer(socketserver.ThreadingTCPServer):
    """A server for one collector. Unlike prometheus-client's, it drops idle clients and logs no hang-ups."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, collector: Collector) -> None:
        class Handler(MetricsHandler):
            """The handler of one scrape, with a registry of its own."""

            registry = CollectorRegistry()
            timeout = 30

        Handler.registry.register(collector)
        try:
            self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            super().__init__(address, Handler)  # type: ignore[arg-type]  # an IPv6 address has four parts
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "that is no host name"
            advice = _ADVICE.get(getattr(error, "errno", 0), "Give --listen an address of this machine.")
            raise GputopError(f"cannot listen on {_join(host, port)}: {cause.lower()}. {advice}") from None

    @property
    def url(self) -> str:
        return f"http://{_join(*self.socket.getsockname()[:2])}/metrics"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError | ValueError):  # a client gone, or its URL garbled
            super().handle_error(request, client_address)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
