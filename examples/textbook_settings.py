"""The two Fashion-MNIST networks of Dive into Deep Learning, with the book's settings."""

from _script import arguments

import pympl

args = arguments(__doc__)
n_rows, epochs, seeds = (500, 1, [0]) if args.quick else (60_000, 10, range(5))
X, y, X_test, y_test = pympl.datasets.fashion_mnist()

for sizes, dropout, lr in [([784, 256, 10], 0.0, 0.1), ([784, 256, 256, 10], [0.2, 0.5], 0.5)]:
    accuracies = []
    for seed in seeds:
        model = pympl.MLP(sizes, dropout=dropout, seed=seed)
        trainer = pympl.Trainer(
            model, pympl.CrossEntropy(), pympl.SGD(lr), batch_size=256, seed=seed
        )
        trainer.fit(X[:n_rows], y[:n_rows], epochs)
        accuracies.append(f"{trainer.evaluate(X_test, y_test)['accuracy']:.2%}")
    print(f"{sizes}, dropout {dropout}, SGD({lr}): test accuracy by seed {', '.join(accuracies)}")
