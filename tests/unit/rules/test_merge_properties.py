import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.rules.patch.json_patch import apply_patch, diff, same
from tests.differential.mutation_cases import JsonPatches, Merges, Objects
from tests.support import reviews
from tests.support.engine import Run, load

SOURCES = st.randoms(use_true_random=True)
KINDS = st.sampled_from(["Pod", "Deployment", "Widget"])


def bundle_for(kind, mutate):
    return load(reviews.policy(kinds=[kind], mutate=mutate))


@settings(max_examples=400)
@given(SOURCES, KINDS, st.sampled_from([Merges, JsonPatches]))
def test_our_patch_turns_the_input_into_the_mutated_object(source, kind, patches):
    mutate, resource = patches(source).make(kind), Objects(source).make(kind, "x")
    untouched = copy.deepcopy([mutate, resource])
    run = Run(bundle_for(kind, mutate), resource)
    sent = json.loads(json.dumps(diff(resource, run.object)))
    assert same(apply_patch(resource, sent), run.object)
    assert bool(sent) == (run.status == "pass")
    assert same([mutate, resource], untouched)


@settings(max_examples=500)
@given(SOURCES, KINDS)
def test_a_merge_applied_twice_changes_nothing_more(source, kind):
    generator = Merges(source)
    mutate, resource = generator.make(kind), Objects(source).make(kind, "x")
    # A patch that reads what it writes is another patch the second time.
    while "metadata.labels" in json.dumps(mutate) or "several entries for one list" in generator.bugs:
        generator = Merges(source)
        mutate = generator.make(kind)
    bundle = bundle_for(kind, mutate)
    once = Run(bundle, resource).object
    assert same(once, Run(bundle, once).object)


@settings(max_examples=300)
@given(SOURCES)
def test_a_merge_keeps_every_container_in_its_order(source):
    mutate, resource = Merges(source).make("Pod"), Objects(source).make("Pod", "x")
    mutate = json.loads(json.dumps(mutate).replace('"delete"', '"merge"').replace('"replace"', '"merge"'))
    before = [container["name"] for container in resource["spec"]["containers"]]
    after = Run(bundle_for("Pod", mutate), resource).object["spec"]["containers"]
    assert [container["name"] for container in after if container["name"] in before] == before
