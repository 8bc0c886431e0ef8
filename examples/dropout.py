"""Dropout: a wide network overfits 5,000 Fashion-MNIST images much less with it."""

from _script import arguments, finish, panels

import pympl

args = arguments(__doc__)
n_rows, epochs = (200, 3) if args.quick else (5000, 60)
X, y, X_test, y_test = pympl.datasets.fashion_mnist()
train, validation = (X[:n_rows], y[:n_rows]), (X[-n_rows:], y[-n_rows:])

left, right = panels(2)
for p in (0.0, 0.5):
    model = pympl.MLP([784, 256, 256, 10], dropout=p, seed=0)
    trainer = pympl.Trainer(model, pympl.CrossEntropy(), pympl.Adam(pympl.Cosine(1e-3)), seed=0)
    history = trainer.fit(*train, epochs, validation)
    test = trainer.evaluate(X_test, y_test)
    print(f"Dropout {p}: test loss {test['loss']:.3f}, accuracy {test['accuracy']:.2%}")
    print(pympl.diagnose(history))
    history.plot("loss", ax=left, label=f"p = {p}").set_ylim(0, 1.2)
    history.plot("accuracy", ax=right, label=f"p = {p}").set_ylim(0.65, 1.01)
finish(args, "dropout")
