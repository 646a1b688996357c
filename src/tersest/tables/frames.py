"""pandas' data frames and Hugging Face's data sets. Neither library is imported: its caller has done that."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tersest.errors import InputError
from tersest.tables.columns import Column, listing
from tersest.tables.grid import column_rows
from tersest.tables.limits import MAX_CELLS, MAX_NESTING, MAX_ROWS, check_count
from tersest.tables.rows import Row


def _is(value: Any, module: str, *kinds: str) -> bool:
    return isinstance(value, tuple(getattr(sys.modules.get(module), kind, ()) for kind in kinds))


def is_frame(source: Any) -> bool:
    return _is(source, "pandas", "DataFrame")


def frame_rows(frame: Any, columns: Sequence[Column], origin: str) -> list[Row]:
    check_count(len(frame), MAX_ROWS, "rows", origin)
    check_count(frame.size, MAX_CELLS, "cells", origin)
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    cells = [[plain(cell) for cell in column.array] for _, column in frame.items()]
    return column_rows(list(frame.columns), list(zip(*cells, strict=True)), columns, origin)


def unwrapped(source: Any) -> Any:
    """A data set's rows, with its labels by name. Any other source stays as it is."""
    if _is(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise InputError(
            f"This data set has the splits {listing(list(source))}. "
            f"Pass one of them, such as data[{str(next(iter(source), 'train'))!r}]."
        )
    return _examples(source) if _is(source, "datasets", "Dataset", "IterableDataset") else source


def _examples(data: Any) -> Iterator[dict[str, Any]]:
    features = data.features or {}
    media = [name for name, feature in features.items() if getattr(feature, "decode", False)]
    for example in data.with_format(None).remove_columns(media):
        yield {name: _by_name(value, features.get(name)) for name, value in example.items()}


def _by_name(value: Any, feature: Any) -> Any:
    if isinstance(value, list):
        return [_by_name(item, getattr(feature, "feature", None)) for item in value]
    if isinstance(value, dict) and isinstance(feature, dict):
        return {name: _by_name(item, feature.get(name)) for name, item in value.items()}
    if value is not None and _is(feature, "datasets", "ClassLabel"):
        return feature.names[value] if value >= 0 else None  # -1 marks a row with no label
    return value


def plain(value: Any, depth: int = 0) -> Any:
    """With Python's own values for numpy's, and None for each way of marking a missing one."""
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > MAX_NESTING:
        raise InputError(f"The input is nested deeper than the limit of {MAX_NESTING} levels.")
    if isinstance(value, Mapping):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) or (_is(value, "numpy", "ndarray") and value.ndim):
        return [plain(item, depth + 1) for item in value]
    if _is(value, "numpy", "floating"):
        value = float(str(value))  # a float32's 0.1 is not a float64's
    elif _is(value, "numpy", "generic", "ndarray"):
        value = value.item()
    marks = (getattr(sys.modules.get("pandas"), name, None) for name in ("NA", "NaT"))
    missing = (isinstance(value, float) and math.isnan(value)) or any(value is mark for mark in marks)
    return None if missing else value
