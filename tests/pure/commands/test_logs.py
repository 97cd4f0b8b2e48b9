"""A log is text on a terminal."""

import sys

from dispatcher.commands import logs


async def test_a_log_can_set_colours_on_a_terminal_and_nothing_else(capfdbinary, monkeypatch):
    line = b"\x1b[31mred\r\x1b[2J\x1b]0;title\x07\n"
    await logs._print(line)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    await logs._print(line)
    assert capfdbinary.readouterr().out == line + b"\x1b[31mred\r?[2J?]0;title?\n"
