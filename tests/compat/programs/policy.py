"""Clipped policy gradients on a bandit, in the style of a one-file reinforcement learning script."""

import numpy as np
import torch
import torch.nn as nn
from fixed import initialise, normal, rng
from torch.distributions import Independent, kl_divergence
from torch.distributions.categorical import Categorical
from torch.distributions.normal import Normal

torch.backends.cudnn.deterministic = True
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.choice, self.mean = nn.Linear(3, 4), nn.Linear(3, 2)
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, state):
        mean = self.mean(state)
        force = Independent(Normal(mean, self.log_std.exp().expand_as(mean)), 1)
        return Categorical(logits=self.choice(state)), force


agent = initialise(Agent()).to(device)
optimizer = torch.optim.Adam(agent.parameters(), lr=0.05, eps=1e-5)
rewards = torch.zeros((2, 8)).to(device)
for update in range(2):
    states = torch.Tensor(rng.standard_normal((8, 3))).to(device)
    with torch.no_grad():
        old_choice, old_force = agent(states)
        arms = (old_choice.probs.cumsum(1) < torch.Tensor(rng.random((8, 1))).to(device)).sum(1)
        forces = old_force.mean + old_force.stddev * normal(8, 2).to(device)
        before = old_choice.log_prob(arms) + old_force.log_prob(forces)
    earned = (arms.cpu().numpy() == 2) - np.square(forces.cpu().numpy().astype("float64")).sum(1)
    rewards[update] = torch.tensor(earned).to(device).view(-1)
    advantages = (rewards[update] - rewards[update].mean()) / (rewards[update].std() + 1e-8)
    for rows in rng.permutation(8).reshape(2, 4):
        choice, force = agent(states[rows])
        ratio = (choice.log_prob(arms[rows]) + force.log_prob(forces[rows]) - before[rows]).exp()
        loss = torch.max(-advantages[rows] * ratio, -advantages[rows] * ratio.clamp(0.8, 1.2)).mean()
        optimizer.zero_grad()
        (loss - 0.01 * choice.entropy().mean()).backward()
        optimizer.step()
    moved = sum(
        kl_divergence(a, b).mean() for a, b in zip((old_choice, old_force), agent(states), strict=True)
    )
    print(f"arms {arms.tolist()}, loss {loss.item():.4f}, divergence {moved.item():.4f}")
