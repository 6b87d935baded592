source: {task: token-embedding}
text: {tokenizer: ../../tokenizer/word_piece.json, prompts: {query: "a "}}
inputs:
  - {name: input_ids, dtype: int64, shape: [b, l_t], range: [0, 10]}
outputs:
  - {name: y, dtype: float32, shape: [b, l_t, 2]}
lengths: {l_t: {max: 12}}
