"""A physics-informed network for a damped spring, trained with Adam and then with L-BFGS."""

import torch
from fixed import initialise

device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")
layers = [torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8), torch.nn.SiLU()]
network = initialise(torch.nn.Sequential(*layers, torch.nn.Linear(8, 1))).to(device)
t = torch.linspace(0, 2, 16).view(-1, 1).to(device).requires_grad_()


@torch.jit.script
def residual(x: torch.Tensor, speed: torch.Tensor, acceleration: torch.Tensor) -> torch.Tensor:
    return acceleration + 0.5 * speed + 4 * x


def closure():
    network.zero_grad()
    x = network(t)
    speed = torch.autograd.grad(x, t, torch.ones_like(x), create_graph=True)[0]
    acceleration = torch.autograd.grad(speed.sum(), t, create_graph=True)[0]
    loss = 0.1 * residual(x, speed, acceleration).square().mean() + (x[0, 0] - 1) ** 2 + speed[0, 0] ** 2
    loss.backward()
    return loss


adam = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(3):
    print(f"Adam {adam.step(closure).item():.4f}")
lbfgs = torch.optim.LBFGS(network.parameters(), max_iter=3, line_search_fn="strong_wolfe")
for _ in range(2):
    lbfgs.step(closure)
    print(f"L-BFGS {closure().item():.4f}")
