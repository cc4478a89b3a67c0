"""A Fourier layer and a recurrent one over ragged sequences, in the style of a package that uses einops."""

import torch
from einops import rearrange, reduce
from einops.layers.torch import Rearrange
from fixed import initialise, normal
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_map

assert torch.__version__ >= "2.0"


class Spectral(nn.Module):
    def __init__(self, width, modes):
        super().__init__()
        self.weight = nn.Parameter(torch.view_as_complex(normal(width, width, modes, 2) / width))

    def forward(self, x):
        spectrum, modes = torch.fft.rfft(x), self.weight.shape[-1]
        mixed = torch.zeros(spectrum.shape, dtype=torch.cfloat, device=x.device)
        mixed[..., :modes] = torch.einsum("bim,iom->bom", spectrum[..., :modes], self.weight)
        return torch.fft.irfft(mixed, n=x.size(-1))


lift = initialise(nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 4)), Rearrange("b n c -> b c n")))
spectral, reader, pair = Spectral(4, 3), initialise(nn.GRU(4, 4)), initialise(nn.Bilinear(4, 4, 1))
parts = nn.ModuleList([lift, spectral, reader, pair])
optimizer = torch.optim.Adam(parts.parameters(), lr=0.02)
signals, targets, lengths = normal(3, 10, 2), normal(3, 1), torch.tensor([4, 10, 7])
for _ in range(3):
    features = spectral(lift(signals))
    packed = pack_padded_sequence(rearrange(features, "b c n -> n b c"), lengths, enforce_sorted=False)
    loss = nn.functional.mse_loss(
        pair(reader(packed)[1][0], reduce(features, "b c n -> b c", "max")), targets
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(tree_map(lambda x: round(x.item(), 4), {"loss": loss, "sizes": [spectral.weight.grad.abs().sum()]}))
torch.testing.assert_close(torch.fft.ifft(torch.fft.fft(signals)).real, signals)
