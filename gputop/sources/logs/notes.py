"""What a reader assumed or left out, so that nothing is misread in silence."""

from gputop.errors import GputopError
from gputop.formatting.text import clean, count

HOW_TO_LOG = (
    "gputop reads its own recordings, dcgmi dmon, and nvidia-smi's plain table, --query-gpu, "
    "--query-compute-apps, dmon and pmon."
)


class LogError(GputopError):
    """A log cannot be read, or not without being told more. The message follows the file's name."""


def quoted(text: str) -> str:
    return f"'{clean(text.strip(), 60)}'"


class Notes:
    """The sentences that are shown on standard error once a log has been read."""

    def __init__(self) -> None:
        self._said: dict[str, None] = {}
        self._tallies: dict[tuple[str, str], tuple[int, str]] = {}

    def say(self, sentence: str) -> None:
        self._said[sentence] = None

    def tally(self, sentence: str, noun: str, line: int, text: str = "") -> None:
        """Counts one more `noun`. The total takes the place of the braces in `sentence`."""
        total, first = self._tallies.get((sentence, noun), (0, ""))
        first = first or f"line {line:,}" + (f": {quoted(text)}" if text else "")
        self._tallies[sentence, noun] = total + 1, first

    def skip(self, line: int, text: str) -> None:
        self.tally("Skipped {} that held no whole sample", "row", line, text)

    def all(self) -> list[str]:
        tallies = [
            f"{sentence.format(count(total, noun))} ({'first at ' if total > 1 else ''}{first})."
            for (sentence, noun), (total, first) in self._tallies.items()
        ]
        return [*tallies, *self._said]
