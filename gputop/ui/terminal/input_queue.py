"""Gives the app one key at a time.

Textual sends a key to whatever has the focus when it arrives, and acts on it later. Keys that come together,
as they do on a slow link, would go to the screen or field that the first of them is about to replace.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from textual import events
from textual.app import App
from textual.message import Message
from textual.message_pump import MessagePump

from gputop.ui.dialogs.dialog import Dialog

_PATIENCE_S = 0.5  # a widget that is being removed may never answer


class InputQueue:
    """A queue of input, which posts each key only once the app has handled the one before."""

    def __init__(self, app: App[Any]) -> None:
        self._app = app
        self._waiting: asyncio.Queue[Message] = asyncio.Queue()
        self._task = asyncio.create_task(self._deliver())

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._waiting.put_nowait(message)

    def close(self) -> None:
        self._task.cancel()

    async def _deliver(self) -> None:
        while True:
            message = await self._waiting.get()
            if self._is_refused(message):
                continue  # at once, or Esc would wait minutes behind a long paste
            message.set_sender(self._app)
            self._app.post_message(message)
            # The key bubbles from the focus to the app, and then so may a message that its action posts.
            for _ in range(2):
                await _caught_up(self._app)
                if self._app.screen_stack:
                    for node in (self._app.focused or self._app.screen).ancestors_with_self:
                        await _caught_up(node)

    def _is_refused(self, message: Message) -> bool:
        dialogs = (screen for screen in self._app.screen_stack[-1:] if isinstance(screen, Dialog))
        return isinstance(message, events.Key) and any(not dialog.takes(message) for dialog in dialogs)


async def _caught_up(node: MessagePump) -> None:
    """Waits until the node has handled every message that it has now."""
    done = asyncio.Event()
    if node.call_later(done.set):
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(done.wait(), _PATIENCE_S)
