"""An image classifier in the style of a tutorial. It never names a device."""

import torch
import torch.nn.functional as F
from fixed import initialise, rng
from torch import nn
from torch.optim.lr_scheduler import StepLR
from torch.optim.swa_utils import AveragedModel, update_bn
from torch.utils.data import BatchSampler, Dataset
from torch.utils.data.dataloader import DataLoader


class Bars(Dataset):
    def __init__(self, count):
        self.labels = rng.integers(0, 2, count)
        self.pixels = torch.from_numpy(rng.integers(0, 120, (count, 8, 8)).astype("uint8"))
        for picture, label in zip(self.pixels, self.labels, strict=True):
            (picture.t() if label else picture)[3] += 130

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.pixels[index].unsqueeze(0).float().div_(255), int(self.labels[index])


model = nn.Sequential(
    nn.LazyConv2d(4, 3, padding=1, bias=False),
    nn.LazyBatchNorm2d(),
    nn.ReLU(inplace=True),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.LazyLinear(2),
)
model(torch.zeros(2, 1, 8, 8))
print(initialise(model))
sizes = []
model[3].register_full_backward_hook(lambda layer, into, out: sizes.append(out[0].abs().sum().item()))

order = BatchSampler(rng.permutation(24).tolist(), batch_size=8, drop_last=True)
train, test = DataLoader(Bars(24), batch_sampler=order), DataLoader(Bars(10), 10, pin_memory=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler, average = StepLR(optimizer, step_size=1, gamma=0.7), AveragedModel(model)
for epoch in range(3):
    total = 0
    for pictures, labels in train:
        optimizer.zero_grad()
        loss = F.nll_loss(F.log_softmax(model(pictures), 1), labels, size_average=False) / len(labels)
        loss.backward()
        optimizer.step()
        total += loss.data
    scheduler.step()
    average.update_parameters(model)
    print(f"epoch {epoch}: loss {total / len(train):.4f}, gradient {sizes[-1]:.4f}")

update_bn(train, average)
with torch.no_grad():
    for pictures, labels in test:
        scores = average.eval()(pictures)
        _, guesses = torch.max(scores.data, 1)
        counts = torch.zeros(2, 2)
        for guess, label in zip(guesses.cpu(), labels, strict=True):
            counts[label, guess] += 1
        print(scores[:2].cpu() * torch.ones(2), guesses.eq(labels.view_as(guesses)).sum(), counts, sep="\n")
