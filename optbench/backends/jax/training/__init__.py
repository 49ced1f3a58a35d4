"""One run: the pure step, its compilation, evaluation, the loop and timing."""
