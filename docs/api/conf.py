"""The API reference. `make reference` builds it, and fails on any warning."""

project = "jaxclf"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_inherit_docstrings = True
napoleon_use_ivar = True
napoleon_attr_annotations = False  # A shape such as "*batch" is not valid markup.
