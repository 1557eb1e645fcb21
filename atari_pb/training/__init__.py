"""The pre-training loop and the code that all training loops share."""
