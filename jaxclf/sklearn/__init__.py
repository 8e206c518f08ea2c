"""jaxclf's models as scikit-learn estimators, for two classes."""

from jaxclf.sklearn._classic import DecisionTreeClassifier, KNeighborsClassifier, LogisticRegression
from jaxclf.sklearn._ensembles import GradientBoostingClassifier, RandomForestClassifier

__all__ = [
    "DecisionTreeClassifier",
    "GradientBoostingClassifier",
    "KNeighborsClassifier",
    "LogisticRegression",
    "RandomForestClassifier",
]
