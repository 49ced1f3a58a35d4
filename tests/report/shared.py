"""What the report's tests share."""

SCRIPT = r"<script>alert(1)</script> $\bad{$"  # a label
RENAMED = ("--display-name", "muon=Muon")
