source: {task: embedding}
text: {tokenizer: ../../tokenizer/word_piece.json, prompts: {query: "a "}}
inputs:
  - {name: input_ids, dtype: int64, shape: [b, l_t], range: [0, 10]}
outputs:
  - {name: embedding, dtype: float32, shape: [b, 4]}
lengths: {l_t: {max: 12}}
