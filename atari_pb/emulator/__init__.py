"""The Atari environment and the scripted teachers."""
