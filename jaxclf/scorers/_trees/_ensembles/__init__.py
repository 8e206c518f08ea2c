"""Sums of trees: gradient boosting and random forests."""

from jaxclf.scorers._trees._ensembles._fit_boosting import fit_boosting
from jaxclf.scorers._trees._ensembles._fit_forest import fit_forest
from jaxclf.scorers._trees._ensembles._model import Ensemble

__all__ = ["Ensemble", "fit_boosting", "fit_forest"]
