"""From a command's `Source` to its frame, and to the arguments that make a model of that."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cvx_robust.cli.console import waiting
from cvx_robust.cli.source import READING_OPTIONS, File, Source
from cvx_robust.data.cells import LeftOutWarning, is_empty
from cvx_robust.frames.bars import split_at_bar
from cvx_robust.numerics.arrays import is_dask
from cvx_robust.reading import find_column, read_table

_VARIABLE = re.compile(r"`([^`]+)`|\b([^\W\d][\w.]*+)(?!\s*\()")
_CATEGORY = re.compile(r"\b(?:C|factor)\(\s*`?([^`,()]+)")


def read(source: File, labels: Sequence[str] = ()) -> pd.DataFrame:
    """The table in the file, indexed by row number. Its `attrs` say what was left out.

    `labels` are the values of options that name columns of labels.
    """
    source.check()
    labels = [*labels, *(_categories(source) if isinstance(source, Source) else [])]
    labels += [name for text in labels for name in text.split(",")]
    options = {name: getattr(source, name) for name in READING_OPTIONS}
    with (
        waiting("reading standard input" if source.file == "-" else f"reading {source.file}"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", UserWarning)
        frame = read_table(source.file, labels=labels, **options)
    for each in caught:
        warnings.warn(each.message, stacklevel=2)
    left_out = [str(each.message) for each in caught if each.category is LeftOutWarning]
    frame.attrs["left_out"] = sorted(left_out)
    return frame


def call_of(source: Source, frame: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit`. Columns that describe the rows are no regressors by default."""
    roles = [role for role in ("counts", "sigma") if isinstance(arguments.get(role), str)]
    columns = {role: find_column(frame, arguments[role]) for role in roles}
    labels = {role: _named(frame, arguments.get(role)) for role in ("cluster", "absorb")}
    reserved = [*columns.items(), *((role, name) for role in labels for name in labels[role])]
    spellings = _spellings(source.formula or "", frame)
    asked = [*_named(frame, source.columns), *spellings]
    model = model_of(source, frame, [name for _, name in reserved if name not in asked])
    table = "X" if source.formula is None else "data"

    def argument(role: str, name: str) -> Any:
        """The column's name, unless `fit` would then leave out a regressor that was asked for."""
        if name == model["y"]:
            raise _also_target(name, f"--{role}")
        if name in asked and source.formula is None:
            return frame[name]
        word = spellings.get(name, name)
        if word not in model[table].columns:
            model[table] = model[table].assign(**{word: frame[name]})
        return word

    given = {role: argument(role, name) for role, name in columns.items()}
    given |= {role: [argument(role, n) for n in names] for role, names in labels.items() if names}
    return model | arguments | given


def model_of(source: Source, frame: Any, reserved: Sequence[str] = ()) -> dict[str, Any]:
    """The arguments of `fit` or `encode` for the chosen model, less the `reserved` columns."""
    weights = None if source.weights is None else find_column(frame, source.weights)
    ignored = [*_named(frame, source.ignore), *reserved]
    chosen = _named(frame, source.columns)
    target = None if source.target is None else find_column(frame, source.target)
    in_formula = _spellings(source.formula or "", frame)
    for name in empty_columns(frame):
        if name in (target, weights, *chosen, *in_formula) and name not in ignored:
            raise ValueError(f"column {name!r} is empty")
        ignored.append(name)
    for name in _named(frame, source.category):
        frame = frame.astype({name: "category"})
    common = {"weights": weights, "intercept": not source.no_intercept, "missing": "drop"}
    if source.formula is not None:
        kept = [name for name in frame.columns if name == weights or name not in ignored]
        spellings = {name: word for name, word in in_formula.items() if name in kept}
        data = frame[kept].rename(columns=spellings)
        common["weights"] = spellings.get(weights, weights)
        return {"X": source.formula, "y": None, "data": data, **common}
    available = [name for name in frame.columns if name not in (weights, *ignored)]
    if target is None and not available:
        raise ValueError("no column is left to be the target")
    target = available[-1] if target is None else target
    if target in (weights, *chosen):
        raise _also_target(target, "--weights" if target == weights else "--columns")
    if weights in chosen:
        raise ValueError(f"{weights!r} is in both --weights and --columns")
    regressors = [name for name in chosen or available if name not in (target, *ignored)]
    used = [*regressors, target, *([] if weights is None else [weights])]
    return {"X": frame[used], "y": target, **common}


def empty_columns(frame: Any) -> list[str]:
    """The columns without a value. Those of a Dask frame are not looked for."""
    return [] if is_dask(frame) else [name for name in frame.columns if is_empty(frame[name])]


def _categories(source: Source) -> list[str]:
    """The columns in --category, after the formula's bar, or in its C()."""
    formula = source.formula or ""
    return [*(source.category or []), *split_at_bar(formula)[1], *_CATEGORY.findall(formula)]


def _also_target(name: str, option: str) -> ValueError:
    return ValueError(f"{name!r} is the target and in {option} too; see --target")


def _named(frame: Any, given: list[str] | None) -> list[str]:
    """The columns in a repeatable option. Commas part names, unless they are in a name."""
    names = []
    for text in given or []:
        try:
            names.append(find_column(frame, text))
        except ValueError:
            names += [find_column(frame, name.strip()) for name in text.split(",")]
    return list(dict.fromkeys(names))


def _spellings(formula: str, frame: Any) -> dict[Any, str]:
    """What a formula calls the columns that it names, perhaps with other spaces or letter case."""
    words = [quoted or bare for quoted, bare in _VARIABLE.findall(formula)]
    found = {}
    for word in words:
        with contextlib.suppress(ValueError):  # the formula's parser reports an absent column
            found[find_column(frame, word)] = word
    return {name: name if name in words else word for name, word in found.items()}
