"""A registry's month: code the reports, review the doubtful ones, audit, and retrain."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["desk"])
