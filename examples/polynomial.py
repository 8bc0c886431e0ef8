"""Under- and overfitting: polynomials of three degrees, fitted to 20 noisy points of a cubic."""

import numpy as np
from _script import arguments, finish, panels
from numpy.polynomial.chebyshev import chebvander

import pympl

args = arguments(__doc__)
rng = np.random.default_rng(0)
x, x_val, grid = rng.uniform(-1, 1, 20), rng.uniform(-1, 1, 200), np.linspace(-1, 1, 300)


def cubic(x):
    return 4 * x**3 - 2 * x + 0.5


def terms(x, degree):
    """Chebyshev's polynomials span what x, x², ... do, and gradient descent finds them easier."""
    return chebvander(x, degree)[:, 1:]


y, y_val = (cubic(points) + rng.normal(0, 0.2, len(points)) for points in (x, x_val))

for ax, degree in zip(panels(3), [1, 3, 15], strict=True):
    X = terms(x, degree)
    model = pympl.MLP([degree, 1], seed=0)
    trainer = pympl.Trainer(model, pympl.MSE(), pympl.SGD(0.1, momentum=0.9), seed=0)
    history = trainer.fit(X, y, 500, (terms(x_val, degree), y_val), progress=False)
    diagnosis = pympl.diagnose(history, model, X, y)
    print(f"Degree {degree}. {diagnosis}")

    ax.plot(grid, cubic(grid), ":", color="gray", label="the cubic")
    ax.plot(grid, trainer.predict(terms(grid, degree)), label="the fit")
    ax.scatter(x, y, 15, "black", label="training rows")
    ax.set(
        title=f"degree {degree}: {diagnosis.verdict}",
        xlabel="x",
        xticks=[-1, 0, 1],
        ylim=(-2.5, 3.5),
    )
    ax.legend()
finish(args, "polynomial")
