"""MODEL: runs the question-answering pipeline, which only transformers 4 has, on JSON's cases."""

import json
import sys

import transformers

ask = transformers.pipeline("question-answering", sys.argv[1])
json.dump([ask(**case) for case in json.load(sys.stdin)], sys.stdout)
