"""Backpropagation step by step: one row through a 2-3-1 network, and one update."""

from _script import arguments, finish, panels

import pympl

args = arguments(__doc__)
x, y = [[1.0, 2.0]], [1.0]
loss, penalty, lr = pympl.MSE(), pympl.L2(0.1), 0.1

model = pympl.MLP([2, 3, 1], "relu", dtype="float64")
model.load_state_dict(
    {
        "0.weight": [[0.5, 0.25], [-1.0, 0.25], [0.5, 0.5]],
        "0.bias": [0.0, 0.0, 0.5],
        "2.weight": [[1.0, 0.5, -0.25]],
        "2.bias": [0.0],
    }
)
trace = model.trace(x, y, loss, penalty)
print(trace, end="\n\n")
print(pympl.check_gradients(model, x, y, loss, penalty), end="\n\n")

by_hand = model.state_dict()["2.weight"] - lr * trace.layers[-1].dW
pympl.Trainer(model, loss, pympl.SGD(lr), penalty).step(x, y)
print(f"The last layer's W − lr ∂J/∂W is {by_hand}; SGD gives {model.state_dict()['2.weight']}")
print(f"J falls from {trace.J:.4f} to {model.trace(x, y, loss, penalty).J:.4f}")

# Going back, each activation multiplies the gradient by its derivative.
for ax, names in zip(panels(2), [("sigmoid", "tanh"), ("relu", "elu")], strict=True):
    pympl.plot_activation_functions(names, ax=ax)
finish(args, "backpropagation")
