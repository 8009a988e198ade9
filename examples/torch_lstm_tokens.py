"""An LSTM trains from token lists of different lengths, which are padded a batch at a time."""

import numpy as np
import torch
from torch import nn

import nextbatch

WORDS, PRAISE = 50, 7  # ids run from 1, since 0 is the padding


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS + 1, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, 16, batch_first=True)
        self.head = nn.Linear(16, 2)

    def forward(self, tokens, lengths):
        states, _ = self.lstm(self.embedding(tokens))
        last_words = states[torch.arange(len(tokens)), lengths - 1]
        return self.head(last_words)


rng = np.random.default_rng(0)
reviews = [rng.integers(1, WORDS + 1, length).tolist() for length in rng.integers(3, 60, 1200)]
verdicts = ["good" if PRAISE in review[:40] else "bad" for review in reviews]

data = nextbatch.load(reviews, verdicts, pad=0, max_length=40)
train, validation = data.split(0.8, 0.2)
print(train, end="\n\n")

torch.manual_seed(0)
model, loss = Reader(), nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
batches = train.batches(64, model=model, loss=loss, to="torch", lengths=True, seed=0)
for _ in range(10):
    for (x, lengths), y in batches:
        optimizer.zero_grad()
        loss(model(x, lengths), y).backward()
        optimizer.step()

(x, lengths), y = validation.arrays(to="torch", lengths=True)
accuracy = (model(x, lengths).argmax(dim=1) == y).float().mean().item()
print(f"accuracy {accuracy:.3f}")
