"""Meson's missing glob: prints the files that match a pattern, below the calling meson.build."""

import os
import sys
from pathlib import Path

folder = Path(os.environ["MESON_SOURCE_ROOT"], os.environ["MESON_SUBDIR"])
for path in sorted(folder.glob(sys.argv[1])):
    print(path.relative_to(folder).as_posix())
