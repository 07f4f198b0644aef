import numpy as np
import pytest

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier


def framingham641(table):
    return table[["sbp1", "sbp2", "smoking"]], table.disease


def framingham(table):
    exams = [np.log((table[f"SBP{exam}1"] + table[f"SBP{exam}2"]) / 2 - 50) for exam in (2, 3)]
    return np.c_[*exams, table[["AGE", "SMOKE", "CHOLEST3"]]], table.FIRSTCHD


def diet_fibre(table):
    return table[["fiber1", "fiber2", "age", "bus"]].assign(both=table.age * table.bus), table.chd


@pytest.mark.parametrize(
    ("read", "naive", "corrected", "error"),
    [
        (framingham641, 1.664, 1.897, 0.56),
        (framingham, 1.706, 1.945, 0.453),
        (diet_fibre, -0.103, -0.134, 0.051),
    ],
)
def test_cohorts_land_on_their_published_slopes(public_data, read, naive, corrected, error):
    X, y = read(public_data(f"{read.__name__}.csv"))
    summary = DSErrorsInVariablesClassifier(replicates={"x": [0, 1]}).fit(X, y).summary()
    assert summary.naive[1] == pytest.approx(naive, abs=0.005)
    assert summary.estimate[1] == pytest.approx(corrected, abs=error / 3)
    assert summary.std_error[1] == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize(
    ("name", "skipped", "columns", "slope", "within", "scatter"),
    [
        ("planck_clusters", 0, ["x", "x_err", "y_err", "y"], 0.74, 0.06, 0.275),
        ("btfr", 0, ["logV", "logV_err", "logM_err", "logM"], 3.703, 0.087, None),
        ("hogg2010", 4, ["x", "sigma_x", "sigma_y", "y"], 2.3, 0.05, 0),
    ],
)
def test_astronomers_lines(public_data, name, skipped, columns, slope, within, scatter):
    table = public_data(f"{name}.csv")[columns].to_numpy()[skipped:]
    model = DSErrorsInVariables(error_std_columns={0: 1}, y_error_std_column=2)
    assert model.fit(table[:, :3], table[:, 3]).coef_[0] == pytest.approx(slope, abs=within)
    assert scatter is None or model.residual_variance_**0.5 == pytest.approx(scatter, abs=0.02)
