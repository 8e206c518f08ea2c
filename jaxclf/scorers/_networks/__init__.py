"""Neural networks: a plain one, an embedding of raw tables, and an ensemble built on it."""

from jaxclf.scorers._networks._embedding import Embedding, init_embedding
from jaxclf.scorers._networks._fit import fit_network
from jaxclf.scorers._networks._mlp import MLP, init_mlp
from jaxclf.scorers._networks._model import TableNetwork

__all__ = ["MLP", "Embedding", "TableNetwork", "fit_network", "init_embedding", "init_mlp"]
