import pytest

from proxy.kube.paths import encode_path
from proxy.model.lookup import HOLE, ApiPath
from proxy.policy.lookups.api_path import NamesNothing, PathRefused, PathTemplate, fill_path, parse_api_path


def filled(text, **values):
    """`text` holds {name} for each variable."""
    template = PathTemplate(text.format(**dict.fromkeys(values, HOLE)), list(values))
    return fill_path(template, tuple(values.values()))


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("/api/v1/pods", ApiPath("", "v1", "pods")),
        ("api/v1/pods/", ApiPath("", "v1", "pods")),
        ("/api/v1/namespaces/a", ApiPath("", "v1", "namespaces", name="a")),
        ("/api/v1/namespaces/a/status", ApiPath("", "v1", "namespaces", name="a", subresource="status")),
        ("/apis/apps/v1/namespaces/a/deployments/b/scale", ApiPath("apps", "v1", "deployments", "a", "b", "scale")),
        ("/apis/g/v1/clusterroles/system%3Anode", ApiPath("g", "v1", "clusterroles", name="system:node")),
        (
            "/api/v1/pods?labelSelector=a%3Db,c+in+(d)",
            ApiPath("", "v1", "pods", query=(("labelSelector", "a=b,c in (d)"),)),
        ),
        ("/version", ApiPath("", "", "", endpoint="version")),
        ("/apis", ApiPath("", "", "", endpoint="apis")),
        ("/apis/apps", ApiPath("apps", "", "")),
        ("/api/v1", ApiPath("", "v1", "")),
    ],
)
def test_paths_are_parsed_into_parts(text, path):
    assert parse_api_path(text) == path
    assert parse_api_path(encode_path(path)) == path._replace(query=())


@pytest.mark.parametrize(
    "text",
    [
        *(f"/api/v1/namespaces/a/configmaps/{name}" for name in ("..", ".", "%2e%2E", "%252e", "a%2fb", "%00", "%ff")),
        *(
            f"/api/v1/pods?{query}"
            for query in ("a=%", "a=%2", "a=%zz", "watch=1", "%77atch", "a=%0a", "a=" + "b" * 9000)
        ),
        *(
            "",
            "/",
            "//host/api/v1/pods",
            "https://host/api/v1/pods",
            "/api/v1//pods",
            "/api/v1/pods#x",
            "/api/v1/\tpods",
        ),
        *("/api/v1/watch/secrets", "/api/v1/proxy/nodes/a", "/api/v1/nodes/a/proxy/logs", "/logs", "/debug/pprof"),
        "/api/v1/pods/\0",
    ],
)
def test_what_cannot_be_parsed_is_refused(text):
    with pytest.raises(PathRefused):
        parse_api_path(text)


@pytest.mark.parametrize(
    ("text", "values", "target"),
    [
        ("/apis/{x}/namespaces/a/things", {"x": "apps/v1"}, "/apis/apps/v1/namespaces/a/things"),
        ("/apis/{apiVersion}/{plural}", {"apiVersion": "apps/v1", "plural": "sets"}, "/apis/apps/v1/sets"),
        ("/apis/{a}/{version}/sets", {"a": "apps", "version": "v1"}, "/apis/apps/v1/sets"),
        ("/apis/{group}/v1beta1/sets", {"group": "apps"}, "/apis/apps/v1beta1/sets"),
        ("/apis/{x}", {"x": "apps/v1"}, "/apis/apps/v1"),
        ("/{root}/{apiVersion}/pods", {"root": "api", "apiVersion": "v1"}, "/api/v1/pods"),
        ("/api/v1/{kind}s/{a}-{b}", {"kind": "node", "a": "x?", "b": "y#"}, "/api/v1/nodes/x%3F-y%23"),
    ],
)
def test_values_fill_their_parts(text, values, target):
    assert encode_path(filled(text, **values)) == target


def test_a_value_stays_in_its_query_parameter():
    path = filled("/api/v1/pods?labelSelector=app={x}&limit=1", x="a&watch=true%zz")
    assert path.query == (("labelSelector", "app=a&watch=true%zz"), ("limit", "1"))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("{x}", {"x": "/api/v1/pods"}),
        ("/api/v1/pods?{x}=1", {"x": "limit"}),
        ("/api/v1/pods?a=%{x}", {"x": "41"}),
        ("/api/v1/nodes/.{x}", {"x": "."}),
        ("/api/v1/nodes/{x}", {"x": "a/proxy"}),
        ("/apis/{group}/v1/sets", {"group": "apps/v1"}),
        ("/apis/{x}/sets", {"x": "apps/v1/namespaces"}),
        ("/apis/{x}/sets", {"x": "../api"}),
        ("/api/v1/{a}/{b}/{c}", {"a": "namespaces", "b": "other", "c": "secrets"}),
        ("/api/v1/{a}/secrets", {"a": "watch"}),
        ("/api/v1/namespaces/own/{a}", {"a": "status"}),
        ("/{root}/{apiVersion}/pods", {"root": "logs", "apiVersion": "v1"}),
    ],
)
def test_a_value_cannot_change_the_shape_of_a_path(text, values):
    with pytest.raises(PathRefused):
        filled(text, **values)


@pytest.mark.parametrize(
    ("text", "value"),
    [("/api/v1/nodes/{x}", ""), ("/api/v1/namespaces/{x}/secrets", ""), ("/apis/{x}/namespaces/a/secrets", "v1")],
)
def test_a_value_that_leaves_a_part_out_names_nothing(text, value):
    with pytest.raises(NamesNothing):
        filled(text, x=value)


@pytest.mark.parametrize("query", ["labelSelector=app={x}", "fieldSelector=a%3Db,metadata.name!=web-{x}"])
def test_the_value_of_one_term_cannot_add_another(query):
    with pytest.raises(PathRefused, match="add a term"):
        filled(f"/api/v1/pods?{query}", x="web,matches=nothing")


@pytest.mark.parametrize("selector", ["{x}", "a=b,{x}", "a=b,app in ({x})"])
def test_a_variable_may_stand_for_whole_terms_or_a_set(selector):
    path = filled(f"/api/v1/pods?labelSelector={selector}", x="c,d")
    assert path.query == (("labelSelector", selector.format(x="c,d")),)
