import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit, logsumexp

from groupmtl._families import FAMILIES, Logistic


@pytest.mark.parametrize("family", [each() for each in FAMILIES.values()], ids=FAMILIES.keys())
def test_the_averaged_margin_gives_the_average_mean(family):
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    margins, variances = np.array([-3.0, -0.2, 0.0, 1.5]), np.array([2.0, 0.0, 1.0, 0.3])
    expected = weights @ family.mean(margins + np.outer(nodes, np.sqrt(variances))) / weights.sum()
    assert_allclose(family.mean(family.averaged(margins, variances)), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("sd", [0.0, 0.1, 1.0, 3.0, 10.0, 30.0])
def test_averaged_log_odds_keep_their_digits_in_the_tails(sd):
    z = np.linspace(-40, 40, 16001)
    margins = np.array([-800.0, -60.0, -8.0, -1.0, 0.0, 0.01, 4.0, 30.0])
    up, down = (logsumexp(log_expit(sign * (margins[:, None] + sd * z)) - z**2 / 2, 1) for sign in (1, -1))
    assert_allclose(Logistic().averaged(margins, np.array(sd**2)), up - down, atol=1e-7)
