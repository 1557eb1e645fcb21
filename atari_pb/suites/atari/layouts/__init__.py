"""The layouts in which DQN Replay is stored. All of them number checkpoints as the original bucket does."""
