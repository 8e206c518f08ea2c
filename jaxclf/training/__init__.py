"""Minibatch training of any scorer."""

from jaxclf.training._train import train

__all__ = ["train"]
