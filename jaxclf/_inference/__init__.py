"""What is said about a fit. The fits use `terms`, and `tables` uses the fits."""
