inputs: [{name: inputs.x, dtype: bool, shape: [b, 1, 2]}, {name: outputs.y, dtype: int8, shape: [b], range: any}]
outputs: [{name: y, dtype: int8, shape: [b]}]
#records
{"inputs": {"x": [[true, false]]}, "outputs": {"y": -3}}
