"""How long users wait for each fit, metric and interval, at first and later, beside peers."""
