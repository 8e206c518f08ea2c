"""Run the tutorials' own code, and save each figure under the name that the page shows next.

`make tutorial-figures` runs them all. To run some, pass their paths to this script.
"""

import doctest
import re
import sys
from pathlib import Path

from matplotlib import pyplot

TUTORIALS = Path(__file__).parents[1] / "tutorials"
IMAGE = re.compile(r"^!\[.*\]\((.+)\)$", re.MULTILINE)


def draw(page: Path) -> int:
    """Returns the number of examples whose output differs from the page's."""
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    parts, names, line = IMAGE.split(page.read_text("utf-8")), {"__name__": "__main__"}, 0
    for text, image in zip(parts[::2], [*parts[1::2], None], strict=True):
        test = doctest.DocTestParser().get_doctest(text, names, page.stem, str(page), line)
        runner.run(test, clear_globs=False)
        names, line = test.globs, line + text.count("\n")
        if image and not runner.failures:
            pyplot.savefig(file := (page.parent / image).resolve(), dpi=100)
            print(f"Saved {file}")
        pyplot.close("all")
    return runner.failures


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    pages = [Path(name) for name in sys.argv[1:]] or sorted(TUTORIALS.glob("*.md"))
    sys.exit(sum(map(draw, pages)) > 0)
