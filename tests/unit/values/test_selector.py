import pytest

from proxy.values.kubernetes.selector import from_label_selector, parse_selector

LABELS = {"app": "web", "example.com/tier": "3", "empty": "", "odd": ["web"]}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "app",
        "app=web",
        " app == web , !no",
        "no!=x",
        "app in (db, web)",
        "no notin (a)",
        "example.com/tier>2",
        "empty=",
    ],
)
def test_text_that_matches(text):
    assert parse_selector(text).matches(LABELS)


@pytest.mark.parametrize("text", ["no", "!app", "app=web,no", "app!=web", "app notin (web)", "app<5", "odd=web", "no="])
def test_text_that_does_not_match(text):
    assert not parse_selector(text).matches(LABELS)


@pytest.mark.parametrize("text", ["a,", ",", "a b", "a in b", "a in (b", "!a=b", "a=b=c", "a>b", "-a", "a=*", "a/b/c"])
def test_malformed_text(text):
    with pytest.raises(ValueError):
        parse_selector(text)


def test_labels_and_expressions_must_all_hold():
    spec = {"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "no", "operator": "DoesNotExist"}]}
    assert from_label_selector(spec).matches(LABELS)
    assert not from_label_selector(spec).matches({**LABELS, "no": ""})
    assert not from_label_selector(spec).matches({})


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({"app": "w*"}, True), ({"*/tier": "?"}, True), ({"*": "*"}, True), ({"odd": "*"}, False), ({"a*": "3"}, False)],
)
def test_wildcards(labels, expected):
    assert from_label_selector({"matchLabels": labels}, wildcards=True).matches(LABELS) is expected


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ([], "must be a map"),
        ({"matchLabel": {}}, 'did you mean "matchLabels"'),
        ({"matchLabels": {"a": 1}}, "must be a string"),
        ({"matchLabels": {"a": "*"}}, "not a valid label value"),
        ({"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}, 'did you mean "In"'),
        ({"matchExpressions": [{"key": "a", "operator": "In"}]}, "needs values"),
        ({"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]}, "takes no values"),
    ],
)
def test_malformed_spec(spec, cause):
    with pytest.raises(ValueError, match=cause):
        from_label_selector(spec)
