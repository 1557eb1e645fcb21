"""Reading external score files, for `atari-pb compare`."""
