"""The README's code, pasted into one file, prints the text that the README shows.

This needs no pytest, so it also runs as a script where jaxclf alone is installed.
"""

import contextlib
import io
import re
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", README, re.M | re.S))


def test_the_examples_print_what_is_shown():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(blocks("python"), {"__name__": "__main__"})
    assert printed.getvalue() == blocks("text") != "", printed.getvalue()


if __name__ == "__main__":
    test_the_examples_print_what_is_shown()
