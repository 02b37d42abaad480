"""Saying how to install an optional dependency that is missing."""

from importlib import import_module


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            message = f"this needs {module}; install it with: pip install 'tokenwire[{extra}]'"
            raise ModuleNotFoundError(message, name=module) from error
