"""The webhook beside the sidecar. Its text is the command of a container."""

import base64
import json
import signal
import sys
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def status_through_the_proxy():
    """Of a call to its own port, which HTTP_PROXY leads to the guard and which --allow-egress does not list."""
    try:
        return urllib.request.urlopen("http://127.0.0.1:9443/").status
    except urllib.error.HTTPError as error:
        return error.code


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = review["response"] = {"uid": request["uid"], "allowed": True}
        if self.path.startswith("/inject") and request["kind"]["kind"] == "Pod":
            patch = [{"op": "add", "path": "/metadata/labels", "value": {"egress": str(status_through_the_proxy())}}]
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
        elif self.path.startswith("/check") and request.get("name") == "unwelcome":
            response |= {"allowed": False, "status": {"message": "the neighbour says no"}}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    ThreadingHTTPServer(("127.0.0.1", 9443), Handler).serve_forever()
