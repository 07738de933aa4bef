"""Runs a JMESPath expression on plain data."""

from proxy.cli.expression_io import lone_scope
from proxy.lang.jmespath.compiler import compile_query


def query(expression, data=None, timeout=120):
    return compile_query(expression)(data, lone_scope(timeout))
