"""A TLS-terminating proxy that forwards bytes, and so adds no `X-Forwarded-*` header."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from tests.support.servers import create_certificate


@contextmanager
def run_tls_proxy(target_url, certificate_path):
    """Yield the https URL of a proxy to `target_url`, with a new self-signed certificate."""
    create_certificate(certificate_path)
    ssl_context, target = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), urlsplit(target_url)
    ssl_context.load_cert_chain(certificate_path)

    class ForwardingHandler(BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                ssl_context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection((target.hostname, target.port)) as upstream,
            ):
                peers = {client: upstream, upstream: client}
                while True:
                    source = select.select(peers, [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    peers[source].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), ForwardingHandler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        yield f"https://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()
