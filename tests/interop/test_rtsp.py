"""Photos from RTSP streams that ffmpeg encodes and MediaMTX serves."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from rig.gateway import Gateway, fetch, transom
from rig.network import Host, Lan
from rig.ptz import INTERFACE
from rig.wait import PATIENCE, until

PASSWORD = "p@ss&word"
LOGIN = f"user = 'guard', password = '{PASSWORD}'"
STREAM = "rtsp://127.0.0.1:8554/main"
# Red on the left and blue on the right. A frame that is decoded without its key frame is grey.
SCENE = "color=red:size=640x480:rate=10,drawbox=x=320:w=320:h=480:color=blue:thickness=fill"
ENCODERS = {
    "h264": "libx264 -preset ultrafast -g 10",
    "h264-open-gop": "libx264 -g 10 -sc_threshold 0 -x264-params open-gop=1:b-adapt=0:bframes=2",
    "h264-refresh": "libx264 -preset ultrafast -tune zerolatency -g 10 -intra-refresh 1",
    "h265": "libx265 -preset ultrafast -x265-params keyint=10:log-level=error",
    "jpeg": "mjpeg -huffman default -force_duplicated_matrix 1 -pix_fmt yuvj420p",
}


def serve(host: Host, codec: str, login_method: str = "digest") -> None:
    """Serves the scene at `STREAM`, to the account alone."""
    settings = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "rtspAddress": "127.0.0.1:8554",
        "rtspTransports": ["tcp"],
        "rtspAuthMethods": [login_method],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "guard", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {"main": {}},
    }
    program = Path(os.environ["TRANSOM_INTEROP_PEERS"]) / "conda/mediamtx/bin/mediamtx"
    server = host.start("mediamtx", program, host.write("mediamtx.yml", json.dumps(settings)))
    server.wait_for("listener opened")
    encode = f"-loglevel error -re -f lavfi -i {SCENE} -c:v {ENCODERS[codec]}"
    host.start("encoder", "ffmpeg", *encode.split(), "-f", "rtsp", "-rtsp_transport", "tcp", STREAM)
    server.wait_for("is publishing")


def simulate(host: Host, kind: str, *flags: str) -> None:
    host.start("sim", transom(), "sim", kind, *flags).wait_for("listening on")


def onvif_camera(host: Host, quirks: str, stream: str = STREAM) -> str:
    """Starts a camera that has no snapshots, and gives its declaration."""
    flags = ["--listen", "127.0.0.1:8080", "--hidden", "--user", "guard", "--password", PASSWORD]
    simulate(host, "onvif", *flags, "--quirks", quirks, "--stream", stream)
    options = f"url = 'http://127.0.0.1:8080', {LOGIN}"
    return f"{INTERFACE} CREATE SERVICE gate IMPLEMENTS ptz USING onvif WITH ({options});"


def colours(gateway: Gateway) -> list[str]:
    """Takes a photo, and names the colours of its two halves."""
    [row] = gateway.sql("CALL gate.takePhoto('yard')")
    assert row["photo"]["type"] == "image/jpeg"
    photo = fetch(f"{gateway.URL}/v1/blobs/{row['photo']['sha256']}")
    decode = "ffmpeg -loglevel error -i - -vf scale=8:2 -f rawvideo -pix_fmt rgb24 -"
    pixels = subprocess.check_output(decode.split(), input=photo, timeout=PATIENCE)
    names = {(1, 0, 0): "red", (0, 0, 1): "blue"}
    ends = [[round(value / 255) for value in pixel] for pixel in (pixels[:3], pixels[-3:])]
    return [names.get((red, green, blue), "another") for red, green, blue in ends]


@pytest.mark.parametrize(
    ("codec", "login_method", "quirks"),
    [
        ("h264", "digest", "no-snapshot"),
        ("h264-open-gop", "digest", "no-snapshot"),
        ("h264-refresh", "digest", "no-snapshot"),
        ("h265", "basic", "dead-snapshot,media2-only"),
        ("jpeg", "digest", "no-snapshot"),
    ],
)
def test_a_camera_with_no_snapshot_gives_a_frame_of_its_stream(
    lan: Lan, codec: str, login_method: str, quirks: str
) -> None:
    serve(lan.gateway, codec, login_method)
    # The stream is named by an address that the camera does not have, as behind a router.
    rules = onvif_camera(lan.gateway, quirks, STREAM.replace("127.0.0.1", "127.0.0.64"))
    gateway = Gateway(lan.gateway, rules).ready()
    assert colours(gateway) == ["red", "blue"]
    assert gateway.errors() == []


def test_a_visca_head_takes_its_frames_from_a_stream(lan: Lan) -> None:
    serve(lan.gateway, "h265")
    quirks = "odd-address,fixed-sequence"
    simulate(lan.gateway, "visca", "--port", "udp://127.0.0.1:52381", "--quirks", quirks)
    rules = f"""CREATE SERVICE gate IMPLEMENTS ptz USING visca WITH (port = 'udp://127.0.0.1',
        places = 'yard: preset 2', snapshot = 'rtsp://{{host}}:8554/main', {LOGIN});"""
    assert colours(Gateway(lan.gateway, INTERFACE + rules).ready()) == ["red", "blue"]


def test_the_decoder_is_given_no_password(lan: Lan) -> None:
    serve(lan.gateway, "h264")
    script = f'#!/bin/sh\necho "$@" >>"$0.out"\nPATH="{os.environ["PATH"]}" exec ffmpeg "$@"\n'
    spy = lan.gateway.write("bin/ffmpeg", script)
    spy.chmod(0o755)
    env = {"PATH": f"{spy.parent}:{os.environ['PATH']}"}
    gateway = Gateway(lan.gateway, onvif_camera(lan.gateway, "no-snapshot"), env=env).ready()
    assert colours(gateway) == ["red", "blue"]
    arguments = spy.with_suffix(".out").read_text()
    assert "pipe:0" in arguments
    assert not any(word in arguments for word in ["guard", PASSWORD, "rtsp:"])


def test_a_stream_that_refuses_the_login_is_said_to(lan: Lan) -> None:
    serve(lan.gateway, "h264")
    snapshot = f"snapshot = '{STREAM.replace('://', '://guard:typo@')}', url ="
    rules = onvif_camera(lan.gateway, "no-snapshot").replace("url =", snapshot)
    gateway = Gateway(lan.gateway, rules).ready()
    gateway.service("gate", state="absent")
    [why] = until("the reason", gateway.errors)
    assert why.startswith("rtsp://127.0.0.1:8554 refused the login")
    assert "typo" not in why
