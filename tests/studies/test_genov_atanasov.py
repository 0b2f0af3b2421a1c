"""The reproduction of Genov and Atanasov's tables."""

import numpy as np
import pandas as pd
import pytest

from cvx_robust.cli import main
from cvx_robust.studies import genov_atanasov_experiments as experiments
from cvx_robust.studies.genov_atanasov import reproduce


def test_the_data_have_the_papers_noise_ratios():
    X, Y = experiments.draw(np.random.default_rng(0), 400)
    noise, signal = Y - (-68 + X @ [13, 23]), np.hypot(13, 23)
    assert noise.std() / signal == pytest.approx(0.32, abs=0.005)
    assert noise[np.abs(noise) < 12].std() / signal == pytest.approx(0.0776, abs=0.001)


@pytest.mark.parametrize("scheme", ["weights", "residuals", "pseudo"])
def test_passes_are_those_of_the_textbook_iteration(scheme):
    X, Y = experiments.draw(np.random.default_rng(1), 5)
    found, passes = experiments.iterated(X, Y, "m", scheme=scheme, scale="mad-centered")
    A = np.column_stack([np.ones(100), X])
    for y, coef, count in zip(Y, found, passes, strict=True):
        path = [np.linalg.lstsq(A, y)[0]]
        while len(path) < 2 or (np.abs(path[-1] - path[-2]).max() > 1e-4 and len(path) < 100):
            r = y - A @ path[-1]
            w = np.minimum(1, 1.345 * 1.4826022 * np.median(np.abs(r - np.median(r))) / np.abs(r))
            root, target = (w**0.5, y) if scheme == "weights" else (w**0, y - r + w * r)
            path.append(np.linalg.lstsq(A * root[:, None], target * root)[0])
        assert count == len(path) - 1
        assert coef == pytest.approx(path[-1], abs=1e-7)


def test_operations_follow_the_stated_model():
    start, a_pass = 1209 + 618, 600 + 200 + 400 + 618 + 3
    assert experiments.operations("m", "residuals", "std", False, 5) == start + 5 * a_pass


def test_reproduce_writes_its_tables(tmp_path):
    paths = reproduce(tmp_path / "new", trials=10, progress=False)
    assert sorted(paths) == sorted((tmp_path / "new").iterdir())
    first, second, losses, motor, choice = (pd.read_csv(path) for path in paths[:5])
    by_scale = first.groupby("scale")["Qb"].mean()
    assert (len(first), len(losses), len(choice)) == (42, 8, 32)
    assert by_scale["std"] > 1.3 * by_scale["mad-centered"]
    assert second["terms"][0] == "x1 + x2"
    assert second.loc[0, ["Intercept", "x1", "x2"]].tolist() == pytest.approx([-68, 13, 23], abs=1)
    assert set(motor["data"]) == {"simulated"}
    assert paths[6].read_bytes().startswith(b"\x89PNG")
    assert first["Qb_paper"].notna().equals(~first["studentize"])


def test_the_command_prints_the_papers_values_beside_ours(tmp_path, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["reproduce", "genov-atanasov", "--out", str(tmp_path), "--trials", "2"])
    assert not stopped.value.code
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    ours = pd.read_csv(tmp_path / "genov-atanasov-table-2.csv", index_col="model")
    assert ["M1", "35.74", f"{ours.loc['M1', 'LFR']:.2f}"] in [row[:3] for row in rows]
    kleiner = next(row for row in rows if row[:2] == ["mallows,", "huber-kleiner,"])
    assert kleiner[-6::2] == ["0.0032", "9", "87,859"]


def test_only_the_last_reading_covers_the_papers_lfr_of_the_wrong_models():
    table = experiments.lfr_readings(60).set_index(["model", "reading"])
    for model, paper in (("M1", 35.74), ("M2", 107.4)):
        assert list(table.loc[model].query(f"low < {paper} < high").index) == ["raw, branch by r/s"]
    # Nearly normal residuals in units of their own deviation: E ρ(Z) is 0.466 for Huber's loss.
    assert table.loc[("M2", "standardised, own scale"), "LFR"] == pytest.approx(0.466, abs=0.03)


def test_bad_arguments_are_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="trials"):
        reproduce(tmp_path, trials=0)
    with pytest.raises(ValueError, match="cannot make the folder"):
        reproduce(tmp_path / "file")
