"""Labels and options as JSON. A type that JSON lacks is an object whose one key names it."""

import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd


def to_json(value: Any) -> Any:
    """Raises TypeError for a value that `from_json` could not give back."""
    match value:
        case np.datetime64() | datetime.datetime():
            return {"timestamp": pd.Timestamp(value).isoformat()}
        case np.timedelta64() | datetime.timedelta():
            return {"timedelta": pd.Timedelta(value).isoformat()}
        case np.generic() if not isinstance(value.item(), np.generic):
            return to_json(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return {"tuple": [to_json(item) for item in value]}
        case list() | range() | set() | np.ndarray() | pd.Index() | pd.Series():
            return [to_json(item) for item in value]
        case Mapping():
            return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case pd.Period():
            return {"period": [value.start_time.isoformat(), value.freqstr]}
        case pd.Interval():
            return {"interval": [to_json(value.left), to_json(value.right), value.closed]}
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
    raise TypeError(f"{value!r} cannot be written as JSON")


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    return _READERS[kind](from_json(content))


_READERS: dict[str, Callable[[Any], Any]] = {
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "period": lambda parts: pd.Period(*parts),
    "interval": lambda parts: pd.Interval(*parts),
    "decimal": Decimal,
    "bytes": bytes.fromhex,
}
