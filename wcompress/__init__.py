"""Fast, accurate weight compression for OpenVINO.

__init__.pyi lists the public names. They load on first use, so the command starts at once, and the Torch path never
imports OpenVINO.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
