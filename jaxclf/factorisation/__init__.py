"""Logistic models of a sparse table: exam results, missing answers and recommendations."""

from jaxclf.factorisation._cell_model import StandardisedScores, fold_in, standardised_scores
from jaxclf.factorisation._item_response import ItemResponse, fit_item_response
from jaxclf.factorisation._low_rank import LowRank, fit_low_rank
from jaxclf.factorisation._recommend import Recommendations, ndcg_at_k, precision_at_k, recommend
from jaxclf.factorisation._responses import IdMap, to_triples

__all__ = [
    "IdMap",
    "ItemResponse",
    "LowRank",
    "Recommendations",
    "StandardisedScores",
    "fit_item_response",
    "fit_low_rank",
    "fold_in",
    "ndcg_at_k",
    "precision_at_k",
    "recommend",
    "standardised_scores",
    "to_triples",
]
