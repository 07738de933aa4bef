"""Every function and type name that all expressions have."""

from typing import Final

from proxy.lang.cel.library import (
    compression,
    conversions,
    formats,
    formatting,
    images,
    kyverno,
    lists,
    network,
    numbers,
    operators,
    optionals,
    quantities,
    regexes,
    strings,
    times,
    urls,
    versions,
)
from proxy.lang.cel.overloads import merged
from proxy.lang.cel.tree import constant
from proxy.lang.cel.values import TYPE_NAMES, Type

FUNCTIONS: Final = merged(
    module.LIBRARY
    for module in (
        operators,
        conversions,
        strings,
        formatting,
        regexes,
        lists,
        optionals,
        numbers,
        times,
        quantities,
        versions,
        network,
        urls,
        formats,
        images,
        kyverno,
        compression,
    )
)
TYPES: Final = {name: constant(Type(name)) for name in (*TYPE_NAMES.values(), "net.IP", "net.CIDR")}
