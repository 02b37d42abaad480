"""A Griffe extension that shows the arguments of the native classes in the API reference."""

from griffe import Class, Extension


class Constructors(Extension):
    """The stub declares `__new__`, but mkdocstrings takes a class's signature from `__init__`."""

    def on_class_members(self, *, cls: Class, **_: object) -> None:
        # The last overload is the most general one.
        overloads = cls.overloads.get("__new__")
        constructor = overloads[-1] if overloads else cls.members.get("__new__")
        if constructor is not None and "__init__" not in cls.members:
            constructor.name = "__init__"
            constructor.parameters[0].name = "self"
            cls.set_member("__init__", constructor)
