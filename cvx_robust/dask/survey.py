"""The first pass over Dask data, which validates, counts and samples the rows at once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_robust.dask.chunks import Chunks
from cvx_robust.data.rows import Block, Rows, stack
from cvx_robust.data.validation import check_rows
from cvx_robust.numerics.order import spread_indices


class Survey(NamedTuple):
    """What `Rows` tells, whether all weights are whole, and a sample of the rows with weight."""

    n: int
    n_weighted: int
    total_weight: float
    whole_weights: bool
    sample: Block


def sample_size(n: int, p: int) -> int:
    """The rows to hold: enough that a screen around their fit leaves about as many again."""
    return min(n, int((n * p) ** (2 / 3)) + 20_000 + 100 * p)


def survey(chunks: Chunks) -> tuple[Chunks, Survey]:
    """The chunks with their lengths, and their survey. Bad cells are refused."""
    n, p = chunks.X.shape
    parts = chunks.read(partial(_survey_chunk, 0 if np.isnan(n) else n, chunks.X.npartitions))
    if any(part is None for part in parts):
        return survey(chunks.aligned())
    lengths = tuple(part.n for part, _ in parts)
    chunks = chunks.sized(lengths)
    for index, (_, complaint) in enumerate(parts):
        if complaint:  # only now is it known how many rows come before this chunk
            again = chunks.chosen([index]).read(partial(_complaint, sum(lengths[:index])))
            raise ValueError(again[0] or complaint)
    n_weighted = sum(part.n_weighted for part, _ in parts)
    wanted = sample_size(n_weighted, p)
    found = _joined([part for part, _ in parts], wanted)
    if len(found.sample.y) < (wanted if wanted == n_weighted else wanted // 2):
        parts = chunks.read(partial(_survey_chunk, n_weighted, len(lengths)))  # guessed too many
        found = _joined([part for part, _ in parts], wanted)
    return chunks, found


def spread(block: Block, size: int) -> Block:
    """At most `size` of the rows."""
    if size >= len(block.y):
        return block
    return block.take(spread_indices(len(block.y), size) if size else np.empty(0, np.intp))


def _survey_chunk(n: int, n_chunks: int, block: Block) -> tuple[Survey, str] | None:
    """None if the arrays differ in length. Where n is 0, it is guessed from this chunk."""
    if len({len(array) for array in block if array is not None}) > 1:
        return None
    rows = Rows(*block)
    complaint = _complaint(0, block)
    used = np.flatnonzero(block.row_weights())
    n = n or max(len(used) * n_chunks, 1)
    size = min(len(used), -(-len(used) * sample_size(n, rows.p) // n))
    sample = block.take(used[spread_indices(len(used), size)] if size else used)
    whole = block.weights is None or bool((block.weights == np.rint(block.weights)).all())
    return Survey(rows.n, len(used), rows.total_weight, whole, sample), complaint


def _complaint(first_row: int, block: Block) -> str:
    try:
        check_rows(*block, first_row)
    except ValueError as error:
        return str(error)
    return ""


def _joined(parts: list[Survey], wanted: int) -> Survey:
    """One survey, with every chunk's sample thinned to the same share of its rows."""
    n, n_weighted, total_weight, whole, samples = zip(*parts, strict=True)
    shares = [len(part.sample.y) / part.n_weighted for part in parts if part.n_weighted]
    share = min([wanted / max(sum(n_weighted), 1), *shares])
    sizes = np.diff(np.rint(share * np.cumsum([0, *n_weighted]))).astype(int).tolist()
    sample = stack([spread(*pair) for pair in zip(samples, sizes, strict=True)])
    return Survey(sum(n), sum(n_weighted), sum(total_weight), all(whole), sample)
