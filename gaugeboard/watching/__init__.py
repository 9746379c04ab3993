"""The board: follows the training loop, and tells the observers of each phase of a step."""
