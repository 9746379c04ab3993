"""ResNet-50 on a GPU, in bf16. Its pictures are made there, so no loader hides our time."""

import sys
import time

import torch
from torch.nn import functional as F
from torchvision.models import resnet50

CLASSES, ROWS, SIDE = 100, 256, 224


def batch():
    labels = torch.randint(CLASSES, (ROWS,), device="cuda")
    pictures = patterns[labels] + 2 * torch.randn(ROWS, 3, SIDE, SIDE, device="cuda")
    return pictures.contiguous(memory_format=torch.channels_last), labels


def loss_of(pictures, labels):
    with torch.autocast("cuda", torch.bfloat16):
        return F.cross_entropy(model(pictures), labels)


torch.manual_seed(0)
patterns = F.interpolate(torch.randn(CLASSES, 3, 7, 7, device="cuda"), SIDE)
model = resnet50(num_classes=CLASSES).to("cuda", memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
start = time.perf_counter()
for _ in range(int(sys.argv[1])):
    loss_of(*batch()).backward()
    optimizer.step()
    optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print(sum(loss_of(*batch()).item() for _ in range(10)) / 10)
print(time.perf_counter() - start)
