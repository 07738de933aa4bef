"""Pattern leaves on odd values, and trees of anchors on objects of the same few keys."""

import json
import random
import re
from decimal import Decimal
from functools import partial

from tests.differential.conditions import SCALARS, numbers_in
from tests.differential.report import Report
from tests.differential.validation_runs import our_verdict, verdicts

COUNT = 12_000

_OBJECTS = 30
_ABSENT_ANCHOR = "a mismatch is reported as an error when an anchor's key is absent"
_SIGNS = ["", "", "", "!", ">", "<", ">=", "<=", "> "]
_ANCHORS = ["{}", "{}", "{}", "({})", "=({})", "=({})", "<({})", "X({})", "^({})"]


def leaf(rng):
    def term():
        text = rng.choice([each for each in SCALARS if type(each) is str])
        return rng.choice(_SIGNS) + text

    roll = rng.random()
    if roll < 0.2:
        return rng.choice(SCALARS)
    return term() if roll < 0.8 else term() + rng.choice([" | ", " & ", "|"]) + term()


def tree(rng, keys):
    """The key says what it holds, so that patterns and objects often have the same structure."""
    pattern = {}
    for key in rng.sample(keys, rng.choice([1, 2, 2, 3])):
        anchor = rng.choice(_ANCHORS if key == "l" else _ANCHORS[:-1])
        inner = ["a", "b", "c"] if "m" not in keys or "l" not in keys else ["a", "b", "c", rng.choice("lm")]
        if key in "lm":
            child = tree(rng, inner) if key == "m" else [tree(rng, inner)]
        else:
            child = rng.choice([1, 1, 2, "*", ">0", "?*", None])
        pattern[anchor.format(key)] = None if anchor == "X({})" else child
    return pattern


def subject(rng, depth):
    found = {key: rng.choice([1, 1, 1, 2, None, [1, 2]]) for key in "abc" if rng.random() < 0.75}
    if depth and rng.random() < 0.85:
        found["m"] = subject(rng, depth - 1) if rng.random() < 0.93 else rng.choice([None, 1, []])
    if depth and rng.random() < 0.85:
        found["l"] = [subject(rng, depth - 1) for _ in range(rng.randint(0, 3))] if rng.random() < 0.93 else {}
    return found


def rule_for(pattern):
    return {"validate": {"pattern": {"spec": pattern}}}


def compare(seed, count):
    rng, report = random.Random(seed), Report({_ABSENT_ANCHOR: 0.02})
    rows = count // 2 // _OBJECTS
    values = [{"v": value} for value in rng.sample(SCALARS, _OBJECTS - 5)]
    values += [{}, {"v": []}, {"v": {}}, {"v": [1, "2"]}, {"v": ["a", "ab"]}]
    leaves = [{"v": leaf(rng)} for _ in range(rows)]
    trees = [tree(rng, list("abclm")) for _ in range(rows)]
    for patterns, specs in ((leaves, values), (trees, [subject(rng, 2) for _ in range(_OBJECTS)])):
        rules = list(map(rule_for, patterns))
        for row, column, ours, theirs in verdicts(rules, specs):
            case = f"{json.dumps(patterns[row])} on {json.dumps(specs[column])}"
            report.record(case, ours, theirs, partial(known, patterns[row], specs[column], ours, theirs))
    return report


def known(pattern, spec, ours, theirs):
    if (ours, theirs) == ("fail", "error") and lacks_an_anchored_key(pattern, spec):
        return _ABSENT_ANCHOR
    value, text = spec.get("v"), pattern.get("v")
    if type(text) is not str or not numbers_in([value]):
        return None

    def predicted(spell):
        return our_verdict(rule_for(pattern), {"v": spelt(value, spell)})

    # A number must get the verdict that the text which spells it gets.
    if predicted(str) != ours:
        return None
    if value == 0 and re.search(r"[0-9][smh]", text) and predicted("{:f}".format) == theirs:
        return "the CLI reads 0 as 0.000000, which is no duration"
    if re.search(r"[*?]", text) and predicted(with_exponent) == theirs:
        return "the CLI matches wildcards against numbers written as 1E+00"
    return None


def lacks_an_anchored_key(pattern, value):
    """Whether the key of some `()` or `^()` anchor is absent from a map that the anchor is matched against."""
    if type(pattern) is type(value) is list:
        return any(lacks_an_anchored_key(pattern[0], item) for item in value)
    if not type(pattern) is type(value) is dict:
        return False
    for key, child in pattern.items():
        field = key.strip("=<X^()")
        if lacks_an_anchored_key(child, value[field]) if field in value else key.startswith(("(", "^(")):
            return True
    return False


def with_exponent(number):
    mantissa, exponent = f"{Decimal(str(number)).normalize():E}".split("E")
    return f"{mantissa}E{int(exponent):+03}"


def spelt(value, spell):
    if type(value) is list:
        return [spelt(item, spell) for item in value]
    return spell(value) if type(value) in (int, float) else value
