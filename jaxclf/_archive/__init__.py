"""Saved models. docs/file-format.md gives the format."""

from jaxclf._archive._file import load, load_metadata, save

__all__ = ["load", "load_metadata", "save"]
