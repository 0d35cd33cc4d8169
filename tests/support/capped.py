"""Limits on the resources of a child process and of all that it starts."""

import os


def capped(folder, **limits):
    """The environment for `support.suite`, as in `capped(folder, FSIZE=1000)`, which is a full disk to a writer."""
    (folder / "limits").mkdir(exist_ok=True)
    lines = [f"resource.setrlimit(resource.RLIMIT_{name}, ({limit}, {limit}))" for name, limit in limits.items()]
    (folder / "limits" / "sitecustomize.py").write_text("\n".join(["import resource", *lines]))
    path = os.pathsep.join(filter(None, [str(folder / "limits"), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1", "OPENBLAS_NUM_THREADS": "1"}
