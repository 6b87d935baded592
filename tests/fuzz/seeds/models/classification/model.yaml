source: {task: classification}
text: {tokenizer: ../../tokenizer/word_piece.json, prompts: {query: "a "}}
inputs:
  - {name: input_ids, dtype: int64, shape: [b, l_t], range: [0, 10]}
outputs:
  - {name: y, dtype: float32, shape: [b, 3], labels: [O, B-X, I-X]}
lengths: {l_t: {max: 12}}
