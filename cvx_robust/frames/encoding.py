"""From a frame or a formula to the arrays of a fit, and from new data to the same columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvx_robust.data.cells import is_empty, leave_out, refuse, tidy
from cvx_robust.data.messages import Message, Wording
from cvx_robust.frames.columns import Column
from cvx_robust.frames.designs import PlainDesign, row_blocks
from cvx_robust.frames.tables import as_frame, column_of, companion, has_names, shared_labels
from cvx_robust.numerics.arrays import Floats, Indices

if TYPE_CHECKING:
    from cvx_robust.frames.formulas import FormulaDesign, Sides

# The target and weights of a plain frame sit beside the source columns, whose keys are text.
_TARGET, _WEIGHTS = 0, 1
Table = dict[Any, pd.Series]


@dataclass(frozen=True)
class Encoder:
    """Turns new data into the design columns of the data that it was made from."""

    design: "PlainDesign | FormulaDesign"
    target: "Column | FormulaDesign"
    by_name: bool
    missing: str = "raise"
    lost_levels: tuple[tuple[str, frozenset[Any]], ...] = ()  # those of dropped rows alone

    @property
    def sources(self) -> list[str]:
        """The names of the columns from which the design is made."""
        return [column.name for column in self.design.columns]

    @property
    def origins(self) -> dict[str, pd.Timestamp]:
        """The instant from which each datetime predictor counts its seconds."""
        return {c.name: c.origin for c in self.design.columns if c.origin is not None}

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each categorical predictor, the reference first."""
        return {c.name: c.levels for c in self.design.columns if c.levels is not None}

    def transform(self, new_data: Any) -> Floats:
        """The design of new rows. Frames are matched by column name, and arrays by position.

        After ``missing="drop"``, a row is all NaN if it has a gap, or a level that only dropped
        rows had.
        """
        frame = as_frame(new_data, "the new data")
        names = self.sources
        if not (self.by_name and has_names(new_data)):
            if not isinstance(self.design, PlainDesign):
                raise ValueError(f"a formula needs new data as a frame with the columns {names}")
            if frame.shape == (len(names), 1) and np.ndim(new_data) == 1:
                frame = frame.T.reset_index(drop=True)
            if frame.shape[1] != len(names):
                raise ValueError(f"the new data have {frame.shape[1]} columns, not {len(names)}")
            frame.columns = names
        declared = self.levels
        table = {name: tidy(column_of(frame, name), as_category=name in declared) for name in names}
        for name, lost in self.lost_levels:
            table[name] = table[name].mask(table[name].isin(lost))
        kept = _complete_rows(table, len(frame), advice=None if self.missing == "drop" else "")
        if len(kept) == len(frame):
            return self.design.build(table, frame.index)
        X = np.full((len(frame), len(self.design.names)), np.nan)
        X[kept] = self.design.build(_rows(table, kept), frame.index[kept])
        return X


@dataclass(frozen=True, eq=False)
class Encoded:
    """The numbers of a regression, and what they were called.

    Attributes
    ----------
    X, y, weights
        float64 arrays of the kept rows. X is the full design, any column of ones first.
    names, intercept, target
        The names of the columns of X, whether the first is the intercept, and the name of y.
    labels, kept, n_dropped
        The kept rows' labels, their positions in the input, and the number of other rows.
    terms
        The positions in X of each source column or formula term, without the intercept.
    encoder
        Makes the same columns from new data.
    """

    X: Floats
    y: Floats
    weights: Floats | None
    names: tuple[str, ...]
    intercept: bool
    target: str
    labels: pd.Index
    kept: Indices
    n_dropped: int
    terms: dict[str, list[int]]
    encoder: Encoder


def encode(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    weights: Any = None,
    intercept: bool = True,
    missing: str = "raise",
    levels: Mapping[str, Sequence[Any]] | None = None,
    origins: Mapping[str, Any] | None = None,
    encoder: Encoder | None = None,
) -> Encoded:
    """Turn a frame, or a formula and its data, into a design matrix and a target.

    A category gives one 0/1 column for each level but the first. A timedelta gives seconds, and
    a datetime t gives t − min(t) in seconds; in a formula, all datetimes share that origin.

    Parameters
    ----------
    X
        A pandas, Polars or Arrow table or column, an array, or a formula like ``"y ~ a + C(b)"``.
    y, weights
        Values, or the name of a column, which is then no predictor. A formula takes no `y`.
    data
        The frame that a formula reads.
    intercept
        Whether to add a column of ones. A formula has one unless it, or this, says otherwise.
    missing
        ``"raise"``, or ``"drop"`` to leave out rows with a missing value in a column that is used.
    levels, origins
        Levels and time origins by column name, fixed in advance and not taken from the data.
    encoder
        That of another piece of the same table, encoded by the same call, to get its columns.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"x": [1, 2, None, 4], "site": list("abab"), "y": [3, 5, 6, 9]})
    >>> encoded = encode(frame, "y", missing="drop")
    >>> encoded.names, encoded.n_dropped
    (('Intercept', 'x', 'site[T.b]'), 1)
    >>> encoded.encoder.transform({"site": ["b"], "x": [7]})
    array([[1., 7., 1.]])
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f"unknown missing={missing!r}; the valid ones are 'raise' and 'drop'")
    frame = _frame(X, y, data, weights)
    levels = dict(levels or {}) | (encoder.levels if encoder else {})
    origins = dict(origins or {})
    for name in [*levels, *origins]:
        column_of(frame, name)
    sides, declared = used_columns(frame, X, y, weights, intercept)
    if sides is None and encoder is not None:
        declared = dict.fromkeys(encoder.sources, False)
    elif np.isscalar(y) and missing == "drop":
        declared = _without_empty(frame, declared)
    whole = _tidy_table(frame, declared, levels, y, weights)

    advice = None if missing == "drop" else '. Fill it in, or pass missing="drop"'
    kept = _complete_rows(whole, len(frame), advice)
    table, labels = whole, frame.index
    if len(kept) < len(frame):
        table, labels = _rows(whole, kept), labels[kept]
    if encoder is None:
        require_rows(whole, len(kept))
        if sides is None:
            encoder = _learn_plain(table, intercept, levels, origins, has_names(X))
            matrix, target = _build(encoder, table, labels)
        else:
            encoder, matrix, target = _learn_formula(sides, table, labels, levels, origins)
        if len(kept) < len(frame):
            encoder = _with_lost_levels(encoder, whole)
    else:
        matrix, target = _build(encoder, table, labels)
    design, left = encoder.design, encoder.target
    _check_names(design.names)
    return Encoded(
        X=matrix,
        y=target,
        weights=_weights(table[_WEIGHTS]) if _WEIGHTS in table else None,
        names=design.names,
        intercept=design.intercept,
        target=left.name if isinstance(left, Column) else left.names[0],
        labels=labels,
        kept=kept,
        n_dropped=len(frame) - len(kept),
        terms={name: list(positions) for name, positions in design.terms.items()},
        encoder=replace(encoder, missing=missing),
    )


def table_of(X: Any, y: Any, data: Any) -> tuple[str, Any]:
    """Which argument holds the table of a call, and that table."""
    if isinstance(X, str):
        if data is None or y is not None:
            raise ValueError("a formula names its own target and needs a frame: pass data=frame")
        return "data", data
    if data is not None:
        raise ValueError("data= goes with a formula, such as 'y ~ a + b', in place of X")
    if y is None:
        raise ValueError("y is missing: give the target's values or the name of its column")
    return "X", X


def used_columns(
    frame: pd.DataFrame, X: Any, y: Any, weights: Any, intercept: bool
) -> tuple["Sides | None", dict[str, bool]]:
    """The formula if X is one, and the columns, each with whether it is declared a category."""
    reserved = [str(given) for given in (y, weights) if np.isscalar(given)]
    available = [name for name in frame.columns.tolist() if name not in reserved]
    if not isinstance(X, str):
        return None, dict.fromkeys(available, False)
    from cvx_robust.frames import formulas  # formulaic is slow to import

    sides = formulas.parse(X, available, intercept)
    return sides, sides.sources


def require_rows(table: Table, n_complete: int) -> None:
    """Refuse a table without a complete row, naming an empty column if that is the cause."""
    if n_complete == 0:
        empty = [values.name for values in table.values() if is_empty(values)]
        cause = f": {empty[0]!r} is empty" if empty else ""
        raise ValueError(f"there are no complete rows{cause}")


def _without_empty(frame: pd.DataFrame, declared: dict[str, bool]) -> dict[str, bool]:
    """The columns that were taken for being there, less those that would drop every row."""
    empty = [name for name in declared if is_empty(column_of(frame, name))]
    if len(empty) == len(declared):
        return declared
    for name in empty:
        leave_out(f"column {name!r} is empty")
    return {name: False for name in declared if name not in empty}


def _frame(X: Any, y: Any, data: Any, weights: Any) -> pd.DataFrame:
    """The table that the call is about, with the row labels of whichever input has some."""
    role, table = table_of(X, y, data)
    frame = as_frame(table, role)
    given = frame if isinstance(table, Mapping) else table
    labels = shared_labels(**{role: given}, y=y, weights=weights)
    if labels is not None and len(labels) == len(frame):
        frame.index = labels
    return frame


def _tidy_table(
    frame: pd.DataFrame, declared: dict[str, bool], levels: dict[str, Any], y: Any, weights: Any
) -> Table:
    table: Table = {
        name: tidy(column_of(frame, name), as_category=is_category or name in levels)
        for name, is_category in declared.items()
    }
    for key, role, given in ((_TARGET, "y", y), (_WEIGHTS, "weights", weights)):
        if given is not None:
            table[key] = tidy(companion(given, frame, role))
            if isinstance(table[key].dtype, pd.CategoricalDtype):
                raise _not_numeric(role, table[key], "categories")
    return table


def _rows(table: Table, kept: Indices) -> Table:
    return {key: values.iloc[kept] for key, values in table.items()}


def _build(encoder: Encoder, table: Table, labels: pd.Index) -> tuple[Floats, Floats]:
    X = encoder.design.build(table, labels)
    if isinstance(encoder.target, Column):
        return X, encoder.target.numbers(table[_TARGET]).copy()
    return X, encoder.target.build(table, labels)[:, 0]


def _with_lost_levels(encoder: Encoder, whole: Table) -> Encoder:
    lost = tuple(
        (name, frozenset(whole[name].dropna().unique()) - set(levels))
        for name, levels in encoder.levels.items()
    )
    return replace(encoder, lost_levels=lost)


def _weights(values: pd.Series) -> Floats:
    if values.dtype.kind == "M":
        raise _not_numeric("weights", values, "dates")
    weights = Column.learn(values).numbers(values).copy()
    refuse(values, weights < 0, "the weight {cell} is negative")
    return weights


def _not_numeric(role: str, values: pd.Series, content: str) -> ValueError:
    subject = Wording(role, "the target (see --target)" if role == "y" else "--weights")
    problem = f" must be numeric, but column {values.name!r} holds {content}"
    return ValueError(Message(subject, problem))


def _complete_rows(table: Table, n_rows: int, advice: str | None) -> Indices:
    """Positions of the rows without gaps. Given advice to add to it, a gap is an error."""
    complete = np.ones(n_rows, dtype=bool)
    floats = {key: v.to_numpy() for key, v in table.items() if v.dtype.kind == "f"}
    blocks = row_blocks(list(floats.values()))
    unsound = {
        key for rows in blocks for key, v in floats.items() if not np.isfinite(v[rows]).all()
    }
    for key, values in table.items():
        if key in floats:
            if key not in unsound:
                continue
            numbers = floats[key]
            refuse(values, np.isinf(numbers), "{cell} is not a finite number")
            gaps = np.isnan(numbers)
        else:
            gaps = np.asarray(values.array.isna())
        if advice is not None:
            refuse(values, gaps, f"missing value{advice}")
        complete &= ~gaps
    return np.flatnonzero(complete)


def _learn_plain(
    table: Table, intercept: bool, levels: dict[str, Any], origins: dict[str, Any], by_name: bool
) -> Encoder:
    columns = [
        Column.learn(values, levels.get(name), origins.get(name))
        for name, values in table.items()
        if isinstance(name, str)
    ]
    target = Column.learn(table[_TARGET], origin=origins.get(table[_TARGET].name))
    return Encoder(PlainDesign.learn(columns, bool(intercept)), target, by_name)


def _learn_formula(
    sides: "Sides", table: Table, labels: pd.Index, levels: dict[str, Any], origins: dict[str, Any]
) -> tuple[Encoder, Floats, Floats]:
    from cvx_robust.frames.formulas import FormulaDesign, sources

    # One origin for all, so that I(end - start) is the true duration.
    starts = origins.values() or [v.min() for v in table.values() if v.dtype.kind == "M"]
    origin = min(map(pd.Timestamp, starts), key=pd.Timestamp.to_datetime64, default=None)
    left, right = (
        [Column.learn(table[name], levels.get(name), origin) for name in sources(side)]
        for side in sides
    )
    target, y = FormulaDesign.learn(sides.left, left, table, labels, predicts=False)
    if y.shape[1] != 1 or target.has_categories:
        raise ValueError(f"the left of the formula, {sides.left}, must be one numeric column")
    design, X = FormulaDesign.learn(sides.right, right, table, labels)
    return Encoder(design, target, by_name=True), X, y[:, 0]


def _check_names(names: Sequence[str]) -> None:
    if not names:
        raise ValueError("the model has no predictors and no intercept")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"more than one design column is called {name!r}; rename the column")
