"""Copying reaches the system's clipboard where there is one, and never claims more than it did."""

import os

import pytest

from pi_subagents.app.console import clipboard
from pi_subagents.app.console.viewer import ViewerApp
from pi_subagents.supervisor import system
from pi_subagents.supervisor.locations import Home
from tests.support.driving import driving
from tests.support.sessions import message, write
from tests.support.world import is_alive, until

SSH = {"SSH_CONNECTION": "somewhere"}


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script in the place of a clipboard program, on a desktop that has no other."""
    monkeypatch.setattr(system, "IS_MAC", False)
    monkeypatch.delenv("SSH_CONNECTION")
    monkeypatch.delenv("SSH_TTY", raising=False)
    monkeypatch.setenv("DISPLAY", ":77")
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))

    def program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH='{path}'\ncd '{tmp_path}'\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return program


@pytest.fixture
def viewer(tmp_path):
    session = write(tmp_path / "s.jsonl", [message("user", "alpha café omega")])
    return driving(ViewerApp(Home(tmp_path), session), (100, 24))


async def drag(ui):
    await ui.shows("omega")
    await ui.pilot.mouse_down(offset=ui.place_of("café"))
    await ui.pilot.hover(offset=ui.place_of("omega"))
    await ui.pilot.mouse_up(offset=ui.place_of("omega"))


@pytest.mark.parametrize(
    ("is_mac", "env", "names"),
    [
        (True, {}, ["pbcopy"]),
        (True, SSH, []),
        (False, {}, []),
        (False, {"DISPLAY": ":0"}, ["xclip", "xsel"]),
        (False, {"WAYLAND_DISPLAY": "wayland-0", "DISPLAY": ":0"}, ["wl-copy", "xclip", "xsel"]),
        (False, SSH | {"WAYLAND_DISPLAY": "wayland-0", "DISPLAY": ":0"}, []),
        (False, SSH | {"DISPLAY": "localhost:10.0"}, ["xclip", "xsel"]),
    ],
)
def test_only_a_clipboard_where_the_user_sits_is_chosen(monkeypatch, is_mac, env, names):
    monkeypatch.setattr(system, "IS_MAC", is_mac)
    assert [command[0] for command in system.clipboard_commands(env)] == names


async def test_a_mac_gets_the_text_as_utf_8_in_any_locale(program, viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "IS_MAC", True)
    monkeypatch.setenv("LC_ALL", "C")
    program("pbcopy", "echo $LC_ALL > copied; cat >> copied")
    async with viewer as ui:
        await drag(ui)
        await ui.shows("Copied the text.")
    assert (tmp_path / "copied").read_bytes() == "en_US.UTF-8\ncafé o".encode()


async def test_with_no_clipboard_it_says_that_the_terminal_was_only_asked(program, viewer):
    async with viewer as ui:
        await drag(ui)
        await ui.shows("Asked the terminal to copy the text.")
        assert "Copied" not in ui.text
        assert ui.app.clipboard == "café o"


async def test_a_program_that_fails_gives_way_to_the_next(program, tmp_path):
    program("xclip", "exit 1")
    program("xsel", "cat > copied")
    assert await clipboard.put("x" * 1_000_000)
    assert (tmp_path / "copied").stat().st_size == 1_000_000


async def test_a_program_may_stay_behind_to_serve_the_text(program, tmp_path):
    program("xclip", "cat > copied; (until [ -e done ]; do sleep 0.1; done) &")
    try:
        assert await clipboard.put("text")
    finally:
        (tmp_path / "done").touch()


async def test_a_program_that_hangs_is_given_up(program, monkeypatch):
    monkeypatch.setattr(clipboard, "PATIENCE_SECONDS", 0.1)
    program("xclip", "exec sleep 600")
    assert not await clipboard.put("x" * 1_000_000)


async def test_a_program_that_hangs_holds_up_no_key_and_no_exit(
    program, viewer, tmp_path, monkeypatch
):
    monkeypatch.setattr(clipboard, "PATIENCE_SECONDS", 600)
    program("xclip", "echo $$ > new; mv new pid; exec sleep 600")
    async with viewer as ui:
        await drag(ui)
        await until((tmp_path / "pid").exists)
        await ui.press("slash", *"absent", "enter")
        await ui.shows("No match.")
    await until(lambda: not is_alive(int((tmp_path / "pid").read_text())))
