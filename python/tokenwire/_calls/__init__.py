"""Thin wrappers around the extension, which `tokenwire` exports."""
