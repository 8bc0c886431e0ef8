"""Sigmoid against ReLU in ten hidden layers: a sigmoid's slope is a quarter at most."""

from _script import arguments, finish, panels
from sklearn.datasets import load_digits

import pympl

args = arguments(__doc__)
X, y = load_digits(return_X_y=True)
X, loss = X / 16, pympl.CrossEntropy()

gradients, activations, curves = panels(3)
for activation in ("sigmoid", "relu"):
    model = pympl.MLP([64, *[64] * 10, 10], activation, seed=0)
    pympl.plot_layer_gradients(model, X, y, loss, ax=gradients, label=activation)
    pympl.plot_layer_activations(model, X, ax=activations, label=activation)

    trainer = pympl.Trainer(model, loss, pympl.SGD(0.01), batch_size=32, seed=0)
    history = trainer.fit(X, y, epochs=3 if args.quick else 30, progress=False)
    history.plot(ax=curves, label=activation)
    print(f"With {activation}:\n{pympl.diagnose(history, model, X, y)}")
gradients.set_title("gradients at the start")
activations.set_title("activations at the start")
curves.set_title("training")
finish(args, "vanishing_gradients")
