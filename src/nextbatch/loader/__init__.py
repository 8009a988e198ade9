"""From an order to batches: schedules, reading ahead, collation, epochs, states and devices."""
