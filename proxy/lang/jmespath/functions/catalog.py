"""Every function's signature, and where its code is."""

from collections.abc import Callable
from importlib import import_module
from typing import Final, NamedTuple

from proxy.lang.jmespath.errors import ExpressionError, FunctionError, NullArgument
from proxy.values.json import Json, type_name
from proxy.values.suggest import suggestion

EXPRESSION: Final = "expression"

_TYPES: Final = {"string": (str,), "number": (int, float), "array": (list,), "object": (dict,)}
_SCOPE: Final = 1
"""The code takes the scope before the arguments."""
_GROWS: Final = 2
"""The result can be larger than any one argument, so it counts against the limits."""

_BY_MODULE: Final = {
    "standard": (
        ("abs(number) number", "the absolute value", 0),
        ("avg(array) number", "the mean of numbers", 0),
        ("ceil(number) number", "rounds up", 0),
        ("contains(array|string, any) boolean", "whether a list has the element, or a string the substring", _SCOPE),
        ("ends_with(string, string) boolean", "whether the first string ends with the second", 0),
        ("floor(number) number", "rounds down", 0),
        ("join(string, array) string", "joins strings with a separator", _SCOPE | _GROWS),
        ("keys(object) array", "the keys of a map", 0),
        ("length(string|array|object) number", "the number of characters, elements or keys", 0),
        ("map(expression, array) array", "applies an expression to each element, keeping nulls", _SCOPE),
        ("max(array) any", "the greatest number or string", 0),
        ("max_by(array, expression) any", "the element with the greatest key", _SCOPE),
        ("merge(object...) object", "merges maps; later keys win", _GROWS),
        ("min(array) any", "the least number or string", 0),
        ("min_by(array, expression) any", "the element with the least key", _SCOPE),
        ("not_null(any...) any", "the first argument that is not null", 0),
        ("reverse(array|string) any", "reverses a list or a string", 0),
        ("sort(array) array", "sorts numbers or strings", 0),
        ("sort_by(array, expression) array", "sorts by a key, keeping the order of equal elements", _SCOPE),
        ("starts_with(string, string) boolean", "whether the first string starts with the second", 0),
        ("to_array(any) array", "a list as it is, and anything else in a list of one", 0),
        ("to_number(any) number", "the number in a string, or null", 0),
        ("to_string(any) string", "a string as it is, and anything else as JSON", _SCOPE | _GROWS),
        ("type(any) string", "the name of a value's type", 0),
        ("values(object) array", "the values of a map", 0),
    ),
    "arithmetic": (
        ("add(any, any) any", "adds numbers, quantities or durations", 0),
        ("divide(any, any) any", "divides by a number, or by a value of the same kind", 0),
        ("modulo(any, any) any", "the remainder of whole numbers, quantities or durations", 0),
        ("multiply(any, any) any", "multiplies a number, quantity or duration by a number", 0),
        ("round(number, number) number", "rounds to so many decimal places, halves away from zero", 0),
        ("subtract(any, any) any", "subtracts numbers, quantities or durations", 0),
        ("sum(array) any", "adds up one or more numbers, quantities or durations", _SCOPE),
    ),
    "strings": (
        ("compare(string, string) number", "-1, 0 or 1, by the order of the strings", 0),
        ("equal_fold(string, string) boolean", "whether strings are equal but for case", 0),
        ("path_canonicalize(string) string", "a path without repeated slashes, . and ..", _SCOPE),
        (
            "pattern_match(string, string|number) boolean",
            "whether a pattern with * and ? matches the whole value",
            _SCOPE,
        ),
        (
            "replace(string, string, string, number) string",
            "replaces the first so many occurrences; all if negative",
            _SCOPE | _GROWS,
        ),
        (
            "replace_all(string, string, string) string",
            "replaces every occurrence of the second string by the third",
            _SCOPE | _GROWS,
        ),
        ("split(string, string) array", "splits at a separator", _SCOPE | _GROWS),
        ("to_boolean(string) boolean", "reads true or false, in any case", 0),
        ("to_lower(string) string", "the string in lower case", 0),
        ("to_upper(string) string", "the string in upper case", 0),
        ("trim(string, string) string", "drops the second string's characters from both ends of the first", 0),
        ("trim_prefix(string, string) string", "drops a prefix if it is there", 0),
        ("truncate(string, number) string", "the first so many characters", 0),
    ),
    "regexes": (
        (
            "regex_match(string, string|number) boolean",
            "whether a regular expression matches anywhere in the value",
            _SCOPE,
        ),
        (
            "regex_replace_all(string, string|number, string|number) string",
            "replaces matches; $1 and ${name} are groups",
            _SCOPE | _GROWS,
        ),
        (
            "regex_replace_all_literal(string, string|number, string|number) string",
            "replaces matches by plain text",
            _SCOPE | _GROWS,
        ),
    ),
    "random_text": (("random(string) string", "a random string that matches a regular expression", _SCOPE | _GROWS),),
    "objects": (
        (
            "items(object|array, string, string) array",
            "a list of maps, each with a key and a value under the given names",
            _SCOPE | _GROWS,
        ),
        ("label_match(object, object) boolean", "whether the second map has every entry of the first", _SCOPE),
        ("lookup(object|array, string|number) any", "the value at a key or an index, or null", 0),
        ("object_from_lists(array, array) object", "a map from a list of keys and a list of values", _SCOPE | _GROWS),
    ),
    "encodings": (
        ("base64_decode(string) string", "decodes base64", 0),
        ("base64_encode(string) string", "encodes as base64", _GROWS),
        ("md5(string) string", "the MD5 digest, in hexadecimal", 0),
        ("parse_json(string) any", "reads JSON text", _SCOPE | _GROWS),
        ("parse_yaml(string) any", "reads YAML text", _SCOPE | _GROWS),
        ("sha1(string) string", "the SHA-1 digest, in hexadecimal", 0),
        ("sha256(string) string", "the SHA-256 digest, in hexadecimal", 0),
    ),
    "references": (
        ("image_normalize(string) string", "an image reference with its registry and tag filled in", 0),
        ("is_external_url(string) boolean", "whether a URL's host lies outside loopback and private networks", 0),
        ("semver_compare(string, string) boolean", "whether a semantic version lies in a range", 0),
    ),
    "certificates": (("x509_decode(string) object", "the fields of a PEM certificate or certificate request", 0),),
    "times": (
        ("time_add(string, string) string", "adds a duration to a time", 0),
        ("time_after(string, string) boolean", "whether the first time is after the second", 0),
        ("time_before(string, string) boolean", "whether the first time is before the second", 0),
        (
            "time_between(string, string, string) boolean",
            "whether the first time lies strictly between the other two",
            0,
        ),
        ("time_diff(string, string) string", "the duration from the first time to the second", 0),
        ("time_now() string", "the time of the request, in the local zone", _SCOPE),
        ("time_now_utc() string", "the time of the request, in UTC", _SCOPE),
        (
            "time_parse(string, string) string",
            "a time in a Go layout as RFC 3339; a number as layout means Unix seconds",
            0,
        ),
        (
            "time_since(string, string, string) string",
            "the duration between two times in a layout; '' is RFC 3339, or now",
            _SCOPE,
        ),
        ("time_to_cron(string) string", "a time as a cron schedule", 0),
        ("time_truncate(string, string) string", "rounds a time down to a multiple of a duration", 0),
        ("time_utc(string) string", "a time in UTC", 0),
    ),
}


class Function(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    result: str
    summary: str
    module: str
    takes_scope: bool
    grows: bool

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.parameters)}) {self.result}"

    def load(self) -> Callable[..., Json]:
        """The code, which is named as the function is, with `_` added where Python has that name."""
        members = vars(import_module(f"{__package__}.{self.module}"))
        code: Callable[..., Json] = members.get(f"{self.name}_") or members[self.name]
        return code

    def parameter(self, index: int) -> str:
        return self.parameters[min(index, len(self.parameters) - 1)].removesuffix("...")

    def types(self, index: int) -> frozenset[type] | None:
        """The types that an argument may have, or None where there is nothing to check."""
        return types_named(self.parameter(index))

    def wrong_type(self, index: int, value: Json) -> FunctionError:
        expected = " or ".join(type_name(_TYPES[word][0]()) for word in self.parameter(index).split("|"))
        error = NullArgument if value is None else FunctionError
        return error(f"argument {index + 1} must be {expected}", f"it is {type_name(value)}").inside(self.name)


def types_named(words: str) -> frozenset[type] | None:
    """For a part of a signature, such as `array|string`."""
    return frozenset(kind for word in words.split("|") for kind in _TYPES.get(word, ())) or None


def _function(module: str, signature: str, summary: str, traits: int) -> Function:
    name, _, rest = signature.partition("(")
    parameters, _, result = rest.partition(") ")
    listed = tuple(parameters.split(", ")) if parameters else ()
    return Function(name, listed, result, summary, module, bool(traits & _SCOPE), bool(traits & _GROWS))


FUNCTIONS: Final = {
    function.name: function
    for module, rows in _BY_MODULE.items()
    for function in (_function(module, *row) for row in rows)
}


def find_function(name: str, argument_count: int) -> Function:
    function = FUNCTIONS.get(name)
    if function is None:
        raise ExpressionError(f'unknown function "{name[:80]}"{suggestion(name[:80], FUNCTIONS)}')
    wanted = len(function.parameters)
    variadic = wanted > 0 and function.parameters[-1].endswith("...")
    if argument_count < wanted or (argument_count > wanted and not variadic):
        amount = f"{'at least ' if variadic else ''}{wanted} argument{'' if wanted == 1 else 's'}"
        raise ExpressionError(f"{name}() takes {amount}, not {argument_count}: {function.signature}")
    return function
