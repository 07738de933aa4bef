"""A webhook that allows everything. Given a certificate and its key, it prints its HTTPS and HTTP URLs."""

import asyncio
import ssl
import sys

import orjson
import uvloop
from aiohttp import web


async def allow(request):
    response = {"uid": orjson.loads(await request.read())["request"]["uid"], "allowed": True}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(review), content_type="application/json")


async def main(cert, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    handler, loop = web.Server(allow, access_log=None), asyncio.get_running_loop()
    servers = [await loop.create_server(handler, "127.0.0.1", 0, ssl=context) for context in (tls, None)]
    secure, plain = (server.sockets[0].getsockname()[1] for server in servers)
    print(f"https://127.0.0.1:{secure} http://127.0.0.1:{plain}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
