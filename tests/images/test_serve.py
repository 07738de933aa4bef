"""One key through a real `serve`. It needs no outside program, so it runs with every change."""

from tests.images.test_cases import admits
from tests.support.pki import new_key
from tests.support.proxy import PATIENT, Proxy
from tests.support.registry import Registry, pod_of, verifying, with_key


def test_each_webhook_admits_only_the_signed_image():
    key = new_key()
    with Registry() as registry:
        digests = {"signed": registry.signed("signed", key), "forged": registry.signed("forged", new_key())}
        flags = f"--allow-egress={registry.url}", *PATIENT
        with Proxy(*flags, policies=[verifying(f"{registry.host}/*", with_key(key))]) as proxy:
            for name, digest in digests.items():
                tagged, pinned = (pod_of(f"{registry.host}/{name}{end}") for end in (":v1", f"@{digest}"))
                verdicts = admits(proxy, tagged), proxy.allows(tagged, "/mutate"), proxy.allows(pinned)
                assert verdicts == (name == "signed",) * 3
                assert not proxy.allows(tagged), "a tag that nobody pinned could move later"
