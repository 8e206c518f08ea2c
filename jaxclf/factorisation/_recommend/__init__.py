"""Recommendations, and measures of them."""

from jaxclf.factorisation._recommend._list_metrics import ndcg_at_k, precision_at_k, recall_at_k
from jaxclf.factorisation._recommend._similar import similar_columns
from jaxclf.factorisation._recommend._top_k import Recommendations, recommend

__all__ = [
    "Recommendations",
    "ndcg_at_k",
    "precision_at_k",
    "recall_at_k",
    "recommend",
    "similar_columns",
]
