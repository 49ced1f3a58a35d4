"""The tests of an optimizer and of a machine."""
