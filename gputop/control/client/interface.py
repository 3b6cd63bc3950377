"""What the dashboard and the commands ask of a controller, real or simulated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future

from gputop.control.settings import Capabilities, Settings


class Control(ABC):
    """A way to change GPUs, named by UUID, and put them back. A future fails only with a `Refusal`.

    Only `use_sudo` and `close` wait. Futures complete on another thread.
    """

    @abstractmethod
    def capabilities(self, uuid: str) -> "Future[Capabilities]":
        """What the card accepts. Changes nothing, and needs no privilege."""

    @abstractmethod
    def apply(self, uuids: Sequence[str], settings: Settings) -> "Future[dict[str, Settings]]":
        """Changes all of these GPUs or none. Gives everything that we then hold on each."""

    @abstractmethod
    def restore(self, uuids: Sequence[str]) -> "Future[None]":
        """Puts back what we changed on these GPUs, and lets go of them."""

    @abstractmethod
    def use_sudo(self, *, prompt: bool) -> None:
        """Starts the controller through sudo, or raises a `Refusal`.

        With `prompt`, sudo may ask for a password on the terminal. Without, the cause is then `password`.
        """

    @abstractmethod
    def close(self) -> list[str]:
        """Puts everything back, waiting a moment at most. Returns a sentence for each thing it could not."""
