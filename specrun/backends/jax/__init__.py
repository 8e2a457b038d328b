"""The `jax` and `jax:cuda` backends: the whole program under one `jit`."""
