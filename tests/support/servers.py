"""A web server on loopback that notes what reaches it. It also plays an upstream proxy."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"welcome" + body)

    do_POST = do_GET

    def do_CONNECT(self):
        """Opens the tunnel and is its other end too, so nothing is connected to."""
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        self.send_response(403 if self.path.startswith("refused.") else 200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.requests = self.server_address[1], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """Without the look-up of this machine's name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    @property
    def paths(self):
        return [path for _, path, _ in self.requests]

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
