"""With LayerNorm and Residual, 100 and 1,000 Dense layers learn Fashion-MNIST."""

from _script import arguments

import pympl
from pympl import Dense, LayerNorm, ReLU, Residual

args = arguments(__doc__)
X, y, X_test, y_test = pympl.datasets.fashion_mnist()


def network(depth, width):
    """`depth` Dense layers: one at each end, and two in each block."""
    blocks = [
        Residual([LayerNorm(width), Dense(width, width), ReLU(), Dense(width, width)])
        for _ in range(depth // 2 - 1)
    ]
    return pympl.Sequential(
        [Dense(784, width), *blocks, LayerNorm(width), Dense(width, 10)], seed=0
    )


for depth, width, epochs in [(100, 48, 8), (1000, 16, 1)]:
    rows, epochs = (slice(256), 1) if args.quick else (slice(None), epochs)
    optimizer = pympl.AdamW(pympl.Cosine(3e-3, warmup=0.05), weight_decay=0.1)
    trainer = pympl.Trainer(network(depth, width), pympl.CrossEntropy(), optimizer, seed=0)
    trainer.fit(X[rows], y[rows], epochs)
    accuracy = trainer.evaluate(X_test[rows], y_test[rows])["accuracy"]
    print(f"{depth} layers of {width} units, after epoch {epochs}: test accuracy {accuracy:.2%}")
