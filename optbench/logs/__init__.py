"""Studies and outside logs, turned into the one kind of run set that analysis reads."""
