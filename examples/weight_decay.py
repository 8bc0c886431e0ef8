"""Weight decay: a linear model with 200 features memorizes 20 rows, unless L2 keeps it small."""

import numpy as np
from _script import arguments, finish, panels

import pympl

args = arguments(__doc__)
rng = np.random.default_rng(0)
X = rng.normal(size=(120, 200))
y = 0.05 + 0.01 * X.sum(axis=1) + rng.normal(0, 0.01, 120)

axes = panels(2)
axes[1].sharey(axes[0])
for ax, strength in zip(axes, [0, 3], strict=True):
    # Twenty rows constrain 20 of the 200 directions. In the rest, only decay moves the weights.
    model = pympl.Sequential([pympl.Dense(200, 1, init=pympl.Normal(1.0))], seed=0)
    trainer = pympl.Trainer(
        model, pympl.MSE(), pympl.SGD(0.003), pympl.L2(strength), batch_size=5, seed=0
    )
    history = trainer.fit(X[:20], y[:20], 150, validation=(X[20:], y[20:]), progress=False)
    print(
        f"L2({strength}): training loss {history['loss'][-1]:.2g}, "
        f"validation loss {history['val_loss'][-1]:.2g}, "
        f"norm of the weights {np.linalg.norm(model.state_dict()['0.weight']):.2g}"
    )
    history.plot(ax=ax).set(title=f"L2({strength})", yscale="log", ylim=(1e-5, 1e3))
finish(args, "weight_decay")
