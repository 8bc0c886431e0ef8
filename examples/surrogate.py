"""Optimizing inputs: fit a surrogate to noisy experiments, then let SciPy climb its gradient."""

import numpy as np
from _script import arguments, finish, panels
from scipy.optimize import minimize

import pympl
from pympl import Standardize

args = arguments(__doc__)
rng = np.random.default_rng(0)
low, high = np.array([300.0, 1.0]), np.array([500.0, 5.0])


def reaction(X):
    """The yield in percent, by temperature and pressure. It is highest at 420 K and 2.5 bar."""
    heat, pressure = (X[..., 0] - 420) / 60, (X[..., 1] - 2.5) / 1.5
    return 90 * np.exp(-(heat**2) - pressure**2 + heat * pressure)


X = rng.uniform(low, high, (300, 2))
y = reaction(X) + rng.normal(0, 2, len(X))

core = pympl.MLP([2, 32, 32, 1], "tanh", seed=0)
model = pympl.Sequential([Standardize.from_data(X), core, Standardize.from_data(y).inverse()])
trainer = pympl.Trainer(model, pympl.MSE(), pympl.Adam(pympl.Cosine(0.01)), batch_size=32, seed=0)
trainer.fit(X, y, epochs=50 if args.quick else 300, progress=False)

# SciPy searches the unit square, where both inputs have one scale, on a float64 copy.
precise, path = model.astype("float64"), [np.array([0.3, 0.2])]
found = minimize(
    lambda u: -precise(low + u * (high - low))[0],
    path[0],
    jac=lambda u: -precise.jacobian(low + u * (high - low))[0] * (high - low),
    bounds=[(0, 1)] * 2,
    callback=path.append,
)
path = low + np.array(path) * (high - low)
print(f"Best inputs: {path[-1, 0]:.0f} K and {path[-1, 1]:.2f} bar")
print(f"Yield there: {-found.fun:.1f}% predicted, {reaction(path[-1]):.1f}% in truth")

left, right = panels(2)
left.scatter(*X.T, 15, y, vmin=0, vmax=90)
grid = np.stack(np.meshgrid(*np.linspace(low, high, 80).T), axis=-1)
surface = model(grid.reshape(-1, 2)).reshape(80, 80)
filled = right.contourf(*grid.transpose(2, 0, 1), surface, np.arange(0, 91, 10), extend="both")
right.figure.colorbar(filled, label="yield, %")
right.plot(*path.T, ".-", color="red")
for ax, title in [(left, "the experiments"), (right, "the surrogate, and SciPy's path")]:
    ax.set(title=title, xlabel="temperature, K", ylabel="pressure, bar")
finish(args, "surrogate")
