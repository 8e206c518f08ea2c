"""Tables: the summary of each column, what the networks see of a row, and frames in and out."""

from jaxclf.gan._tables._dtypes import Dtype
from jaxclf.gan._tables._marginals import Marginals
from jaxclf.gan._tables._rows import TableUnits, table_units
from jaxclf.gan._tables._schema import Field, Schema, refuse_ids_and_text, schema_of

__all__ = [
    "Dtype",
    "Field",
    "Marginals",
    "Schema",
    "TableUnits",
    "refuse_ids_and_text",
    "schema_of",
    "table_units",
]
