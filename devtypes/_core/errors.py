"""The exceptions and warnings that devtypes raises."""


class DevtypesError(Exception):
    """The base of every error that devtypes raises."""

    __module__ = "devtypes"
    # `tf.function` raises an error anew with its own notes, and keeps the class only if it has this very constructor.
    __init__ = Exception.__init__


class DeviceMismatchError(DevtypesError, TypeError):
    """Raised when a value is not on the device that its annotation demands."""

    __module__ = "devtypes"


class FrameworkMismatchError(DevtypesError, TypeError):
    """Raised when a value is not of the framework that its annotation demands."""

    __module__ = "devtypes"


class TypeMismatchError(DevtypesError, TypeError):
    """Raised when a value is not of the type, shape or dtype that its annotation demands."""

    __module__ = "devtypes"


class AnnotationError(DevtypesError, TypeError):
    """Raised when an annotation is malformed."""

    __module__ = "devtypes"


class StrictError(DevtypesError, RuntimeError):
    """Raised when an operation does what the enclosing `strict()` forbids."""

    __module__ = "devtypes"


class StrictWarning(UserWarning):
    """Issued when an operation does what the enclosing `strict()` logs."""

    __module__ = "devtypes"
