"""An optimizer, a schedule and a likelihood as packages write them, with PyTorch's private helpers."""

import torch
from torch.distributions import Independent, constraints
from torch.distributions.gamma import Gamma
from torch.distributions.kl import kl_divergence
from torch.distributions.utils import _sum_rightmost
from torch.optim.lr_scheduler import _LRScheduler
from torch.optim.optimizer import Optimizer, _use_grad_for_differentiable, required
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


class Momentum(Optimizer):
    def __init__(self, params, lr=required):
        super().__init__(params, {"lr": lr, "differentiable": False})
        self._patch_step_function()

    @_use_grad_for_differentiable
    def step(self):
        for group in self.param_groups:
            means = [self.state[p].setdefault("mean", torch.zeros_like(p)) for p in group["params"]]
            lists = [group["params"], [p.grad for p in group["params"]], means]
            for (params, grads, means), _ in self._group_tensors_by_device_and_dtype(lists).values():
                torch._foreach_lerp_(means, grads, 0.5)
                torch._foreach_add_(params, means, alpha=-group["lr"])


class Warmup(_LRScheduler):
    def get_lr(self):
        return [lr * min(1, self._step_count / 3) for lr in self.base_lrs]


model = torch.nn.Linear(1, 2)
torch.nn.init.constant_(model.weight, 0.3)
torch.nn.init.zeros_(model.bias)
optimizer = Momentum(model.named_parameters(), lr=0.1)
scheduler, average = Warmup(optimizer), AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
x = torch.linspace(0.2, 1, 5).unsqueeze(1)
for _ in range(4):
    law = Gamma(model(x).exp(), 2.0)
    prior = Independent(Gamma(torch.ones(2), 1.0), 1)
    loss = (kl_divergence(Independent(law, 1), prior) - _sum_rightmost(law.log_prob(x), 1)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    average.update_parameters(model)
    print(f"{loss.item():.4f} {average(x).sum().item():.4f}")
print(
    optimizer.param_groups[0]["param_names"], bool(constraints.positive.check(torch._standard_gamma(x)).all())
)
