"""Kubernetes' CEL libraries: a real API server gets each expression in a ValidatingAdmissionPolicy, and must agree."""

import json

from proxy.model.errors import EvaluationError
from tests.support.cel import evaluate
from tests.support.reviews import config_map
from tests.support.waiting import eventually


def each(templates, *values):
    return [template.replace("$", json.dumps(value)) for template in templates.split(" ; ") for value in values]


QUANTITIES = [
    *each(
        "isQuantity($) ; quantity($).isInteger() ; quantity($).asInteger() ; sign(quantity($))",
        *["1", "0", "-1", "+1", "1000m", "500m", "1.5", "1.0", "1Ki", "1.5Gi", "1k", "1K", "1e3", "1E-3", "1e", ""],
        *[" 1", "1 ", "1.", ".5", "1mi", "9223372036854775807", "9999999999999999999", "8Ei", "1Ei", "1E", "10E", "1n"],
    ),
    *each("quantity($).asApproximateFloat()", "1", "500m", "1.5Gi", "-2k"),
    *each(
        "quantity($).compareTo(quantity('1Ki')) ; quantity($) == quantity('1024')"
        " ; quantity($).isLessThan(quantity('1'))"
        " ; quantity($).isGreaterThan(quantity('1')) ; quantity($).add(1).asInteger() ; quantity($).sub(2).isInteger()"
        " ; quantity($).add(quantity('500m')).isInteger() ; quantity($).sub(quantity('1k')).asInteger()",
        *["1Ki", "1k", "500m", "1", "0", "1025"],
    ),
]
URLS = each(
    "isURL($) ; url($).getScheme() ; url($).getHost() ; url($).getHostname() ; url($).getPort()"
    " ; url($).getEscapedPath() ; url($).getQuery()",
    *["https://example.com", "HTTPS://u:p@Example.com:8443/a b/ü?k=1&k=2&e&x=a+b%20c#f", "/path?q=%zz&a=1;b=2", ""],
    *["example.com/a", "https://[::1]:80/", "https://[::1]/", "https://a:b/", "https://a:/", "mailto:a@b", "//h/p"],
    *["https://h/%2f%41", "https://h/%zz", "https://a b/", "https://h#f", "https://h/#f", "../a", "file:///etc", "*"],
)
NETWORKS = [
    *each(
        "isIP($) ; string(ip($)) ; ip.isCanonical($) ; ip($).family() ; ip($).isLoopback() ; ip($).isUnspecified()"
        " ; ip($).isGlobalUnicast() ; ip($).isLinkLocalUnicast() ; ip($).isLinkLocalMulticast()"
        " ; cidr('10.0.0.0/8').containsIP(ip($))",
        *["10.1.2.3", "127.0.0.9", "0.0.0.0", "255.255.255.255", "224.0.0.9", "169.254.0.1", "010.0.0.1", "1.2.3"],
        *["::", "::1", "2001:DB8:0:0:1:0:0:1", "fe80::1", "fe80::1%eth0", "ff12::1", "::ffff:c0a8:1", "::1.2.3.4"],
    ),
    *each(
        "isCIDR($) ; string(cidr($)) ; string(cidr($).masked()) ; string(cidr($).ip()) ; cidr($).prefixLength()"
        " ; cidr($).containsIP('10.0.0.1') ; cidr('10.0.0.0/8').containsCIDR(cidr($)) ; cidr($) == cidr($).masked()",
        *["10.0.0.0/8", "10.9.9.9/16", "0.0.0.0/0", "10.0.0.0/33", "10.0.0.0/08", "10.0.0.0", "2001:db8::1/32"],
    ),
]
VERSIONS = each(
    "isSemver($) ; isSemver($, true) ; semver($).major() ; semver($, true).minor() ; semver($, true).patch()"
    " ; semver($, true).compareTo(semver('1.2.3')) ; semver($) == semver('1.2.3')"
    " ; semver($).isLessThan(semver('1.2.3-rc.10')) ; semver($).isGreaterThan(semver('1.2.3-1'))",
    *["1.2.3", "v1.2.3", "1.2", "v2", "01.02.03", "1.2.3-rc.2", "1.2.3+build", "1.2.3-01", "1.2-rc", "", "1.2.00-a"],
)
FORMATS = [
    *[
        expression
        for name in [
            *["dns1123Label", "dns1123Subdomain", "dns1035Label", "dns1123LabelPrefix", "dns1123SubdomainPrefix"],
            *["dns1035LabelPrefix", "qualifiedName", "labelValue"],
        ]
        for expression in each(
            f"format.{name}().validate($).hasValue()",
            *["a", "a-b", "1a", "A", "a.b", "a-", "a.-", "-", "a_b", "x.io/A_b", "/a", "a/b/c", "", "a" * 64],
        )
    ],
    *each("format.uuid().validate($).hasValue()", "123e4567-e89b-12d3-a456-426614174000", "A" * 32, "123", ""),
    *each("format.byte().validate($).hasValue()", "aGk=", "aGk", "a b=", "", "aGVs"),
    *each("format.uri().validate($).hasValue()", "https://a/b", "/b", "b", ""),
    *each("format.date().validate($).hasValue()", "2024-02-29", "2023-02-29", "2024-2-9", ""),
    *each(
        "format.datetime().validate($).hasValue()", "2024-02-29T01:02:03Z", "2024-02-29t01:02:03.5+01:00", "2024-02-29"
    ),
    *each("format.named($).hasValue()", "uuid", "nope"),
]
LISTS = [
    *each("dyn($).sum() ; dyn($).min() ; dyn($).max() ; dyn($).isSorted()", [3, 1, 2], [1.5, 2.5], [], [1, 1]),
    *each("$.min() ; $.isSorted() ; $.join('-')", ["b", "a", "b"]),
    *each("[1, 2, 1].indexOf($) ; [1, 2, 1].lastIndexOf($)", 0, 1, 3),
    "[duration('1s'), duration('1m')].sum() == duration('61s')",
    "[9223372036854775807, 1].sum()",
    "[1, 2].first().value() + [1, 2].last().value()",
    "optional.unwrap([optional.of(1), optional.none()])",
    "sets.contains([1, 2], [2, 2]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])",
    "sets.contains(dyn([1, 2]), dyn([2.0])) && sets.contains([[1]], [[1]])",
    "{'a': 1, 'b': 2}.transformMapEntry(k, v, {k + 'x': v * 2})",
    "{'a': 1, 'b': 2}.transformMapEntry(k, v, {'x': v})",
]
STRINGS = [
    *each("'ab12é345'.find($) ; 'ab12é345'.findAll($) ; 'ab12é345'.findAll($, 1)", "[0-9]+", "x", "[0-9]*", r"\pL"),
    *each("'a,b,,c'.split(',', $) ; 'abc'.split('', $) ; 'aaa'.replace('a', 'b', $)", -1, 0, 1, 2, 9),
    *each("$.split(',') ; $.replace('', '-') ; $.lowerAscii() ; $.upperAscii() ; $.trim()", "", " Éa,B\t"),
    *each("int([$][0]) ; double([$][0]) ; uint([$][0])", "1", "+1", "-1", " 1", "1_0", "1e3", "0x10", "1.", ""),
    *each("string($)", 1e21, 1e6, 100000.0, 1.5e-7, 123456789.0, 0.0001, -2.5),
    "string(timestamp('2020-01-01T01:00:00.120+02:00'))",
    "string(duration('1h0.5s'))",
    "duration('1.5s').getMilliseconds()",
    "'%s %d %x'.format(['a', 1234567, 255])",
]
PRESENCE = [
    f"{test} || false"
    for value in ["null", "1", "'a'", "[1]", "{'b': 1}"]
    for test in [
        f"has(dyn({value}).b)",
        f"dyn({value}).?b.hasValue()",
        f"{{'a': dyn({value})}}.?a.b.hasValue()",
        f"dyn({value})[?0].hasValue()",
        f"dyn({value}).orValue(2) == dyn(2)",
    ]
]
EXPRESSIONS = [*QUANTITIES, *URLS, *NETWORKS, *VERSIONS, *FORMATS, *LISTS, *STRINGS, *PRESENCE]
BATCH = 100


def our_answer(expression):
    """A literal, or None for an error."""
    try:
        return json.dumps(evaluate(expression), ensure_ascii=False)
    except EvaluationError:
        return None


def install(cluster, namespace, name, validations):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    constraints = {"resourceRules": [{**rule, "resourceNames": [name]}], "namespaceSelector": selector}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    documents = [
        {
            **common,
            "kind": "ValidatingAdmissionPolicy",
            "spec": {"matchConstraints": constraints, "validations": validations},
        },
        {
            **common,
            "kind": "ValidatingAdmissionPolicyBinding",
            "spec": {"policyName": name, "validationActions": ["Deny"]},
        },
    ]
    for document in documents:
        cluster.apply(document)
    return documents


def test_the_api_server_agrees(cluster, namespace):
    answers = {expression: our_answer(expression) for expression in EXPRESSIONS}
    values = [f"dyn({expression}) == dyn({answer})" for expression, answer in answers.items() if answer]
    errors = [f"dyn({expression}) == null" for expression, answer in answers.items() if not answer]
    assert min(len(values), len(errors)) > 100
    # A ConfigMap picks validations by its `case`: all that should hold, or one that should end in an error.
    cases = [*(("values", each) for each in values), *((str(number), each) for number, each in enumerate(errors))]
    batches = {f"{namespace}-{start}": cases[start : start + BATCH] for start in range(0, len(cases), BATCH)}

    def ask(name, case):
        return cluster.create(config_map(name, {"case": case}, namespace=namespace), dry_run=True).message

    installed = []
    try:
        for name, batch in batches.items():
            checks = [f"object.data.case != '{case}' || {check}" for case, check in [("probe", "false"), *batch]]
            installed += install(cluster, namespace, name, [{"expression": check} for check in checks])
        for name, batch in batches.items():
            eventually(lambda name=name: "failed expression" in ask(name, "probe"))
            assert ask(name, "values") == ""
            for case, check in batch:
                assert case == "values" or "resulted in error" in ask(name, case), check
    finally:
        for document in installed:
            cluster.delete(document)
