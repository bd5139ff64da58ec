"""An HTTP proxy that lets Elastic's client connect to OpenSearch. It rewrites only headers."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class HttpProxy(ThreadingHTTPServer):
    """Override `forward` to record requests or to inject faults."""

    def __init__(self, target, port=0):
        super().__init__(("127.0.0.1", port), ProxyRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target = httpx.Client(base_url=target, timeout=60)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.target.close()

    def forward(self, method, path, headers, body):
        media_type = "x-ndjson" if "ndjson" in headers.get("content-type", "") else "json"
        response = self.target.request(
            method, path, content=body, headers={"content-type": f"application/{media_type}"}
        )
        return response.status_code, response.content


class ProxyRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def proxy_request(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, content = self.server.forward(self.command, self.path, self.headers, body)
        self.send_response(status)
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = proxy_request

    def log_message(self, *_):
        pass
