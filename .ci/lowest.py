"""Print pip constraints that pin what users install to the lowest versions allowed."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["plot"] + extras["sklearn"]:
    print("==".join(re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()))
