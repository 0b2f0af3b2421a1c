import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from cvx_robust.studies import schuster, simulate
from cvx_robust.studies.schuster_plots import draw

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
    assert len(written) == 13
    assert all(imread(path).std() > 0 for path in written if path.suffix == ".png")
    table = pd.read_csv(out / "schuster-figure4.csv")
    assert len(table) == 5 * 7 * 3
    assert table.notna().all(axis=None)
    assert (table["crb_no_outliers"] < table["crb_random_model"]).all()
    assert (table["crb_random_model"] < table["lad_predicted"]).all()

    lines = (out / "schuster-comparison.txt").read_text(encoding="utf-8").splitlines()
    ours = third_coefficient(table).loc["RM, from LAD", "vs_oracle"]
    row = next(line for line in lines if line.startswith("Fig. 4: RM, from LAD"))
    assert f"near 1  {ours.min():.2f} to {ours.max():.2f}".split() == row.split()[5:-1]
    assert "1.25, predicted" in next(line for line in lines if line.startswith("Fig. 1: LAD"))


def test_each_estimator_has_a_panel_and_a_breakdown_is_marked_within_it():
    experiment = FIGURES["figure5"]._replace(scenarios=[FIGURE_5[0], FIGURE_5[45]])
    table = schuster.run(experiment, 10, rng=0, progress=False)
    panels = {ax.get_title(): ax for ax in draw(table, "", experiment.featured).axes}
    assert set(panels) == {"", *table["estimator"]}
    for name, broken in (("HT, adaptive", [45]), ("HT, default", [])):
        (marks,) = (line for line in panels[name].lines if line.get_marker() == "^")
        assert list(marks.get_xdata()) == broken
        assert all(height < panels[name].get_ylim()[1] for height in marks.get_ydata())


def test_reproduce_refuses_bad_arguments_before_it_writes(tmp_path):
    with pytest.raises(ValueError, match="trials"):
        schuster.reproduce(tmp_path / "out", trials=0)
    assert not list(tmp_path.iterdir())
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(ValueError, match="cannot make the folder"):
        schuster.reproduce(tmp_path / "taken")
