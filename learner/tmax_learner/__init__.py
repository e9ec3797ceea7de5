"""The tensor side of training: forward, backward, optimiser, checkpoints and local sampling."""
