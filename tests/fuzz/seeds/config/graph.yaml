source: {name: acme/graph, task: classification}
text: {max_tokens: 8, prompts: {query: "q:\_"}, default_prompt: query}
inputs:
  - {name: nodes, dtype: float32, shape: [b, l_n]}
  - {name: edges, dtype: int32, shape: [b, 2, l_e], range: [0, l_n]}
  - {name: mask, dtype: bool, shape: [b, l_n], derive: mask}
  - {name: bias, dtype: bfloat16, shape: [b, l_n], derive: additive_mask}
outputs:
  - {name: y, dtype: float32, shape: [b, 2], labels: [a, b], activation: softmax}
lengths: {l_n: {max: 12, multiple_of: 2}, l_e: {max: 8}}
batching: {mixing: equal_lengths}
