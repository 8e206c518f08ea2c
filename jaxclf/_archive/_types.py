"""The only types that a file can name. A tag and its fields never change once released."""

from jaxclf import decisions, factorisation, gan, metrics, scorers, training, uncertainty
from jaxclf._core.base import Fit, Interval, Run
from jaxclf._core.faces import Calibration
from jaxclf._core.frames import Encoder, Source
from jaxclf._core.loop import Columns
from jaxclf._inference.tables import Summary
from jaxclf.gan._images import Autoencoder, Decoder, ImageDiscriminator, ImageGenerator, Prior
from jaxclf.gan._tables import Dtype, Field, Marginals, Schema, TableUnits
from jaxclf.gan._units import Units, Warp
from jaxclf.gan._vectors import CodedGenerator
from jaxclf.scorers._networks._embedding import Grid
from jaxclf.scorers._tables import Layout

TYPES: dict[str, type] = {
    "Encoder": Encoder,
    "Source": Source,
    "Columns": Columns,
    "Calibration": Calibration,
    "Summary": Summary,
    "Fit": Fit,
    "Interval": Interval,
    "Run": Run,
    "Confusion": metrics.Confusion,
    "Curve": metrics.Curve,
    "Decomposition": metrics.Decomposition,
    "Reliability": metrics.Reliability,
    "ScoreHistogram": metrics.ScoreHistogram,
    "GroupRule": decisions.GroupRule,
    "Isotonic": decisions.Isotonic,
    "Platt": decisions.Platt,
    "CalibrationLine": uncertainty.CalibrationLine,
    "Comparison": uncertainty.Comparison,
    "RocBand": uncertainty.RocBand,
    "KNN": scorers.KNN,
    "Linear": scorers.Linear,
    "LogisticPath": scorers.LogisticPath,
    "MLP": scorers.MLP,
    "Neighbours": scorers.Neighbours,
    "Tree": scorers.Tree,
    "Ensemble": scorers.Ensemble,
    "Layout": Layout,
    "Embedding": scorers.Embedding,
    "Grid": Grid,
    "TableNetwork": scorers.TableNetwork,
    "CrossValidation": training.CrossValidation,
    "Folds": training.Folds,
    "IdMap": factorisation.IdMap,
    "ItemBias": factorisation.ItemBias,
    "ItemFit": factorisation.ItemFit,
    "Responses": factorisation.Responses,
    "ItemResponse": factorisation.ItemResponse,
    "LowRank": factorisation.LowRank,
    "Recommendations": factorisation.Recommendations,
    "StandardisedScores": factorisation.StandardisedScores,
    "CopyingTest": gan.CopyingTest,
    "GAN": gan.GAN,
    "TwoSampleTest": gan.TwoSampleTest,
    "Autoencoder": Autoencoder,
    "Decoder": Decoder,
    "CodedGenerator": CodedGenerator,
    "ImageDiscriminator": ImageDiscriminator,
    "ImageGenerator": ImageGenerator,
    "Prior": Prior,
    "Schema": Schema,
    "Field": Field,
    "Dtype": Dtype,
    "Marginals": Marginals,
    "TableUnits": TableUnits,
    "Units": Units,
    "Warp": Warp,
}
TAGS = {kind: tag for tag, kind in TYPES.items()}
