"""XOR: no line separates the classes, so a perceptron fails, and one hidden layer succeeds."""

import warnings

import numpy as np
from _script import arguments, finish, panels
from sklearn.exceptions import ConvergenceWarning

import pympl

args = arguments(__doc__)
X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
y = np.array([0, 1, 1, 0])

with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
    perceptron = pympl.Perceptron(random_state=0).fit(X, y)
print(f"The perceptron warns: {caught[0].message}")

model = pympl.MLP([2, 8, 1], "tanh", seed=0)
trainer = pympl.Trainer(model, pympl.BinaryCrossEntropy(), pympl.Adam(0.05), seed=0)
trainer.fit(X, y, epochs=300, progress=False)

for ax, name, classifier in zip(
    panels(2), ["Perceptron", "MLP"], [perceptron, trainer], strict=True
):
    print(f"{name}: {classifier.predict(X)} for {y}")
    pympl.plot_decision_boundary(classifier, X, y, ax=ax).set_title(name)
finish(args, "xor")
