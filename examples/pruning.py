"""Pruning: 784-1024-1024-10 on Fashion-MNIST, without 90% of its weights or of its units."""

import numpy as np
from _script import arguments, finish, panels

import pympl

args = arguments(__doc__)
n_rows, width, epochs = (500, 64, 3) if args.quick else (60_000, 1024, 16)
X, y, X_test, y_test = pympl.datasets.fashion_mnist()


def count_weights(trainer, logs):
    logs["weights"] = sum(np.count_nonzero(p) for p in trainer.model.parameters().values())


left, right = panels(2)
for by in (None, "weight", "unit"):
    name = f"by {by}" if by else "unpruned"
    model = pympl.MLP([784, width, width, 10], seed=0)
    optimizer = pympl.Adam(pympl.Cosine(2e-3, warmup=0.05))
    trainer = pympl.Trainer(model, pympl.CrossEntropy(), optimizer, batch_size=256, seed=0)
    callbacks = [pympl.Prune(0.9, by), count_weights] if by else [count_weights]
    history = trainer.fit(X[:n_rows], y[:n_rows], epochs, callbacks=callbacks)
    accuracy = trainer.evaluate(X_test, y_test)["accuracy"]
    print(f"{name}: {history['weights'][-1]:,.0f} parameters, test accuracy {accuracy:.2%}")
    history.plot("weights", ax=left, label=name).set_ylabel("non-zero parameters")
    history.plot("accuracy", ax=right, label=name).set_ylabel("training accuracy")
finish(args, "pruning")
