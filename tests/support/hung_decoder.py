"""As `sitecustomize`, this makes every replica's PyAV hang on the clip named in HANG_IN_DECODER."""

import os
import sys

if "compute.replicas" in " ".join(sys.orig_argv):
    import av
    from support.stepping import hang

    from avconflict.harness.compute import replicas

    def open_or_hang(file, *arguments, open_file=av.open, **settings):
        if os.environ["HANG_IN_DECODER"] in str(file):
            hang()
        return open_file(file, *arguments, **settings)

    av.open, replicas.MEDIA_SECONDS = open_or_hang, 2
