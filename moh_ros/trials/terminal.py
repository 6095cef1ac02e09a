"""The operator's keyboard."""

import select
import sys
import termios
from collections.abc import Collection

from moh_ros.errors import MohError


def ask(question: str, answers: Collection[str] = ()) -> str:
    """Waits for a line. With `answers`, asks until it is one of them or its first letter, and gives that answer."""
    while True:
        if sys.stdin.isatty():  # A second press of Enter must not start the arm while hands are in the scene.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(question, end=" " if sys.stdin.isatty() else "\n", flush=True)
        if not (line := sys.stdin.readline()):
            raise MohError("the input has ended; the same command goes on from here")
        chosen = [answer for answer in answers if line.strip().lower() in (answer, answer[0])]
        if chosen or not answers:
            return "".join(chosen)


def has_pressed_enter() -> bool:
    """Never for piped input, whose lines are the answers to later questions."""
    return sys.stdin.isatty() and bool(select.select([sys.stdin], [], [], 0)[0])
