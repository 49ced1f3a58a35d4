"""What a run is. Each backend plans, checks and carries out runs of one kind."""
