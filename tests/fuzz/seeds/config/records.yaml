inputs: [{name: a.x, dtype: float16, shape: [b, l_t]}]
outputs: [{name: y, dtype: int8, shape: [b]}]
lengths: {l_t: {max: 4}}
#records
{"a": {"x": [1.5, "NaN", -2e3]}}
{"a.x": [0]}
