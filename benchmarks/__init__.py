"""Speed and memory, each against a baseline run in turn on the same machine."""
