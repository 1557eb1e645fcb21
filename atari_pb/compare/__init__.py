"""Reading other people's files of scores, for `atari-pb compare`."""
