"""What every layer shares: columns and their ranges, options, errors, threads and buffers."""
