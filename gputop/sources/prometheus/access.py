"""The server's URL, and the credentials, proxy and TLS settings that the environment gives for it."""

import base64
import ipaddress
import os
import ssl
import urllib.parse
import urllib.request
from typing import NamedTuple

from gputop.errors import UsageError
from gputop.formatting.text import clean

TOKEN = "GPUTOP_PROMETHEUS_TOKEN"
USER = "GPUTOP_PROMETHEUS_USER"
PASSWORD = "GPUTOP_PROMETHEUS_PASSWORD"
CA_FILE = "GPUTOP_PROMETHEUS_CA_FILE"
_LONGEST_SECRET = 2**16
_EXAMPLE = "Write it like http://prometheus:9090."


class Credentials(NamedTuple):
    """The Authorization header to send, and the secrets in it that must never be shown."""

    header: str | None = None
    secrets: tuple[str, ...] = ()

    def hide(self, text: str) -> str:
        """Masks the secrets in `text`, since a server may quote what it was sent."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def check_url(text: str) -> str:
    """The server's base URL. An error never repeats `text`, which may hold a secret."""
    if "@" in text:
        raise UsageError(
            f"anyone can see a password in the --prometheus URL with ps. Set {USER} and {PASSWORD} instead."
        )
    try:
        parts = urllib.parse.urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and text.isascii() and text.isprintable()) or " " in text:
        raise UsageError(f"--prometheus needs an http or https URL. {_EXAMPLE}")
    if parts.query or parts.fragment:
        raise UsageError(f"--prometheus needs the server's URL, with nothing after ? or #. {_EXAMPLE}")
    path = parts.path.rstrip("/").removesuffix("/api/v1")
    return f"{parts.scheme}://{parts.netloc}{path}"


def read_credentials() -> Credentials:
    """The credentials as they are now. A token in a file may be replaced at any time."""
    token, user, password = _secret(TOKEN), os.environ.get(USER), _secret(PASSWORD)
    if token and (user or password):
        raise UsageError(f"both a token and a user or password are set. Unset {TOKEN}, or {USER}.")
    if token:
        if not (token.isascii() and token.isprintable()):
            raise UsageError(f"the token is not one line of ASCII. Check {TOKEN} or {TOKEN}_FILE.")
        return Credentials(f"Bearer {token}", (token,))
    if user and password:
        encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
        return Credentials(f"Basic {encoded}", (encoded, password))
    if user or password:
        raise UsageError(f"basic auth needs {USER}, and {PASSWORD} or {PASSWORD}_FILE. Set both.")
    return Credentials()


def build_opener(url: str) -> urllib.request.OpenerDirector:
    """An opener that verifies TLS and follows no redirect, so credentials go only to `url`."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    if not _is_loopback(urllib.parse.urlsplit(url).hostname or ""):
        opener.add_handler(urllib.request.ProxyHandler())
    if url.startswith("https:"):
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context()))
    return opener


def _tls_context() -> ssl.SSLContext:
    path = os.environ.get(CA_FILE) or None
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(f"cannot use {clean(path or '')}: {cause}. Set {CA_FILE} to a PEM file.") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _secret(variable: str) -> str | None:
    text, path = os.environ.get(variable), os.environ.get(f"{variable}_FILE")
    if not path:
        return text.strip("\r\n") if text else None
    if text:
        raise UsageError(f"both {variable} and {variable}_FILE are set. Unset one.")
    # The path is not shown: it may be the secret itself, put in the wrong variable.
    try:
        with open(path, "rb") as file:
            content = file.read(_LONGEST_SECRET + 1).strip(b"\r\n")
    except OSError as error:
        raise UsageError(f"cannot read the file that {variable}_FILE names: {error.strerror}.") from None
    if not 0 < len(content) < _LONGEST_SECRET:
        raise UsageError(f"the file that {variable}_FILE names is empty or huge. Put only the secret in it.")
    return os.fsdecode(content)
