"""Train on scikit-learn's 1,797 handwritten digits, and print the test accuracy and the time."""

import argparse
import time
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pympl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for a few epochs only")
parser.add_argument("--out", type=Path, help="a folder for the learning curve")
args = parser.parse_args()
epochs = 5 if args.quick else 100

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

model = pympl.MLP([64, 128, 128, 10], dropout=0.2, seed=0)
trainer = pympl.Trainer(
    model, pympl.CrossEntropy(), pympl.Adam(pympl.Cosine(3e-3)), batch_size=32, seed=0
)
print(model)

start = time.perf_counter()
history = trainer.fit(X_train, y_train, epochs, progress=False)
seconds = time.perf_counter() - start

print(f"Trained {epochs} epochs on {len(X_train)} images in {seconds:.2f} s")
print(f"Test accuracy: {(trainer.predict(X_test) == y_test).mean():.1%}")
if args.out:
    args.out.mkdir(parents=True, exist_ok=True)
    history.plot().figure.savefig(args.out / "digits.png")
