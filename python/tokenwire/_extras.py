"""Saying how to install an optional dependency that is missing."""

from importlib import import_module


def require_serve(*modules: str) -> None:
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            message = f"serving needs {module}; install it with: pip install 'tokenwire[serve]'"
            raise ModuleNotFoundError(message, name=module) from error
