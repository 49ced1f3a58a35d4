"""An optimizer's conformance test."""
