"""MSE against cross-entropy behind a sigmoid: MSE learns slowest when the neuron is most wrong."""

import numpy as np
from _script import arguments, finish, panels

import pympl

args = arguments(__doc__)
x, y = [[1.0]], [0.0]
z = np.linspace(-8, 8, 161)[:, None]

slopes, curves = panels(2)
# BinaryCrossEntropy applies the sigmoid itself.
for loss, after in [(pympl.MSE(), [pympl.Sigmoid()]), (pympl.BinaryCrossEntropy(), [])]:
    neuron = pympl.Sequential([pympl.Dense(1, 1), *after])
    neuron.load_state_dict({"0.weight": [[1.0]], "0.bias": [0.0]})
    dz = neuron.trace(z, np.zeros_like(z), loss).layers[0].dz * len(z)
    slopes.plot(z, dz, label=repr(loss))

    neuron.load_state_dict({"0.weight": [[2.5]], "0.bias": [2.5]})
    trainer, outputs = pympl.Trainer(neuron, loss, pympl.SGD(0.3)), []
    for _ in range(400):
        outputs.append(pympl.functional.sigmoid(neuron[:1](x)).item())
        trainer.step(x, y)
    curves.plot(outputs, label=repr(loss))
    print(f"{loss}: from {outputs[0]:.3f} to under 0.5 in {np.argmax(np.less(outputs, 0.5))} steps")

slopes.set(title="the gradient for a target of 0", xlabel="z", ylabel="∂J/∂z")
curves.set(title="a neuron that starts very wrong", xlabel="step", ylabel="σ(z)")
slopes.legend()
curves.legend()
finish(args, "sigmoid_losses")
