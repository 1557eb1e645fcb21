"""What `import atari_pb` offers a program. A call changes nothing in its process, and never exits it."""
