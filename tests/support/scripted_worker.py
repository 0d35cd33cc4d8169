"""A worker that misbehaves as its arguments and questions tell it to. It notes its processes in `pids`."""

import json
import os
import subprocess
import sys
import time
import wave
from pathlib import Path


def say(**message):
    print("\n@avconflict " + json.dumps(message), flush=True)


def answer(question, request):
    if question == "crash":
        sys.exit("the kernel failed")
    if question == "hang":
        Path("hanging").touch()
        time.sleep(600)
    if question == "garble":
        print("\n@avconflict {oops", flush=True)
    if question == "listen":
        with wave.open(request["audio"]) as sound:
            return f"{sound.getframerate()} {sound.getnchannels()} {any(sound.readframes(10**6))}"
    if question == "copy":
        Path("seen.mp4").write_bytes(Path(request["video"]).read_bytes())
    return json.dumps({"question": question, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")} | request)


child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
with Path("pids").open("a") as pids:
    print(os.getpid(), child.pid, file=pids)
print("importing", end="")
optional = {"optional": ["video", "audio"]} if "optional" in sys.argv else {}
say(protocol=1, hears="deaf" not in sys.argv, weights=["weights"] if Path("weights").exists() else [], **optional)
if "cannot-load" in sys.argv:
    raise FileNotFoundError("no checkpoint here")
if "stuck" in sys.argv:
    time.sleep(600)
for line in sys.stdin:
    request = json.loads(line)
    questions = [question["text"] for question in request["questions"]]
    print('{"id": 1, "answers": ["a stray print"]}', flush=True)
    os.write(2, b"\xff" + b"50%\r" * 50_000 + b"100%\n")
    if "refuse" in questions:
        say(id=request["id"], error="not today")
    else:
        say(id=request["id"], answers=[answer(text, request) for text in questions if text != "skip"])
    if "one-shot" in sys.argv:
        break
