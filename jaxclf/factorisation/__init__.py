"""Logistic models of a sparse table: exam results, missing answers and recommendations."""

from jaxclf.factorisation._cell_model import StandardisedScores, fold_in, standardised_scores
from jaxclf.factorisation._item_response import (
    ItemBias,
    ItemFit,
    ItemResponse,
    fit_item_response,
    item_bias,
    item_fit,
)
from jaxclf.factorisation._low_rank import LowRank, fit_low_rank, update_columns, update_rows
from jaxclf.factorisation._recommend import (
    Recommendations,
    ndcg_at_k,
    precision_at_k,
    recall_at_k,
    recommend,
    similar_columns,
)
from jaxclf.factorisation._responses import IdMap, Responses, read_responses, to_triples

__all__ = [
    "IdMap",
    "ItemBias",
    "ItemFit",
    "ItemResponse",
    "LowRank",
    "Recommendations",
    "Responses",
    "StandardisedScores",
    "fit_item_response",
    "fit_low_rank",
    "fold_in",
    "item_bias",
    "item_fit",
    "ndcg_at_k",
    "precision_at_k",
    "read_responses",
    "recall_at_k",
    "recommend",
    "similar_columns",
    "standardised_scores",
    "to_triples",
    "update_columns",
    "update_rows",
]
