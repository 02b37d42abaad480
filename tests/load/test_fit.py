import math

import numpy as np
import pytest

from tokenwire.protocol import PerformanceModel, ScatterData


def lines(fit):
    first = fit.t2ft_intercept, fit.t2ft_slope, fit.t2ft_fit_r2
    return first, (fit.t2tl_intercept, fit.t2tl_slope, fit.t2tl_fit_r2)


@pytest.mark.parametrize("points", [2, 3, 24, 1000])
@pytest.mark.parametrize("noise", [0, 100, 1e6])
def test_both_lines_agree_with_numpy(points, noise):
    rng = np.random.default_rng(points)
    scatters = []
    for intercept, slope in ((40_000, 50), (8_000, -1.5)):
        x = rng.uniform(1, 100_000, points)
        scatters.append(ScatterData(x, intercept + slope * x + rng.normal(0, noise, points)))
    for line, scatter in zip(lines(PerformanceModel.fit(*scatters)), scatters, strict=True):
        slope, intercept = np.polyfit(scatter.x, scatter.y, 1)
        assert line == pytest.approx(
            (intercept, slope, np.corrcoef(scatter.x, scatter.y)[0, 1] ** 2)
        )
        assert 0 <= line[2] <= 1


@pytest.mark.parametrize(
    ("x", "y", "line"),
    [
        ([1, 2, 3], [0.1, 0.1, 0.1], (0.1, 0, 1)),
        ([0.1, 0.1, 0.1], [1, 2, 6], (3, 0, 0)),
        ([5], [7], (7, 0, 1)),
    ],
    ids=["constant y", "constant x", "one point"],
)
def test_constant_data_gives_a_flat_line(x, y, line):
    assert lines(PerformanceModel.fit(ScatterData(x, y), ScatterData(x, y))) == (line, line)


@pytest.mark.parametrize(("x", "y"), [([], []), ([1, 2], [1]), ([1, 2], [1, math.nan])])
def test_points_that_cannot_be_fitted_are_refused_by_name(x, y):
    with pytest.raises(ValueError, match="t2tl"):
        PerformanceModel.fit(ScatterData([1], [1]), ScatterData(x, y))
