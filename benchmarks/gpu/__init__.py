"""The benchmarks for one GPU, each beside PyTorch at its best."""
