"""SOURCE OUTPUT: writes a BERT for CTranslate2, which takes its precision when it loads.

It runs in the runtimes' environment, not ours.
"""

import sys

from ctranslate2.converters import TransformersConverter  # type: ignore[import-not-found]

if __name__ == "__main__":
    source, output = sys.argv[1:]
    TransformersConverter(source).convert(output, force=True)
