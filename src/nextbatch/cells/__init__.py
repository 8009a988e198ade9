"""What a cell and a column mean, for every source alike."""
