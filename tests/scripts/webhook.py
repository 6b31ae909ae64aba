"""Notes each POST in a file: webhook.py FILE HOST. It answers with the status that the path ends in, or never."""

import http.server
import sys
import time
from pathlib import Path


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with Path(sys.argv[1]).open("ab") as posts:
            posts.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\n")
        time.sleep(0 if self.path[-3:].isdecimal() else 600)
        self.send_response(int(self.path[-3:]))
        self.send_header("Location", "/200")
        self.end_headers()


Path(sys.argv[1]).touch()
server = http.server.ThreadingHTTPServer((sys.argv[2], 0), Hook)
print(f"http://{sys.argv[2]}:{server.server_port}", flush=True)
server.serve_forever()
