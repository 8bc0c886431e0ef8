"""Train on Fashion-MNIST, and print the test accuracy and the time.

The settings were chosen with --validate, which never looks at the test images.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import pympl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--validate", action="store_true", help="score on 10,000 training images")
parser.add_argument("--quick", action="store_true", help="train briefly, on a few images")
parser.add_argument("--out", type=Path, help="a folder for the learning curve")
args = parser.parse_args()
epochs = 2 if args.quick else 30

X, y, X_scored, y_scored = pympl.datasets.fashion_mnist()
if args.validate:
    X, y, X_scored, y_scored = X[:50_000], y[:50_000], X[50_000:], y[50_000:]
if args.quick:
    X, y = X[:2000], y[:2000]
# The root brings out faint pixels, and keeps the zeros that the engine skips.
X, X_scored = np.sqrt(X), np.sqrt(X_scored)

trainer = pympl.Trainer(
    pympl.MLP([784, 512, 256, 10], dropout=0.15, seed=0),
    pympl.CrossEntropy(label_smoothing=0.1),
    pympl.AdamW(pympl.Cosine(2e-3, warmup=0.05), weight_decay=0.05),
    batch_size=256,
    seed=0,
)
start = time.perf_counter()
history = trainer.fit(X, y, epochs, validation=(X_scored, y_scored) if args.validate else None)
seconds = time.perf_counter() - start

accuracy = np.mean(trainer.predict(X_scored) == y_scored)
print(f"Trained {epochs} epochs on {len(X)} images in {seconds:.1f} s")
print(f"{'Validation' if args.validate else 'Test'} accuracy: {accuracy:.2%}")
if args.out:
    args.out.mkdir(parents=True, exist_ok=True)
    history.plot().figure.savefig(args.out / "fashion_mnist.png")
