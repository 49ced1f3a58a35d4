"""From YAML to frozen, typed settings, with errors that give file and line."""
