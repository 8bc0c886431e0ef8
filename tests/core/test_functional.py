import numpy as np
import pytest
from scipy import special

import pympl
from pympl import functional
from pympl.activations import ACTIVATIONS


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_finite_on_huge_inputs(name, dtype):
    huge = np.finfo(dtype).max / 2
    z = np.array([-huge, -1e4, -100, 0, 100, 1e4, huge], dtype)
    for derivative in (False, True):
        result = functional.activate(name, z, derivative)
        assert result.dtype == dtype
        assert np.isfinite(result).all()


@pytest.mark.parametrize(
    ("loss", "y"), [(pympl.CrossEntropy(), [1]), (pympl.BinaryCrossEntropy(), [[0, 1]])]
)
def test_cross_entropies_are_exact_on_huge_outputs(loss, y):
    model = pympl.MLP([1, 2])
    model.load_state_dict({"0.weight": [[1e30], [-1e30]], "0.bias": [0, 0]})
    J, gradients = model.gradients([[1.0]], y, loss)
    assert pytest.approx(2e30, 1e-6) == J
    np.testing.assert_allclose(gradients["0.bias"], [1, -1])


def test_softmax_runs_along_the_last_axis_without_overflow(rng):
    z = 500 * rng.normal(size=(2, 3, 7))
    np.testing.assert_allclose(functional.softmax(z), special.softmax(z, -1), 1e-12, 1e-300)
    np.testing.assert_allclose(functional.softmax([0, 0]), [0.5, 0.5])


def test_scalars_and_empty_arrays_keep_their_shape():
    assert functional.sigmoid(0) == 0.5
    assert functional.relu(np.zeros((0, 3))).shape == (0, 3)


def test_nan_is_refused_where_relu_would_hide_it():
    with pytest.raises(ValueError, match="nan in row 1"):
        functional.relu([[1.0], [np.nan]])


def test_dropout():
    x = np.ones((200, 100), np.float32)
    dropped = functional.dropout(x, 0.2, seed=0)
    assert set(np.unique(dropped)) == {0, 1.25}
    assert np.mean(dropped == 0) == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(dropped, functional.dropout(x, 0.2, seed=0))
    assert (dropped != functional.dropout(x, 0.2, seed=1)).any()
    np.testing.assert_array_equal(functional.dropout(x, 0), x)
    assert not functional.dropout(x, 1).any()
