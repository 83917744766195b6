"""Published weights, from a hub on loopback."""

import http.server
import threading
import time

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from unet.errors import UserError
from unet.modeling.encoders.timm_encoder import TimmEncoder

NAME, PATIENCE = "test_resnet.r160_in1k", 0.5


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(f"{self.path} {self.headers['User-Agent']}")
        if hub.mood == "silent" or self.path == "/silent":
            hub.closing.wait()
            return
        self.send_response({"busy": 503, "forbidding": 403, "redirecting": 302}.get(hub.mood, 200))
        headers = {"X-Repo-Commit": "a" * 40, "ETag": "b" * 64, "Content-Length": len(hub.content)}
        for name, value in (headers | {"Location": "/silent"} if hub.mood else headers).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        for byte in self.server.content[:8]:  # Longer in all than any timeout
            self.wfile.write(bytes([byte]))
            time.sleep(PATIENCE / 5)
        self.wfile.write(self.server.content[8:])

    def do_CONNECT(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.mood, server.requests, server.closing = "", [], threading.Event()
    server.weights = timm.create_model(NAME).state_dict()
    server.content = safetensors.torch.save(server.weights)
    server.address = f"127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "*")
    point_at(monkeypatch, f"http://{server.address}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for key in ("ETAG_TIMEOUT", "DOWNLOAD_TIMEOUT"):
        monkeypatch.setattr(constants, f"HF_HUB_{key}", PATIENCE)
    for key in ("OFFLINE", "DISABLE_TELEMETRY"):
        monkeypatch.setattr(constants, f"HF_HUB_{key}", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()
    huggingface_hub.close_session()


def point_at(monkeypatch, endpoint):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    huggingface_hub.close_session()


def download():
    encoder = TimmEncoder(NAME, in_channels=3, depth=2, pretrained=True)
    encoder.load_published_weights()
    return encoder.net.conv1[0].weight


def test_a_slow_download_ends_and_is_cached_with_no_telemetry(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 30)
    assert torch.equal(download(), hub.weights["conv1.0.weight"])
    assert all("model.safetensors" in r and "torch/" not in r for r in hub.requests)
    hub.mood, hub.requests = "silent", []
    assert torch.equal(download(), hub.weights["conv1.0.weight"])
    assert not hub.requests
    assert not constants.HF_HUB_OFFLINE


@pytest.mark.parametrize("mood", ["silent", "redirecting", "busy", "forbidding"])
def test_a_hub_that_does_not_serve_is_not_retried(hub, mood):
    hub.mood = mood
    with pytest.raises(UserError, match=r"could not be downloaded.*PRETRAINED False"):
        download()
    assert len(hub.requests) <= 3


def test_a_refusing_proxy(hub, monkeypatch):
    point_at(monkeypatch, f"https://{hub.address}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("https_proxy", f"http://{hub.address}")
    with pytest.raises(UserError, match=r"could not be downloaded \(403"):
        download()
