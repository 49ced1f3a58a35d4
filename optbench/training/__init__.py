"""One run: the pure step, evaluation, precision, device placement and the loop."""
