from optbench.cli.main import script

script()
