"""Drives the real console, through Textual's pilot, against a world's or a rig's supervisor."""

from contextlib import asynccontextmanager

from textual._xterm_parser import XTermParser

from pi_subagents.app.console.app import ConsoleApp
from tests.support.world import until


def screen_lines(app):
    return [strip.text for strip in app.screen._compositor.render_strips()]


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def text(self):
        return "\n".join(screen_lines(self.app))

    async def shows(self, *words):
        try:
            await until(lambda: all(map(self.text.__contains__, words)), 40)
        except AssertionError:
            raise AssertionError(f"{words} never appeared in:\n{self.text}") from None

    async def hides(self, words):
        await until(lambda: words not in self.text)

    def place_of(self, words):
        return next(
            (line.index(words), y) for y, line in enumerate(screen_lines(self.app)) if words in line
        )

    async def click(self, words, times=1):
        await self.shows(words)
        await self.pilot.pause()  # What has just appeared may still be moving into place.
        await self.pilot.click(offset=self.place_of(words), times=times)

    def send(self, text):
        """As a terminal delivers keys: in one burst, with no frame drawn between two."""
        for event in XTermParser().feed(text):
            self.app.post_message(event)

    async def type(self, text):
        self.send(text)
        await self._until_keys_are_handled()

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self._until_keys_are_handled()

    async def _until_keys_are_handled(self):
        await self.pilot.pause(0)
        await self.app.inputs.join()
        await self.pilot.pause(0)


@asynccontextmanager
async def driving(app, size=(160, 45)):
    async with app.run_test(size=size, notifications=True) as pilot:
        try:
            yield Driver(pilot)
        finally:
            app.workers.cancel_all()  # As a real exit does before it removes the widgets.


def console(place, size=(150, 34)):
    return driving(ConsoleApp(place.client()), size)
