"""Epochs, positions and the hand-over of batches."""
