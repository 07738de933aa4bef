"""Generates objects, and patches for them. A patch notes which of Kyverno's listed bugs it can set off."""

import json

ADDS_ONCE = "+() is decided once for all items"
NAMELESS = "an anchored entry skips items that have no name"

NAMES = ["a", "b", "c", "d"]
IMAGES = ["nginx:latest", "nginx:1.25", "corp.example/app:2", "busybox"]
KEYS = ["app", "tier", "x.example/y", "n1"]
TEXTS = ["web", "db", "1", "true", "1.5", "100m", "1Gi", "a b", "x:y", "é"]
ODD_VALUES = [*TEXTS, 0, 7, -3, 1.5, True, False]
VARIABLES = [
    "{{ request.object.metadata.name }}",
    "v-{{ request.object.kind }}",
    "{{ request.object.metadata.labels.app || 'none' }}",
    "{{ length(request.object.metadata.name) }}",
    "{{ request.object.metadata.labels.tier }}",
]


class Generator:
    def __init__(self, random):
        self.random = random
        self.bugs = set()

    def chance(self, share):
        return self.random.random() < share

    def one(self, choices):
        return self.random.choice(choices)

    def some(self, choices, least=1, most=3):
        return self.random.sample(choices, self.random.randint(least, min(most, len(choices))))

    def fields(self, share, makers):
        return {key: make() for key, make in makers.items() if self.chance(share)}

    def texts(self):
        return {key: self.one(TEXTS) for key in self.some(KEYS)}

    def amounts(self):
        return {key: self.one(["1", "100m", "1Gi", 2]) for key in self.some(["cpu", "memory"])}


class Objects(Generator):
    def make(self, kind, name):
        metadata = {"name": name, "namespace": "default"}
        metadata |= self.fields(0.7, {"labels": self.texts, "annotations": self.texts})
        if kind != "Widget" and self.chance(0.3):
            metadata["finalizers"] = self.some(NAMES)
        spec = self.pod_spec()
        version = {"Pod": "v1", "Deployment": "apps/v1", "Widget": "example.com/v1"}[kind]
        spec = {"replicas": 2, "template": {"spec": spec}} if kind == "Deployment" else spec
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    def pod_spec(self):
        optional = {
            "initContainers": self.containers,
            "hostNetwork": lambda: self.chance(0.5),
            "priority": lambda: self.one([0, 5, 100]),
            "hostname": lambda: self.one(TEXTS),
            "securityContext": lambda: {"runAsUser": self.one([0, 1000])},
            "tolerations": lambda: [{"key": key, "effect": "NoSchedule"} for key in self.some(NAMES)],
            "volumes": lambda: [{"name": name, **self.volume_source()} for name in self.some(NAMES)],
        }
        return {"containers": self.containers(), **self.fields(0.5, optional)}

    def volume_source(self):
        return self.one([{"emptyDir": {}}, {"emptyDir": {"sizeLimit": "1Gi"}}, {"hostPath": {"path": "/data"}}])

    def containers(self):
        optional = {
            "args": lambda: self.some(TEXTS),
            "env": lambda: [{"name": name, "value": self.one(TEXTS)} for name in self.some(NAMES)],
            "ports": lambda: [{"containerPort": port, "protocol": "TCP"} for port in self.some([53, 80, 443])],
            "resources": lambda: {"limits": self.amounts()},
            "volumeMounts": lambda: [{"name": name, "mountPath": f"/{name}"} for name in self.some(NAMES)],
        }
        return [{"name": name, "image": self.one(IMAGES), **self.fields(0.4, optional)} for name in self.some(NAMES)]


class Merges(Generator):
    def make(self, kind):
        self.kind = kind
        root = "request.object.spec.template.spec" if kind == "Deployment" else "request.object.spec"
        if kind != "Widget" and self.chance(0.15):
            key = self.one(["name", "(name)"])
            entry = {key: "{{ element.name }}", **self.container_fields(adds=key == "(name)")}
            entry["workingDir"] = "/{{ elementIndex }}"
            spec = {"containers": [entry], "hostname": "{{ element.name }}"}
            loop = {"list": f"{root}.containers", **self.fields(0.3, {"order": self.order})}
            return {"foreach": [{**loop, "patchStrategicMerge": self.placed(spec)}]}
        patch = self.placed(self.pod_spec()) if self.chance(0.85) else {}
        if not patch or self.chance(0.4):
            patch["metadata"] = self.metadata()
        return {"patchStrategicMerge": patch}

    def order(self):
        return self.one(["Ascending", "Descending"])

    def placed(self, spec):
        return {"spec": {"template": {"spec": spec}} if self.kind == "Deployment" else spec}

    def value(self):
        return self.one(VARIABLES) if self.chance(0.15) else self.one([*ODD_VALUES, None])

    def text_map(self):
        patch = {}
        for key in self.some(KEYS):
            anchor = self.one(["{}", "{}", "{}", "+({})", "+({})", "({})", "<({})"])
            is_condition = anchor[0] in "(<"
            patterns = ["*", "?*", "web | db", "!web", ">1", "1-200", "true", "1"]
            patch[anchor.format(key)] = self.one(patterns) if is_condition else self.one([*TEXTS, *VARIABLES, *TEXTS])
        if self.chance(0.06):
            return {"$patch": self.one(["replace", "delete", "merge"]), **self.texts()}
        return patch

    def metadata(self):
        patch = {key: self.text_map() for key in self.some(["labels", "annotations"])}
        if self.chance(0.2):
            patch["finalizers"] = self.some(NAMES)
        return patch

    def pod_spec(self):
        makers = {
            "containers": self.containers,
            "initContainers": self.containers,
            "volumes": self.volumes,
            "tolerations": self.tolerations,
            self.one(["hostname", "+(hostname)"]): self.value,
            self.one(["(hostNetwork)", "<(hostNetwork)", "hostNetwork"]): lambda: self.one([True, False, "true"]),
            "(priority)": lambda: self.one([">1", "<=5", 5, "0", "!0"]),
            self.one(["securityContext", "+(securityContext)"]): lambda: self.one(
                [
                    {"+(runAsUser)": 7, "fsGroup": 1},
                    {"runAsUser": None},
                    {"seLinuxOptions": {"+(level)": "s0"}},
                    5,
                    None,
                ]
            ),
        }
        keys = [*self.some(list(makers), 1, 2), *["containers"] * self.chance(0.3)]
        return {key: makers[key]() for key in dict.fromkeys(keys)}

    def container_fields(self, *, adds):
        def env():
            entry = self.one(
                [{"value": self.one(TEXTS)}, {"value": self.one(TEXTS)}, {"value": None}, {"$patch": "delete"}]
            )
            return [{"name": name, **entry} for name in self.some(NAMES, 1, 2)]

        def limits():
            return {f"+({key})" if adds else key: value for key, value in self.amounts().items()}

        makers = {
            "image": lambda: self.one(IMAGES),
            "args": lambda: self.some(TEXTS, 0),
            "ports": lambda: [{"containerPort": self.one([53, 80]), "protocol": self.one(["TCP", "UDP"]), "name": "p"}],
            "resources": lambda: {"limits": limits()},
            "volumeMounts": lambda: [{"mountPath": f"/{self.one(NAMES)}", "name": "v", "readOnly": True}],
        }
        if self.kind != "Widget":
            makers["env"] = env
        return {key: makers[key]() for key in self.some(list(makers), 1, 2)}

    def condition(self):
        patterns = {"name": ["*", "?*", "a", "a | b", "!c"], "image": ["*:latest", "nginx*", "!*:*", "corp.example/*"]}
        key = self.one(list(patterns))
        return key, self.one(patterns[key])

    def containers(self):
        roll = self.random.random()
        key, pattern = self.condition()
        if roll < 0.4:
            entries = [{"name": name, **self.container_fields(adds=False)} for name in self.some(NAMES, 1, 2)]
            return entries + [{"$patch": "replace"}] * (self.kind != "Widget" and self.chance(0.1))
        if roll < 0.52:
            return [{f"<({key})": pattern}]
        if self.kind == "Widget":
            self.bugs.add("an anchored entry replaces a list that has no merge key")
        if roll < 0.6:
            return [self.one([{"name": self.one(NAMES)}, {f"({key})": pattern}]) | {"$patch": "delete"}]
        entry = {f"({key})": pattern, **self.container_fields(adds=self.chance(0.3))}
        entry.pop(key, None)
        if "+(" in json.dumps(entry):
            self.bugs.add(ADDS_ONCE)
        if roll < 0.92:
            return [entry]
        return self.buggy_entries(entry)

    def buggy_entries(self, entry):
        name = self.one(NAMES)
        bug, entries = self.one(
            [
                ("several entries for one list", [entry, {"(name)": name, "workingDir": "/w"}]),
                ("several entries for one list", [entry, {"name": name, "workingDir": "/w"}]),
                ("the name in an anchored entry is ignored", [{"name": name, "+(workingDir)": "/w"}]),
                ("a condition on a map is written to the object", [{"(resources)": {"limits": {"cpu": "?*"}}}]),
                ("$patch: replace on an item does nothing", [{"name": name, "$patch": "replace", "image": "new"}]),
                ("an entry without its merge key empties the list", [{"image": "new"}]),
                (
                    "a port without a protocol is not merged",
                    [{"name": name, "ports": [{"containerPort": 80, "name": "p"}]}],
                ),
            ]
        )
        self.bugs.add(bug)
        return entries

    def volumes(self):
        plain = [
            [{"name": self.one(NAMES), "configMap": {"name": "m"}}],
            [{"name": self.one(NAMES), "emptyDir": {}}],
            [{"<(emptyDir)": {}}],
            [{"<(hostPath)": {"path": self.one(["*", "/data", "/other"])}}],
            [{"hostPath": {"<(path)": "/d*"}}],
            [],
        ]
        if self.kind == "Widget" or self.chance(0.8):
            return self.one(plain)
        self.bugs.add(ADDS_ONCE)
        return [{"(emptyDir)": {"+(sizeLimit)": "5Mi"}}]

    def tolerations(self):
        if self.chance(0.1):
            self.bugs.add(NAMELESS)
            return [{"(key)": self.one(NAMES), "effect": "NoExecute"}]
        return self.one([[{"key": self.one(NAMES), "operator": "Exists"}], [{"<(key)": self.one(NAMES)}], [], None])


class JsonPatches(Generator):
    def make(self, kind):
        self.spec = "/spec/template/spec" if kind == "Deployment" else "/spec"
        if self.chance(0.15):
            root = "request.object" + self.spec.replace("/", ".")
            path = f"{self.spec}/containers/{{{{ elementIndex }}}}"
            text = self.one(
                [
                    f"- op: add\n  path: {path}/env/-\n  value: {{name: N, value: '{{{{ element.image }}}}'}}",
                    f"- op: remove\n  path: {path}/args/0",
                    f"- op: remove\n  path: {path}",
                ]
            )
            order = self.fields(0.6, {"order": lambda: self.one(["Ascending", "Descending"])})
            return {"foreach": [{"list": f"{root}.containers", "patchesJson6902": text, **order}]}
        return {"patchesJson6902": "\n".join(self.operation() for _ in range(self.random.randint(1, 3)))}

    def path(self):
        index = self.one(["0", "0", "1", "2", "-1", "-2", "-", "9"])
        below = [
            *(f"containers/0/{field}/{index}" for field in ("args", "env", "fresh")),
            *(f"containers/{self.one('001')}/{field}" for field in ("image", "resources/limits/cpu")),
            *(f"tolerations/{index}", "hostname", "priority", "securityContext/runAsUser", "new/deep/key", "new/0/key"),
        ]
        if self.chance(0.25):
            return f"/metadata/{self.one(['labels', 'annotations'])}/{self.one(KEYS).replace('/', '~1')}"
        return f"{self.spec}/{self.one(below)}"

    def operation(self):
        name = self.one(["add"] * 10 + ["remove"] * 5 + ["replace"] * 2 + ["copy", "move", "test"])
        lines = [f"- op: {name}", f"  path: {self.one(['{}', '{!r}']).format(self.path())}"]
        if name in ("copy", "move"):
            lines.append(f"  from: {self.path()}")
        elif name != "remove":
            lines.append(f"  value: {self.value()}")
        return "\n".join(lines)

    def value(self):
        if self.chance(0.5):
            return self.one(
                [*map(json.dumps, [*ODD_VALUES, None, [], {}, {"k": [1, None]}]), "yes", "0x1F", "1e3", "~"]
            )
        structured = ["{{ request.object.metadata.labels || `{}` }}", "{{ to_string(request.object.metadata.labels) }}"]
        variable = self.one([*VARIABLES, *structured, "{{ length(request.object.kind) }}0"])
        quotings = ["{}", "'{}'", "|-\n    {}", "\n    key: {}", "\n  - {}"]
        return self.one(quotings + ['"{}"'] * (variable not in structured)).format(variable)
