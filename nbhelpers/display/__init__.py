"""What people see: plots, the heat map and the widget."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["explorer", "plots"])
