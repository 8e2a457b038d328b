"""Wrong results of PyTorch on the CPU, each beside the right one. It needs torch alone."""

from fractions import Fraction

import torch
from torch.nn import functional

rows = torch.full((8192, 1), -8.0, dtype=torch.float16)
loss = functional.nll_loss(rows, torch.zeros(8192, dtype=torch.int64))
print("nll_loss, the mean of 8,192 float16 losses of 8:", loss.item(), "right:", Fraction(8192 * 8, 8192))

mean = functional.adaptive_avg_pool3d(torch.ones(1, 16, 16, 16, dtype=torch.bfloat16), (1, 1, 2))
print("adaptive_avg_pool3d of bfloat16 ones:", mean.max().item(), "right:", 1)

x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
(slope,) = torch.autograd.grad(functional.hardsigmoid(x), x)
print("gradient of hardsigmoid in float64:", slope.item(), "right:", float(Fraction(1, 6)))

print("hardswish of 2**126:", functional.hardswish(torch.tensor(2.0**126)).item(), "right:", 2.0**126)

errors = torch.tensor([256, 0], dtype=torch.float16)
print("mse_loss of float16 errors 256 and 0:", functional.mse_loss(errors, 0 * errors).item(), "right:", 256**2 // 2)

y = functional.conv1d(torch.ones(1, 0, 3), torch.ones(2, 0, 1))
print("conv1d from 0 channels to 2, its shape:", list(y.shape), "right:", [1, 2, 3])
