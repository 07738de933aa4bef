from proxy.server.routes import Router


class TokenIsOptional:
    """As during an upgrade, while replicas that know no token still serve."""

    def admit(self, target):
        return target.removeprefix("/token") if target.startswith("/token/") else target


def test_a_stamp_needs_the_token_even_while_other_reviews_do_not():
    find = Router(5, has_upstream=False, reviews_policies=False, callers=TokenIsOptional()).find
    assert find("/validate") and find("/token/stamp/requester").stamps
    assert find("/stamp/requester") is None
