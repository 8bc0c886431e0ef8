"""Choose depth, width and regularization by cross-validated search with scikit-learn's tools."""

import warnings

import numpy as np
from _script import arguments, finish, panels
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, ValidationCurveDisplay, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from pympl import MLPClassifier

args = arguments(__doc__)
epochs, folds, widths = (5, 2, [16]) if args.quick else (100, 5, [8, 32, 128])
depths = [1, 2, 3]

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
network = MLPClassifier(learning_rate_init=3e-3, max_iter=epochs, random_state=0)
pipeline = Pipeline([("scale", StandardScaler()), ("mlp", network)])
grid = {
    "mlp__hidden_layer_sizes": [(width,) * depth for depth in depths for width in widths],
    "mlp__alpha": [1e-3, 0.3],
    "mlp__dropout": [0.0, 0.2],
}
left, right = panels(2)

# Every candidate gets the same number of epochs, whether or not that is enough for it.
with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
    search = GridSearchCV(pipeline, grid, cv=folds).fit(X_train, y_train)
    ValidationCurveDisplay.from_estimator(
        search.best_estimator_,
        X_train,
        y_train,
        param_name="mlp__alpha",
        param_range=np.logspace(-3, 1.5, 3 if args.quick else 10),
        cv=folds,
        ax=right,
    )

print(f"Best of {len(search.cv_results_['params'])} candidates: {search.best_params_}")
print(f"Cross-validated accuracy: {search.best_score_:.1%}")
print(f"Test accuracy: {search.score(X_test, y_test):.1%}")

results = search.cv_results_
best = {}
for parameters, score in zip(results["params"], results["mean_test_score"], strict=True):
    sizes = parameters["mlp__hidden_layer_sizes"]
    best[sizes] = max(score, best.get(sizes, 0))
for depth in depths:
    left.plot(widths, [best[(width,) * depth] for width in widths], "o-", label=depth)
left.set(xscale="log", xlabel="width", ylabel="cross-validated accuracy")
left.set(title="Each shape at its best regularization")
left.set_xticks(widths, widths)
left.minorticks_off()
left.legend(title="hidden layers")
right.set(xscale="log", xlabel="alpha", ylabel="accuracy", title="Validation curve of the winner")
right.legend(right.lines, ["training folds", "validation folds"])
finish(args, "model_search")
