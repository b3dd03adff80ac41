"""What every trained model has: its tasks, its view of a text, its calibration, doubts and explanations."""
