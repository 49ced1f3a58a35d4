"""From the log files of any tool to labelled runs and their curves. Start at `pipeline.py`."""
