"""Time and memory while a large object is fetched, pushed and pulled: remote_speed.py [gigabytes].

The server is moto's, on 127.0.0.1, in a process of its own whose memory is not counted.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

from measure import COMMAND, WORK, fixed_settings, measure, show, tenfold_corpus

KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark", "AWS_REGION": "us-east-1"}


def large_file(size: int) -> str:
    """The tenfold corpus's English, as often as it takes, each copy marked so that dedup keeps it."""
    path = WORK / "large.jsonl"
    with path.open("wb") as file:
        while (start := file.tell()) < size:
            for line in (tenfold_corpus() / "en.jsonl").open("rb"):
                if file.tell() < size:
                    file.write(line.replace(b'{"text": "', b'{"text": "%d ' % start, 1))
    return str(path)


def run(endpoint: str, size: int) -> None:
    import boto3

    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket="bucket")
    client.upload_file(path := large_file(size), "bucket", "large.jsonl")
    os.remove(path)
    near, far = WORK / "near", WORK / "far"
    for folder in (near, far):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    domain = '[domains.text]\nraw = ["s3://bucket/large.jsonl"]\n'
    (near / "molecule.toml").write_text(fixed_settings(domain).replace("uint16", "int32"))
    show(f"a whole build from one object of {size / 1e9:g} GB", measure(COMMAND, "build", near))
    show("again, with no change", measure(COMMAND, "build", near))
    note = f"its bin has {(near / 'build/current/text.bin').stat().st_size / 1e9:.1f} GB"
    show("push", measure(COMMAND, "push", near, "--to", "s3://bucket/releases"), note)
    shutil.rmtree(near)
    show("pull", measure(COMMAND, "pull", far, "--from", "s3://bucket/releases"))
    shutil.rmtree(far)


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    os.environ.update(KEYS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", MOLECULE_NETWORK_TIMEOUT="300")  # moto is slow
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            run(os.environ["AWS_ENDPOINT_URL"], int(float(sys.argv[1] if sys.argv[1:] else 2) * 1e9))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
