"""Bloom and cuckoo filters, and in-process mirrors of a Sepal server's filters."""

from ._native import Filter, FilterError, Mirror, MirrorError, MirrorStatus

__all__ = ["Filter", "FilterError", "Mirror", "MirrorError", "MirrorStatus"]
