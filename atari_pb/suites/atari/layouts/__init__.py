"""The layouts in which DQN Replay is stored. Checkpoints go by the original bucket's file numbers in all of them."""
