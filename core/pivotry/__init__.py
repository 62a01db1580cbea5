"""Honest error bars: `from pivotry import conformal, postsel`."""

from pivotry.errors import InputError, PivotryWarning, UntrustedResultError

__all__ = ["InputError", "PivotryWarning", "UntrustedResultError"]
