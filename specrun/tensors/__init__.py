"""Descriptions of tensors, the sources that turn them into values, and their layouts in memory."""
