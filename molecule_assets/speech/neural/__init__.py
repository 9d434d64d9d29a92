"""Encoders written as plain functions over a checkpoint's tensors. No code from a checkpoint is ever run."""
