"""From positions in an epoch to chunks of finished arrays, made ahead of the caller."""
