"""Completes a public estimator's docstring, in numpydoc's form, from text that is written once.

A parameter is described under "Parameters" in the docstring of the class that declares it, without its
default; a subclass may describe it anew. An attribute is a property whose docstring reads
"type: description".
"""

import inspect
import re
import textwrap

_PARAMETERS = "Parameters\n----------\n"
_ENTRY = re.compile(r"^(\w+) : (.+)\n((?: +.+\n?)+)", re.MULTILINE)


def completed_docstring(cls: type) -> str:
    entries: dict[str, tuple[str, str]] = {}
    for base in reversed(cls.__mro__):
        section = inspect.cleandoc(base.__doc__ or "").partition(_PARAMETERS)[2]
        entries |= {name: (kind, text.rstrip()) for name, kind, text in _ENTRY.findall(section)}
    parameters = [
        f"{name} : {entries[name][0]}, default={parameter.default!r}\n{entries[name][1]}"
        for name, parameter in inspect.signature(cls).parameters.items()
        if name in entries
    ]
    attributes = []
    for name in filter(re.compile(r"[a-z]\w*_").fullmatch, dir(cls)):
        kind, _, text = (inspect.getdoc(getattr(cls, name)) or "").partition(":")
        attributes.append(f"{name} : {kind}\n{textwrap.indent(textwrap.fill(text.strip(), 100), '    ')}")
    sections = [_PARAMETERS + "\n".join(parameters), "Attributes\n----------\n" + "\n".join(attributes)]
    return "\n\n".join([inspect.cleandoc(cls.__doc__ or ""), *sections]) + "\n"
