"""A registry on loopback that a test fills, watches and makes misbehave, and image policies run against it."""

import re
import socket
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

from proxy.egress.guard import EgressGuard, dial_addresses
from proxy.egress.settings import EgressSettings
from proxy.lookups.registry.on_demand import Registries
from proxy.lookups.registry.settings import RegistrySettings
from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.memory_budget import MemoryBudget
from proxy.model.rule import Phase
from proxy.review.driver import Driver
from proxy.review.routing import Delivery
from tests.support import reviews, signing
from tests.support.engine import WITH_PASSES, Engine
from tests.support.services import Service
from tests.support.signing import b64, dump, public_pem, sha

MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
SCAN = "https://example.com/scan/v1"
NOTARY = "application/vnd.cncf.notary.signature"


class Registry(Service):
    """`before(call)` may answer a request itself, and then returns true."""

    def __init__(self, **options):
        super().__init__(self._answer, **options)
        self.content, self.tags, self.referrers, self.layers = {}, {}, {}, {}
        self.has_referrers_api = True
        self.before = lambda call: False

    @property
    def calls(self):
        return [f"{each.method} {each.target}" for each in self.requests]

    def put(self, content, media_type="application/octet-stream", **more):
        content = content if isinstance(content, bytes) else dump(content)
        digest = f"sha256:{sha(content).hex()}"
        self.content[digest] = content
        return {"mediaType": media_type, "digest": digest, "size": len(content), **more}

    def manifest(self, config, layers, **more):
        return self.put({"schemaVersion": 2, "config": self.put(config), "layers": layers, **more}, MANIFEST)

    def push(self, name, tag="v1", **config):
        """Gives the digest."""
        digest = self.manifest({"name": name, "config": {"User": "1000", **config}}, [])["digest"]
        self.tags[name, tag] = digest
        return digest

    def attach(self, name, digest, suffix, content, annotations):
        tag = f"{digest.replace(':', '-')}.{suffix}"
        layers = self.layers.setdefault((name, tag), [])
        layers.append(self.put(content, annotations=annotations))
        self.tags[name, tag] = self.manifest({}, layers)["digest"]

    def sign(self, name, digest, key, annotations=None, **notes):
        payload = signing.simple_payload(digest, annotations)
        signature = {"dev.cosignproject.cosign/signature": b64(signing.sign(key, payload))}
        self.attach(name, digest, "sig", payload, signature | notes)

    def signed(self, name, key, tag="v1", **config):
        """Pushes and signs an image, and gives its digest."""
        digest = self.push(name, tag, **config)
        self.sign(name, digest, key)
        return digest

    def attest(self, name, digest, key, predicate, kind=SCAN):
        self.attach(name, digest, "att", signing.envelope(key, digest, kind, predicate)[0], {"predicateType": SCAN})

    def refer(self, name, digest, kind, content, media_type="application/json", subject=None):
        made = self.manifest(
            {}, [self.put(content, media_type)], artifactType=kind, subject={"digest": subject or digest}
        )
        listed = self.referrers.setdefault((name, digest), [])
        listed.append(made | {"artifactType": kind})
        as_cosign_lists = [each | {"artifactType": "application/vnd.oci.empty.v1+json"} for each in listed]
        self.tags[name, digest.replace(":", "-")] = self.put({"schemaVersion": 2, "manifests": as_cosign_lists})[
            "digest"
        ]
        return made["digest"]

    def _answer(self, call):
        if self.before(call):
            return None
        if call.path == "/v2/":
            return call.reply({})
        found = re.fullmatch(r"/v2/(.+)/(manifests|blobs|referrers)/([^?]+).*", call.path)
        name, kind, reference = found.groups() if found else ("", "", "")
        if kind == "referrers" and self.has_referrers_api:
            return call.reply({"schemaVersion": 2, "manifests": self.referrers.get((name, reference), [])})
        digest = self.tags.get((name, reference), reference)
        if kind == "referrers" or digest not in self.content:
            return call.reply(b"", 404)
        return call.reply(
            b"" if call.command == "HEAD" else self.content[digest], 200, {"Docker-Content-Digest": digest}
        )


def with_key(key, **more):
    text = key if isinstance(key, str) else public_pem(key)
    return {"keys": {"publicKeys": text, "rekor": {"ignoreTlog": True}}, **more}


def verifying(pattern, *entries, policy=None, **fields):
    """A policy with one entry of `verifyImages`, which wants all these attestors. `policy` has the rule's options."""
    entry = {"imageReferences": [pattern], **({"attestors": [{"entries": list(entries)}]} if entries else {}), **fields}
    return reviews.policy(verifyImages=[entry], **(policy or {}))


def image_policy(glob, attestors, expression=None, *, namespace="", **spec):
    """An ImageValidatingPolicy. By default, each container needs a signature of the attestor `ci`."""
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["pods"]}
    expression = expression or "images.containers.all(i, verifyImageSignatures(i, [attestors.ci]) > 0)"
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": f"{'Namespaced' if namespace else ''}ImageValidatingPolicy",
        "metadata": {"name": "images", **({"namespace": namespace} if namespace else {})},
        "spec": {
            "matchConstraints": {"resourceRules": [pods]},
            "matchImageReferences": [{"glob": glob}],
            "attestors": [{"name": name, **attestor} for name, attestor in attestors.items()],
            "validations": [{"expression": expression, "message": "Not signed."}],
            **spec,
        },
    }


def cosign_key(key):
    return {"cosign": {"key": {"data": public_pem(key)}, "ctlog": {"insecureIgnoreTlog": True}}}


def pod_of(*images, **options):
    return reviews.pod(containers=[{"name": f"c{n}", "image": image} for n, image in enumerate(images)], **options)


class Admission(NamedTuple):
    allowed: bool
    status: str | None
    message: str
    object: dict

    @property
    def images(self):
        return [each["image"] for each in self.object["spec"]["containers"]]


class ImageRig:
    def __init__(self, lookups, registries, allow):
        self.lookups, self.registries = lookups, registries
        self._driver, self._allow = Driver(lookups), allow

    def use(self, *documents, **options):
        self.engine = Engine(*documents, **{"allow_egress": self._allow, "rule_timeout": 30, **options})

    async def admit(self, resource, *arguments, phases=(Phase.MUTATE, Phase.VALIDATE), **fields):
        """Both phases, as the API server calls them."""
        reviewer = self.engine.reviewer(self._driver, WITH_PASSES)
        for phase in phases:
            request = self.engine.request(resource, *arguments, **fields)
            review = await reviewer.review(request, Delivery(phase), time.monotonic() + 60)
            resource = review.object
            if not review.decision().allowed:
                break
        outcomes = [result.outcome for result in review.results]
        message = "\n".join(each.message for each in outcomes)
        return Admission(review.decision().allowed, outcomes[-1].status if outcomes else None, message, resource)


async def _no_names(name):
    raise socket.gaierror(socket.EAI_NONAME, "tests resolve no name")


async def _only_loopback(addresses, port):
    assert [str(each) for each in addresses] == ["127.0.0.1"]
    return await dial_addresses(addresses, port)


@asynccontextmanager
async def image_rig(*allow, guard=None, client=None, **settings):
    guard = guard or EgressGuard(EgressSettings(allow_egress=allow), _no_names, _only_loopback)
    budget, services = MemoryBudget(), ServiceClient(guard)
    registries = Registries(RegistrySettings(**settings), guard, budget, 64 << 20, "home")
    lookups = Lookups(LookupSettings(no_watch_cache=True), client, services, "", budget, registries)
    try:
        yield ImageRig(lookups, registries, guard.settings.allow_egress)
    finally:
        await lookups.close()
        await services.close()
