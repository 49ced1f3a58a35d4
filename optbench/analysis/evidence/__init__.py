"""Whether the runs can carry a verdict. Every verdict passes `gate.py`."""
