"""timm's models, from the cache if they are there, and otherwise from a hub that answers."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from ...errors import UserError, first_line


def create_model(key: str, name: str, pretrained: bool, **options: Any) -> Any:
    """The model that MODEL.BACKBONE.`key` names."""
    try:
        return _from_cache_or_hub(name, pretrained, **options)
    except Exception as error:  # timm, the hub and its HTTP client share no base class.
        cause = first_line(error)
        raise UserError(
            f"The weights of {name} could not be downloaded ({cause}). "
            "Set MODEL.BACKBONE.PRETRAINED False to train it from scratch."
            if pretrained
            else f"MODEL.BACKBONE.{key} {name!r} cannot be built: {cause}"
        ) from error


def can_download(name: str) -> bool:
    """Whether the model's published weights are in the cache, or have now been put there."""
    try:
        create_model("ENCODER", name, pretrained=True)
    except UserError:
        return False
    return True


def _from_cache_or_hub(name: str, pretrained: bool, **options: Any) -> Any:
    """`timm.create_model`, which on its own retries a silent network for many minutes."""
    import timm
    from huggingface_hub.errors import LocalEntryNotFoundError

    with contextlib.suppress(LocalEntryNotFoundError), _hub_settings(HF_HUB_OFFLINE=True):
        return timm.create_model(name, pretrained, **options)
    source, model = timm.models.parse_model_name(name)
    published: Any = None if source else timm.models.get_pretrained_cfg(model)
    # Xet would fetch from other hosts than those which have just answered.
    with _hub_settings(HF_HUB_DISABLE_XET=True):
        _require_answer(model if source else published.hf_hub_id)
        return timm.create_model(name, pretrained, **options)


@contextlib.contextmanager
def _hub_settings(**settings: bool) -> Iterator[None]:
    from huggingface_hub import constants

    settings["HF_HUB_DISABLE_TELEMETRY"] = True
    before, timeout = {key: getattr(constants, key) for key in settings}, socket.getdefaulttimeout()
    vars(constants).update(settings)
    # A few models come from plain URLs, which PyTorch opens with no timeout.
    socket.setdefaulttimeout(constants.HF_HUB_DOWNLOAD_TIMEOUT)
    try:
        yield
    finally:
        vars(constants).update(before)
        socket.setdefaulttimeout(timeout)


def _require_answer(hub_id: str) -> None:
    """Ask once for the weights' headers, through to the host that holds them."""
    from huggingface_hub import constants, get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    repository, _, revision = hub_id.partition("@")
    url = hf_hub_url(repository, "model.safetensors", revision=revision or None)
    headers, seconds = build_hf_headers(), constants.HF_HUB_ETAG_TIMEOUT
    status: Future[int] = Future()

    def ask() -> None:
        try:
            status.set_result(get_session().head(url, headers=headers, timeout=seconds).status_code)
        except Exception as error:
            status.set_exception(error)

    # The client's own timeout starts anew for each address of a host, and leaves out DNS.
    threading.Thread(target=ask, daemon=True).start()
    try:
        code = status.result(seconds)
    except TimeoutError:
        raise TimeoutError(f"no answer in {seconds:g} seconds") from None
    if code in (408, 429) or code >= 500:
        raise ConnectionError(f"HTTP status {code}")
