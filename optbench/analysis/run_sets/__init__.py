"""Studies and logs, turned into the one kind of run set that the analysis reads."""
