"""The papers' networks. Start with strategies.py, windows.py and heads.py."""
