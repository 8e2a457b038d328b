"""PyTorch: eager on a CPU or a GPU, and compiled."""
