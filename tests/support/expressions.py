"""Runs a JMESPath expression on plain data."""

from proxy.lang.jmespath.compiler import compile_query
from tests.support.scopes import lone_scope


def query(expression, data=None, timeout=120):
    return compile_query(expression)(data, lone_scope(timeout))
