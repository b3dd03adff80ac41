"""A trained model in use: its answers, its explanations and its folder."""
