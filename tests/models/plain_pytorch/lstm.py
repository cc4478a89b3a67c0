"""A recurrent language model with truncated backpropagation, as people write one in PyTorch."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, ntoken=11, ninp=8, nhid=12, nlayers=2):
        super().__init__()
        self.encoder = nn.Embedding(ntoken, ninp)
        self.rnn = nn.LSTM(ninp, nhid, nlayers)
        self.decoder = nn.Linear(nhid, ntoken)
        self.ntoken, self.nhid, self.nlayers = ntoken, nhid, nlayers
        self.encoder.weight.data.uniform_(-1.0, 1.0)
        self.decoder.bias.data.fill_(0)

    def init_hidden(self, batch_size):
        weight = next(self.parameters())
        return tuple(weight.new_zeros(self.nlayers, batch_size, self.nhid) for _ in range(2))

    def forward(self, tokens, hidden):
        self.rnn.flatten_parameters()
        output, hidden = self.rnn(self.encoder(tokens), hidden)
        return torch.log_softmax(self.decoder(output).view(-1, self.ntoken), dim=1), hidden


def train(model, steps, bptt=5):
    text = torch.LongTensor([n * n % 11 for n in range(410)])
    data = text.narrow(0, 0, 4 * 101).view(4, -1).t().contiguous()
    criterion = nn.NLLLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=8, gamma=0.5)
    hidden, losses = model.init_hidden(4), []
    for i in range(0, steps * bptt, bptt):
        hidden = tuple(h.detach() for h in hidden)
        model.zero_grad()
        output, hidden = model(data[i : i + bptt], hidden)
        loss = criterion(output, data[i + 1 : i + 1 + bptt].view(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return losses, output.argmax(dim=1).tolist()
