"""A Wasserstein GAN with a gradient penalty, in the style of 2018, with an optimizer of its own."""

import torch
import torch.nn as nn
import torch.nn.parallel
from fixed import initialise, normal
from torch.autograd import Variable, grad
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.optimizer import Optimizer, required

Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor


class SoftSign(Optimizer):
    def __init__(self, params, lr=required, beta=0.5):
        super().__init__(params, {"lr": lr, "beta": beta})

    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None:
                    continue
                average = self.state[p].setdefault("average", torch.zeros_like(p.data))
                average.mul_(group["beta"]).add_(p.grad.data, alpha=1 - group["beta"])
                size = torch.empty_like(average)
                torch.abs(average, out=size)
                p.data.addcdiv_(average, size.add_(0.1), value=-group["lr"])


generator = nn.Sequential(
    nn.ConvTranspose2d(3, 4, 3, bias=False),
    nn.BatchNorm2d(4),
    nn.ReLU(True),
    nn.ConvTranspose2d(4, 1, 4, 2, 1),
    nn.Tanh(),
)
critic = nn.Sequential(
    nn.utils.spectral_norm(nn.Conv2d(1, 4, 4, 2, 1)),
    nn.GroupNorm(2, 4),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(4, 1, 3),
)
initialise(generator), initialise(critic)
generator.apply(lambda layer: layer.weight.data.fill_(1) if isinstance(layer, _BatchNorm) else None)
if torch.cuda.is_available():
    generator.cuda(), critic.cuda()
critic = nn.DataParallel(critic)
print(*critic.state_dict())
steps = SoftSign(generator.parameters(), lr=0.02), SoftSign(critic.parameters(), lr=0.02)

for _ in range(3):
    real = Variable(normal(4, 1, 6, 6).tanh_().type(Tensor))
    fake = generator(Variable(Tensor(normal(4, 3, 1, 1).tolist())))
    share = normal(4, 1, 1, 1).sigmoid().type_as(real)
    between = (share * real + (1 - share) * fake.data).requires_grad_(True)
    scores = critic(between)
    (slopes,) = grad(scores, between, Tensor(*scores.shape).fill_(1.0), create_graph=True, only_inputs=True)
    penalty = ((slopes.view(4, -1).norm(2, dim=1) - 1) ** 2).mean()
    critic.zero_grad()
    (critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty).backward()
    steps[1].step()
    generator.zero_grad()
    loss = -critic(fake).mean()
    loss.backward()
    steps[0].step()
    print(f"penalty {penalty.item():.4f}, generator {loss.item():.4f}")
