"""The numbers that Genov and Atanasov publish, and a report that sets ours beside them."""

import pandas as pd

from cvx_robust.tables import Table

_SCHEMES = [
    *((s, scale) for s in ("residuals", "weights", "pseudo") for scale in ("mad-centered", "std")),
    ("huber-kleiner", "proposal2"),
]
_ERRORS = {
    "m": [0.0034, 0.0076] * 3 + [0.0034],
    "mallows": [0.0034, 0.0075] * 3 + [0.0032],
    "schweppe": [0.0034, 0.0075] * 3 + [0.0033],
}
_ITERATIONS = {
    "m": [7, 6, 6, 5, 7, 6, 8],
    "mallows": [7, 6, 6, 5, 7, 6, 9],
    "schweppe": [7, 6, 6, 5, 7, 6, 7],
}
_FLOPS = {
    "m": [13703, 78202, 36744, 95422, 14843, 78667, 83893],
    "mallows": [79436, 79767, 102143, 96674, 80576, 80232, 87859],
    "schweppe": [79436, 79767, 102143, 96674, 80576, 80232, 83070],
}

TABLE_1 = pd.DataFrame(
    [
        (form, *scheme, False, *values)
        for form in _ERRORS
        for scheme, *values in zip(
            _SCHEMES, _ERRORS[form], _ITERATIONS[form], _FLOPS[form], strict=True
        )
    ],
    columns=[
        "form",
        "scheme",
        "scale",
        "studentize",
        "Qb_paper",
        "iterations_paper",
        "flops_paper",
    ],
)
TABLE_2 = pd.DataFrame(
    {
        "model": ["M1", "M2", "M3", "M4", "M5", "M6"],
        "LFR_paper": [35.74, 107.4, 5.63, 5.553, 5.481, 5.406],
        "AICR_paper": [75.49, 218.8, 17.26, 19.11, 20.96, 22.81],
        "AICCR_paper": [75.62, 218.7, 17.51, 19.53, 21.60, 23.71],
        "DW_paper": [1.88, 2.065, 2.40, 2.402, 2.408, 2.415],
    }
)
SCALE_NAMES = {"mad-centered": "MAD", "std": "std", "proposal2": "proposal 2"}


def comparison(tables: dict[str, pd.DataFrame], trials: int) -> list[Table]:
    """Tables I and II, and the readings of the LFR, with the paper's values beside ours."""
    return [
        _table_1(tables["table-1"].dropna(subset="Qb_paper"), trials),
        _table_2(tables["table-2"].sort_values("model")),
        _readings(tables["lfr-readings"], trials),
    ]


def _table_1(table: pd.DataFrame, trials: int) -> Table:
    rows = [
        [
            f"{row.form}, {row.scheme}, {SCALE_NAMES[row.scale]}",
            *(f"{row.Qb_paper:.4f}", f"{row.Qb:.4f}"),
            *(f"{row.iterations_paper:.0f}", f"{row.iterations:.1f}"),
            *(f"{row.flops_paper:,.0f}", f"{row.operations:,}"),
        ]
        for row in table.itertuples()
    ]
    return Table(
        [f"Genov and Atanasov's Table I: their one sample, and our means of {trials:,}"],
        [
            "form, scheme, scale",
            "Qb: paper",
            "ours",
            "passes: paper",
            "ours",
            "flops: paper",
            "ours",
        ],
        rows,
        [
            "Qb is the coefficients' relative error. The paper's flops are MATLAB's count of its",
            "own program, and ours are counted from the textbook algorithm.",
        ],
    )


def _table_2(table: pd.DataFrame) -> Table:
    columns = ("LFR", "AICR", "AICCR", "DW")
    rows = [
        [row["model"]] + [f"{row[name + side]:.2f}" for name in columns for side in ("_paper", "")]
        for _, row in table.iterrows()
    ]
    return Table(
        ["Table II: their sample, and one of ours"],
        ["model", *(cell for name in columns for cell in (f"{name}: paper", "ours"))],
        rows,
        [
            "M1 has x2 alone, M2 x1 alone, and M3 both. M4 to M6 add x1·x2, x1² and x2² in turn.",
            "LFR is the mean robust loss, AICR and AICCR are robust Akaike criteria made from it,",
            "and DW is Durbin and Watson's statistic. The next table examines the LFRs.",
        ],
    )


def _readings(table: pd.DataFrame, trials: int) -> Table:
    table = table[table["model"] <= "M3"]  # the larger models are within a few percent of M3
    paper = table.drop_duplicates("model")
    rows = [["the paper", *(f"{value:.3g}" for value in paper["LFR_paper"])]]
    for name, part in table.groupby("reading", sort=False):
        cells = [f"{row.LFR:.3g} ({row.low:.3g} to {row.high:.3g})" for row in part.itertuples()]
        rows.append([str(name), *cells])
    return Table(
        [f"Five readings of the LFR: the median and the central 95% of {trials:,} samples"],
        ["reading", *paper["model"]],
        rows,
        [
            "Eq. 11 standardises the residuals, as `select` does at a common scale. The paper's",
            "values are near the last reading's, which standardises only to choose the branch.",
        ],
    )
