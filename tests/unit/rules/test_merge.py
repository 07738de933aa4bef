import copy

import pytest

from proxy.model.scope import Scope
from proxy.rules.patch.merge import list_index as merge_index
from proxy.rules.patch.merge import lists as merge_lists
from tests.differential.report import same
from tests.support import reviews
from tests.support.engine import NO_AUTOGEN, Run, data, load, problems

A, B, C = "{name: a, image: 'web:latest'}", "{name: b, image: 'db:1'}", "{name: c, image: 'job:latest'}"
THREE = f"containers: [{A}, {B}, {C}]"


def merge(patch, fields, kind="Pod", version="v1", **options):
    resource = {"apiVersion": version, "kind": kind, "metadata": {"name": "x", "namespace": "default"}, **data(fields)}
    untouched = copy.deepcopy(resource)
    policy = reviews.policy(kinds=[kind], annotations=NO_AUTOGEN, mutate={"patchStrategicMerge": data(patch)})
    run = Run(load(policy, **options), resource, **options)
    assert same(resource, untouched)
    return run


def check(patch, spec, expected, *kind):
    run = merge({"spec": data(patch)}, {"spec": data(spec)}, *kind)
    assert same(run.object["spec"], data(spec if expected is None else expected)), run.object["spec"]
    assert run.status == ("skip" if expected is None else "pass"), run.message


@pytest.mark.parametrize(
    ("patch", "spec", "expected"),
    [
        ("a: {b: 1}", "a: {c: 1.5, d: null, e: {}, f: []}", "a: {b: 1, c: 1.5, d: null, e: {}, f: []}"),
        ("a: true", "a: 1", "a: true"),
        ("a: 1", "a: 1", None),
        ("a: null", "{a: 1, b: 2}", "b: 2"),
        ("a: {b: null}", "c: 1", "{a: {}, c: 1}"),
        ("a: {b: null}", "a: {}", None),
        ("a: {b: 1}", "a: null", "a: {b: 1}"),
        ("volumes: [{name: v, emptyDir: {}}]", "{}", "volumes: [{name: v, emptyDir: {}}]"),
        ("hostname: true", "hostname: 'false'", "hostname: 'true'"),
        ("tolerations: [{key: a}]", "tolerations: [{key: b}]", "tolerations: [{key: a}]"),
        ("containers: []", THREE, None),
        ("containers: [{name: z}]", THREE, f"containers: [{{name: z}}, {A}, {B}, {C}]"),
        ("containers: [{name: b}, {name: z}]", THREE, f"containers: [{A}, {B}, {{name: z}}, {C}]"),
        ("containers: [{name: c}, {name: a}]", THREE, None),
        ("containers: [{name: c, image: i}]", THREE, f"containers: [{A}, {B}, {{name: c, image: i}}]"),
        ("containers: [{name: z, args: ['(x)']}]", "{}", "containers: [{name: z, args: ['(x)']}]"),
    ],
)
def test_plain_values(patch, spec, expected):
    check(patch, spec, expected)


@pytest.mark.parametrize(
    ("patch", "container", "expected"),
    [
        (
            "env: [{name: B}]",
            "env: [{name: A, value: x}, {name: A}]",
            "env: [{name: B}, {name: A, value: x}, {name: A}]",
        ),
        (
            "env: [{name: A, value: z}]",
            "env: [{name: A}, {name: A}]",
            "env: [{name: A, value: z}, {name: A, value: z}]",
        ),
        (
            "volumeMounts: [{mountPath: /b, name: v}]",
            "volumeMounts: [{mountPath: /a, name: v}]",
            "volumeMounts: [{mountPath: /b, name: v}, {mountPath: /a, name: v}]",
        ),
        (
            "ports: [{containerPort: 53, protocol: UDP}]",
            "ports: [{containerPort: 53}]",
            "ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53}]",
        ),
        (
            "ports: [{containerPort: 53, name: p}]",
            "ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53, protocol: TCP}]",
            "ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53, protocol: TCP, name: p}]",
        ),
        (
            "livenessProbe: {httpGet: {port: 80}}",
            "livenessProbe: {httpGet: {port: web}}",
            "livenessProbe: {httpGet: {port: 80}}",
        ),
    ],
)
def test_lists_in_a_container(patch, container, expected):
    check(*(f"containers: [{{name: a, {fields}}}]" for fields in (patch, container, expected)))


@pytest.mark.parametrize(
    ("patch", "spec", "expected"),
    [
        ("{+(a): 1, +(b): 2}", "a: 0", "{a: 0, b: 2}"),
        ("+(a): {+(b): {+(c): 1}}", "{}", "a: {b: {c: 1}}"),
        ("a: {+(b): null}", "{}", "a: {}"),
        ("{a: 1, m: {(b): 1}}", "{a: {}, m: {}}", None),
        ("{=(a): {x: 1}, =(b): {x: 1}, c: 1}", "a: {}", "{a: {}, c: 1}"),
        ("=(containers): [{(name): '*', x: 1}]", THREE, None),
        ("containers: [{name: z, =(env): [{(name): a}]}]", THREE, f"containers: [{{name: z}}, {A}, {B}, {C}]"),
        ("tolerations: [{=(key): b}]", "tolerations: [{key: a}]", None),
        ("{(m): {X(a): null}, b: 1}", "m: {a: 2}", None),
        ("{(a): '>1', b: 1}", "a: 2", "{a: 2, b: 1}"),
        ("{(a): '>1', b: 1}", "a: 1", None),
        ("{(a): '*', b: 1}", "{}", None),
        ("{(a): true, b: 1}", "a: 'true'", "{a: 'true', b: 1}"),
        ("{m: {(a): 1}, b: 1}", "m: {a: 2}", None),
        ("{(m): {a: '>0'}, b: 1}", "m: {a: 2}", "{m: {a: 2}, b: 1}"),
        ("{(m): {a: '{{ request.name }}'}, b: 1}", "m: {a: x}", "{m: {a: x}, b: 1}"),
        ("{(m): {a: '{{ request.name }}'}, b: 1}", "m: {a: z}", None),
        ("{X(a): null, b: 1}", "{}", "b: 1"),
        ("{X(a): null, b: 1}", "a: 1", "{a: 1, b: 1}"),
        ("{^(containers): [{name: b}], x: 1}", THREE, f"{{{THREE}, x: 1}}"),
        ("{^(containers): [{name: z}], x: 1}", THREE, f"{{{THREE}, x: 1}}"),
        ("{containers: [{<(image): 'db*'}], x: 1}", THREE, f"{{{THREE}, x: 1}}"),
        ("{containers: [{<(image): 'no*'}], x: 1}", THREE, None),
        ("{volumes: [{<(emptyDir): {}}], x: 1}", THREE, None),
        ("{volumes: [{<(emptyDir): {}}], x: 1}", "volumes: []", None),
        ("{containers: [{(image): 'no*', image: i}], x: 1}", THREE, f"{{{THREE}, x: 1}}"),
        ("initContainers: [{(name): '*', image: i}]", THREE, None),
        (
            "containers: [{(image): '*:latest', image: i}]",
            THREE,
            f"containers: [{{name: a, image: i}}, {B}, {{name: c, image: i}}]",
        ),
        (
            "containers: [{(name): c, image: j}, {(name): b, image: i}]",
            THREE,
            f"containers: [{A}, {{name: b, image: i}}, {{name: c, image: j}}]",
        ),
        (
            "containers: [{(name): '*', +(x): 1}]",
            "containers: [{name: a}, {name: b, x: 2}, {name: c}]",
            "containers: [{name: a, x: 1}, {name: b, x: 2}, {name: c, x: 1}]",
        ),
        (
            "containers: [{name: b, +(x): 1}, {name: z, +(x): 1}]",
            "containers: [{name: a}, {name: b}]",
            "containers: [{name: a}, {name: b, x: 1}]",
        ),
        (
            "volumes: [{(emptyDir): {+(sizeLimit): 1Gi}}]",
            "volumes: [{name: a, secret: {}}, {name: b, emptyDir: {}}]",
            "volumes: [{name: a, secret: {}}, {name: b, emptyDir: {sizeLimit: 1Gi}}]",
        ),
        (
            "tolerations: [{(key): b, effect: E}, {key: z}]",
            "tolerations: [{key: a}, {key: b}]",
            "tolerations: [{key: z}, {key: a}, {key: b, effect: E}]",
        ),
        ("tolerations: [{+(effect): E}]", "tolerations: [{key: a}]", None),
    ],
)
def test_anchors(patch, spec, expected):
    check(patch, spec, expected)


@pytest.mark.parametrize(
    ("patch", "spec", "expected"),
    [
        ("a: {$patch: delete}", "{a: {b: 1}, c: 1}", "c: 1"),
        ("a: {$patch: delete}", "c: 1", None),
        ("a: {$patch: replace, x: 1}", "a: {b: 1}", "a: {x: 1}"),
        ("a: {$patch: replace, x: 1}", "a: {x: 1}", None),
        ("a: {$patch: merge, x: 1}", "a: {b: 1}", "a: {b: 1, x: 1}"),
        ("containers: [{name: b, $patch: delete}]", THREE, f"containers: [{A}, {C}]"),
        ("containers: [{(image): '*:latest', $patch: delete}]", THREE, f"containers: [{B}]"),
        ("initContainers: [{name: b, $patch: delete}]", THREE, None),
        ("containers: [{$patch: replace}, {name: z}]", THREE, "containers: [{name: z}]"),
        ("containers: [{$patch: replace}, {name: z, image: null}]", THREE, "containers: [{name: z}]"),
        ("containers: [{$patch: delete}]", THREE, "{}"),
        ("containers: [{name: b, $patch: replace, x: 1}]", THREE, f"containers: [{A}, {{name: b, x: 1}}, {C}]"),
        ("containers: [{(name): b, $patch: replace, x: 1}]", THREE, f"containers: [{A}, {{name: b, x: 1}}, {C}]"),
    ],
)
def test_directives(patch, spec, expected):
    check(patch, spec, expected)


def test_lists_of_a_custom_resource():
    kind = ("Widget", "example.com/v1")
    check("containers: [{name: z}]", THREE, "containers: [{name: z}]", *kind)
    check("containers: [{(name): b, image: i}]", THREE, f"containers: [{A}, {{name: b, image: i}}, {C}]", *kind)
    run = merge("metadata: {finalizers: [new, old]}", "metadata: {name: x, finalizers: [first, old]}", *kind)
    assert run.object["metadata"]["finalizers"] == ["new", "first", "old"]


def test_labels_and_annotations_are_always_strings():
    run = merge("metadata: {labels: {size: '{{ request.object.size }}'}, annotations: {+(ready): true}}", "size: 3")
    assert run.object["metadata"]["labels"] == {"size": "3"}
    assert run.object["metadata"]["annotations"] == {"ready": "true"}


def test_keys_in_data_are_data():
    given = {"$patch": "delete", "+(a)": "1", "(b)": "{{ request.uid }}"}
    patch = "spec: {+(x): 1, copy: '{{ request.object.given }}', '{{ request.object.key }}': replace}"
    run = merge(patch, {"given": given, "key": "$patch", "spec": {"kept": 1}})
    assert run.object["spec"] == {"kept": 1, "x": 1, "copy": given, "$patch": "replace"}


@pytest.mark.parametrize("image", ["r/{{ @ }}", "{{ join('/', ['r', '{{@}}']) }}"])
def test_each_item_is_rewritten_from_its_own_value(image):
    entry = {"(name)": "*", "image": image}
    expected = ["r/web:latest", "r/db:1", "r/job:latest"]
    run = merge({"spec": {"containers": [entry]}}, f"spec: {{{THREE}}}")
    assert [each["image"] for each in run.object["spec"]["containers"]] == expected
    patch = {"spec": {"containers": [{"name": "{{ element.name }}", "image": image}]}}
    policy = reviews.policy(
        mutate={"foreach": [{"list": "request.object.spec.containers", "patchStrategicMerge": patch}]}
    )
    run = Run(load(policy), {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": data(THREE)})
    assert [each["image"] for each in run.object["spec"]["containers"]] == expected


def test_an_item_without_the_value_does_not_take_that_of_another():
    run = merge("spec: {containers: [{(name): '*', x: '{{ @ }}'}]}", "spec: {containers: [{name: a, x: 1}, {name: b}]}")
    assert run.status == "error"
    assert "Unknown key" in run.message


def test_placeholders_in_anchors_and_references():
    patch = "spec: {(a): '{{ request.name }}', '+({{ request.namespace }})': 5, b: $(./../c), c: text}"
    assert merge(patch, "spec: {a: x}").object["spec"] == {"a": "x", "default": 5, "b": "text", "c": "text"}


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("spec: {containers: 5}", "at /spec/containers: the object has a list and the patch a number"),
        ("spec: {containers: [{(name): a, image: {a: b}}]}", "the object has a string and the patch a map"),
        ("spec: {containers: [{image: i}]}", 'merge key "name"'),
        ("spec: {tolerations: [{key: a, $patch: delete}]}", "no merge key"),
        ("spec: {a: '{{ request.object.nothing }}'}", "nothing"),
        ("'{{ request.name }}'", "the object has a map and the patch a string"),
    ],
)
def test_a_patch_that_does_not_fit_is_an_error(patch, cause):
    run = merge(patch, f"spec: {{{THREE}}}")
    assert run.status == "error"
    assert cause in run.message


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("spec: {$patch: delte}", 'did you mean "delete"'),
        ("$patch: delete", "whole object"),
        ("spec: {$retainKeys: [a]}", "only $patch"),
        ("spec: {$patch: replace, +(a): 1}", "nothing to look at"),
        ("[1]", "expected a map"),
    ],
)
def test_refusals_at_load(patch, cause):
    assert cause in problems(mutate={"patchStrategicMerge": data(patch)})


@pytest.mark.parametrize(
    "entries",
    [
        "{name: '{{ element.name }}', x: '{{ elementIndex }}'}",
        "{(name): '{{ element.name }}', x: '{{ elementIndex }}'}",
        "{name: '{{ element.name }}', +(x): '{{ elementIndex }}'}",
        "{name: '{{ element.name }}', $patch: delete}",
        "{name: 'new-{{ element.name }}'}, {name: 'c{{ elementIndex }}', $patch: delete}, {(name): c3, x: 1}",
        "{name: 'c{{ modulo(multiply(elementIndex,`7`),`23`) }}', $patch: delete}, {name: '{{ element.name }}', x: 1}",
        "{name: 'new-{{ element.name }}', x: '{{ elementIndex }}'}, {name: shared, z: '{{ elementIndex }}'}",
        "{name: '{{ element.name }}'}, {name: 'new-{{ element.name }}'}",
        "{name: 'new-{{ element.name }}'}, {(name): 'new-{{ element.name }}', x: 1}",
    ],
)
def test_an_index_finds_what_a_walk_finds(entries, monkeypatch):
    names = [f"c{number % 30}" for number in range(40)] + ["1", "1000m", "c1*"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": [{"name": n} for n in names]}}
    loop = {"list": "request.object.spec.containers", "patchStrategicMerge": data(f"spec: {{containers: [{entries}]}}")}
    bundle = load(reviews.policy(mutate={"foreach": [loop]}))
    indexed = Run(bundle, pod)
    for module in (merge_index, merge_lists):
        monkeypatch.setattr(module, "LONG", 1000)
    assert indexed.status == "pass"
    assert indexed.object == Run(bundle, pod).object


@pytest.mark.parametrize("entry", ["name: '@'", "(name): '@'", "name: '@', +(z): 1", "name: 'new-@'"])
def test_a_loop_does_not_walk_the_list_for_each_element(entry, monkeypatch):
    walked = []
    each = Scope.each
    monkeypatch.setattr(Scope, "each", lambda scope, items: walked.append(len(items)) or each(scope, items))
    containers = [{"name": f"c{number}"} for number in range(500)]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": containers}}
    patch = data(f"spec: {{containers: [{{{entry.replace('@', '{{ element.name }}')}, x: 1}}]}}")
    loop = {"list": "request.object.spec.containers", "patchStrategicMerge": patch}
    run = Run(load(reviews.policy(mutate={"foreach": [loop]})), pod)
    assert sum("x" in container for container in run.object["spec"]["containers"]) == 500
    assert sum(walked) < 20 * 500


def many(anchor, count=700):
    return {anchor % f"k{number}": "v" for number in range(count)}


def test_a_map_of_many_members_merges_as_a_short_one_does():
    spec = {"k0": "kept", "k699": "kept", "gone": 1}
    run = merge({"spec": {**many("+(%s)"), "gone": None}}, {"spec": spec})
    assert run.object["spec"] == {**many("%s"), "k0": "kept", "k699": "kept"}


@pytest.mark.parametrize(("last", "status"), [("v", "pass"), ("other", "skip")])
def test_each_of_many_conditions_counts(last, status):
    assert merge({"spec": {**many("(%s)"), "a": 1}}, {"spec": {**many("%s"), "k699": last}}).status == status


@pytest.mark.parametrize("count", [2, 700])
@pytest.mark.parametrize(("found", "status"), [(1, "error"), (2, "skip")])
def test_a_conflict_counts_only_if_the_conditions_after_it_hold(count, found, status):
    run = merge({"spec": {**many("%s", count), "z": {"(a)": 1, "b": 1}}}, {"spec": {"k1": [], "z": {"a": found}}})
    assert run.status == status
    assert ("at /spec/k1: the object has a list" in run.message) == (status == "error")


def test_a_deep_patch_reaches_its_end():
    patch, expected = {"+(a)": 1}, {"a": 1}
    for _ in range(150):
        patch, expected = {"a": patch, "b": "v"}, {"a": expected, "b": "v"}
    assert merge({"spec": patch}, {"spec": {}}).object["spec"] == expected


def test_a_new_item_is_made_for_the_kind_that_gets_it():
    patch = data("spec: {ports: [{port: 1, name: null}], containers: [{name: z, image: null}]}")
    bundle = load(
        reviews.policy(kinds=["Pod", "Service"], annotations=NO_AUTOGEN, mutate={"patchStrategicMerge": patch})
    )
    merged = {"Pod": {"containers": [{"name": "z"}]}, "Service": {"ports": [{"port": 1}]}}
    for kind in ("Pod", "Service", "Pod"):
        resource = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}}
        assert Run(bundle, resource).object["spec"] == patch["spec"] | merged[kind]


def test_explain_tells_of_an_anchor_that_changes_nothing():
    run = merge("spec: {=(a): 1}", "spec: {a: 2}", explain=True)
    assert any(line.startswith("anchor /spec/=(a) is for validation") for line in run.scope.trace)


def test_explain_tells_of_anchors_and_changes():
    run = merge("spec: {containers: [{(image): 'db*', x: 1}]}", f"spec: {{containers: [{A}, {B}]}}", explain=True)
    assert [line for line in run.scope.trace if line.startswith(("anchor", "patch"))] == [
        "anchor /spec/containers/0/(image) does not hold: wanted db*, found web:latest",
        "anchor /spec/containers/0/(image) holds: wanted db*, found db:1",
        "patch: add /spec/containers/1/x = 1",
    ]
