import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from cvx_robust.studies import schuster, simulate

FIGURES = schuster.experiments()
FIGURE_5 = {point.labels["outlier_percent"]: point for point in FIGURES["figure5"].scenarios}


def third_coefficient(table):
    return table.query("coefficient == 2").set_index("estimator")


@pytest.mark.parametrize("percent", [0, 10, 20, 30, 40, 45])
def test_the_defaults_are_within_5_percent_of_the_oracle(percent):
    table = simulate(FIGURE_5[percent], ["ht", "rm"], 400)
    assert (third_coefficient(table)["vs_oracle"] < 1.05).all()
    assert (table["converged"] == 1).all()


@pytest.mark.parametrize(
    ("figure", "expected"),
    [
        ("figure1", [1.28, 1.28, 1.03, 1.02, 1.01, 1.02]),
        ("figure4", [1.38, 1.38, 1.32, 1.03, 1.05, 1.00]),
    ],
)
def test_the_papers_forms_match_an_independent_simulation(figure, expected):
    table = third_coefficient(simulate(FIGURES[figure].scenarios[0], schuster.estimators))
    # Both simulations have 1,000 trials, and the other is rounded to two decimals.
    allowed = 3 * np.sqrt(2) * table["vs_oracle_se"] + 0.005
    assert (abs(table["vs_oracle"] - expected) < allowed).all(), table["vs_oracle"]


def test_the_papers_forms_collapse_at_40_percent():
    table = simulate(FIGURE_5[40], schuster.estimators, 300)
    assert (third_coefficient(table)["vs_oracle"] > 1e3).all()


def test_reproduce_writes_every_figure_with_its_numbers(tmp_path):
    out = tmp_path / "new" / "folder"
    written = schuster.reproduce(out, trials=4, progress=False)
    assert sorted(written) == sorted(out.iterdir())
    assert len(written) == 12
    assert all(imread(path).std() > 0 for path in written if path.suffix == ".png")
    table = pd.read_csv(out / "schuster-figure4.csv")
    assert len(table) == 5 * 7 * 3
    assert table.notna().all(axis=None)
    assert (table["crb_no_outliers"] < table["crb_random_model"]).all()
    assert (table["crb_random_model"] < table["lad_predicted"]).all()


def test_reproduce_refuses_bad_arguments_before_it_writes(tmp_path):
    with pytest.raises(ValueError, match="trials"):
        schuster.reproduce(tmp_path / "out", trials=0)
    assert not list(tmp_path.iterdir())
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(ValueError, match="cannot make the folder"):
        schuster.reproduce(tmp_path / "taken")
