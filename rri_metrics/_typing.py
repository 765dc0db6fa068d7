"""`Self`, in a form that run-time checkers accept on a single method."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Self
else:
    Self = Any

__all__ = ["Self"]
