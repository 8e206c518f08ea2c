"""The site: tutorials, guide and reference. `make docs` builds it, and fails on any warning."""

import sys
from pathlib import Path

from sphinx.application import Sphinx

import jaxclf

sys.path.append(str(Path(__file__).parent / "_site"))

project = "jaxclf"
release = jaxclf.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "front_page",
    "mathml",
    "name_links",
]
default_role = "literal"
nitpicky = True
# Other libraries' types have no entry here.
nitpick_ignore_regex = [("py:(class|exc|obj)", r"(?!jaxclf\.).*")]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_inherit_docstrings = True
# As variables, fields would link to any member of that name in another class.
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "jaxclf"
html_math_renderer = "mathml"
html_show_copyright = False
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
copybutton_exclude = ".gp, .go, .gt, .gr"  # Prompts, output and tracebacks.


def _keep_calls(app: Sphinx, what: str, name: str, member: object, *_: object) -> bool | None:
    """Calling a model is its main method, and autodoc would skip it as a special one."""
    return False if name == "__call__" and member.__doc__ else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _keep_calls)
