import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nbhelpers.data.datasets.download import fetch


class Choosy(BaseHTTPRequestHandler):
    """Refuses every agent but ours."""

    def do_GET(self):
        self.send_response(200 if self.headers["User-Agent"].startswith("nbhelpers") else 403)
        self.end_headers()
        self.wfile.write(b"contents")


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o640), (0o007, 0o660), (0o077, 0o600)])
def test_a_download_names_us_and_follows_the_umask(tmp_path, monkeypatch, umask, mode):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Choosy) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        earlier = os.umask(umask)
        try:
            path = fetch(tmp_path / "new/a.zip", url=f"http://127.0.0.1:{server.server_port}", sha256=None)
        finally:
            os.umask(earlier)
    assert path.read_bytes() == b"contents" and list(path.parent.iterdir()) == [path]
    assert os.name == "nt" or path.stat().st_mode & 0o777 == mode
