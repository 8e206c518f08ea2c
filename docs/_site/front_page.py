"""Make the README the site's front page, and keep links to files outside docs/ on the site."""

import re
from pathlib import Path

from sphinx.application import Sphinx

README = Path(__file__).parents[2] / "README.md"


def _rewrite(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "index":
        app.env.note_dependency(str(README))
        text = README.read_text("utf-8").replace("](CHANGELOG.md", "](changelog.md")
        source[0] = text.replace("](docs/", "](") + "\n" + source[0]
    outside = r"\]\((\.\./)*(LICENSE|jaxclf/datasets/CREDITS\.md)\)"
    source[0] = re.sub(outside, "](/licences.rst)", source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _rewrite)
