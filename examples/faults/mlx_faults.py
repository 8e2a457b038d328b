"""Wrong results of MLX on the CPU, each beside the right one. It needs mlx alone."""

import mlx.core as mx

mx.set_default_device(mx.cpu)

x, one = mx.array([[[2**24 + 1]]]).astype(mx.float64), mx.ones((1, 1, 1), mx.float64)
print("conv1d of float64 2**24 + 1 with a filter of 1:", mx.conv1d(x, one).item(), "right:", 2**24 + 1)

print("cumsum of 1,000 bfloat16 ones, the last:", mx.cumsum(mx.ones(1000, mx.bfloat16))[-1].item(), "right:", 1000)
