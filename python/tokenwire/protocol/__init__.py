"""The types that engines and frontends exchange, with NVIDIA Dynamo's JSON shapes."""

from tokenwire.protocol._annotated import Annotated

__all__ = ["Annotated"]
