"""The formats of logs, a file for each. `registry.py` lists them."""
