"""Finds the wrong labels in a dataset from one ordinary training."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gaugeboard as gb

torch.manual_seed(0)
labels = torch.randint(4, (1000,))
points = torch.randn(1000, 8) + 4 * nn.functional.one_hot(labels, 8)
labels[500:560] = (labels[500:560] + 1) % 4  # the fault

model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = gb.indexed(DataLoader(TensorDataset(points, labels), batch_size=50, shuffle=True))

with gb.Board(model, optimizer) as board:
    for _ in range(4):
        for x, y in loader:
            loss = nn.functional.cross_entropy(model(x), y)
            with board(loss):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()

suspects = gb.suspects(board.log_dir)
print(suspects.attrs["trust"])
print(suspects[["id", "score", "seen", "reason"]].head(5).to_string(index=False))
