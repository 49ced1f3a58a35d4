"""Where runs go: this process, several hosts, or Ray."""
