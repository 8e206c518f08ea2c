"""Link each `name` in a page or a docstring to its entry in the reference.

The pages then need no markup of Sphinx's. A name such as `metrics.roc_auc` that has no entry is a
broken link, and gets a warning.
"""

import re
from collections.abc import Iterator

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

# A dotted name, perhaps called, and perhaps with attributes of the result after it.
NAME = re.compile(r"([A-Za-z_]\w*(?:\.\w+)*)(\(.*\)[.\w]*)?", re.DOTALL)
# Alone, these more often mean an argument, a field, or scikit-learn's own class.
NEED_A_MODULE = re.compile(r"jaxclf\.(sklearn\..*|plot\.(history|information|path|reliability))")
USUAL_VARIABLES = {"curve": "Curve", "fit": "Fit", "run": "Run"}


def _ancestors(node: nodes.Node) -> Iterator[nodes.Element]:
    while (node := node.parent) is not None:
        yield node


def _is_exempt(node: nodes.literal, name: str) -> bool:
    """In a link or a title, an argument of the entry that holds it, or under "scikit-learn"."""
    for parent in _ancestors(node):
        if isinstance(parent, nodes.reference | nodes.title | addnodes.desc_signature):
            return True
        if isinstance(parent, addnodes.desc):
            arguments = parent[0].findall(addnodes.desc_parameter)
            own = {argument.astext().partition("=")[0] for argument in arguments}
            if name.partition(".")[0] in own | {parent[0].get("fullname")}:
                return True
        if isinstance(parent, nodes.entry):
            header = parent.parent.parent.parent.next_node(nodes.row)
            if header[parent.parent.index(parent)].astext() == "scikit-learn":
                return True
    return False


def _link(app: Sphinx, tree: nodes.document, page: str) -> None:
    entries = app.env.get_domain("py").objects
    entries = {name: entry for name, entry in entries.items() if not entry.aliased}
    targets = {}
    for full, entry in entries.items():
        parts = full.split(".")
        alone = entry.objtype in ("function", "class", "exception")
        alone = alone and not NEED_A_MODULE.fullmatch(full)
        for start in range(len(parts) - (not alone)):
            targets[".".join(parts[start:])] = full
    modules = {name.split(".")[-1] for name, entry in entries.items() if entry.objtype == "module"}

    for node in list(tree.findall(nodes.literal)):
        match = NAME.fullmatch(node.astext())
        if not match or _is_exempt(node, name := match[1]):
            continue
        first, dot, rest = name.partition(".")
        if dot:
            name = f"{USUAL_VARIABLES.get(first, first)}.{rest}"
        # A field has no entry of its own, so it goes to its class.
        owner = targets.get(name.rpartition(".")[0])
        full = targets.get(name) or (owner if owner and entries[owner].objtype == "class" else None)
        if full:
            entry = entries[full]
            link = make_refnode(app.builder, page, entry.docname, entry.node_id, [], full)
            node.replace_self(link)
            link.append(node)
        elif dot and first in modules - {"sklearn"} and not rest.startswith("_"):
            logging.getLogger(__name__).warning("`%s` has no entry", name, location=node)


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", _link)
