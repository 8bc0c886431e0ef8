"""Multi-task learning: a task with 40 labels borrows the hidden layers of one with 1,200."""

import numpy as np
from _script import arguments, finish, panels
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pympl

args = arguments(__doc__)
X, digit = load_digits(return_X_y=True)
X, X_val, digit, digit_val = train_test_split(X / 16, digit, train_size=1200, random_state=0)
# NaN marks the rows that lack a task's label.
y = {"digit": digit, "odd": np.where(np.arange(len(X)) < 40, digit % 2, np.nan)}
y_val = {"digit": digit_val, "odd": digit_val % 2}

left, right = panels(2)
for name, digit_weight in [("alone", 0.0), ("with the digit", 1.0)]:
    loss = pympl.MultiTask(
        digit=(slice(0, 10), pympl.CrossEntropy(), digit_weight),
        odd=(slice(10, 11), pympl.BinaryCrossEntropy(), 0.1),
    )
    model = pympl.MLP([64, 64, 32, 11], "tanh", seed=0)
    trainer = pympl.Trainer(model, loss, pympl.Adam(3e-3), seed=0)
    history = trainer.fit(X, y, 5 if args.quick else 100, (X_val, y_val), progress=False)
    accuracy = np.mean(trainer.predict(X_val)["odd"] == y_val["odd"])
    print(f"Odd or even, {name}: validation accuracy {accuracy:.1%}")
    history.plot("odd_accuracy", ax=left, label=name)
history.plot("digit_accuracy", ax=right)
finish(args, "multi_task")
