lengthwise_library(lengthwise_tokenizer
  SOURCES encoding.cc unicode.cc tokenizer/added_tokens.cc tokenizer/aligned.cc tokenizer/bpe.cc
          tokenizer/component.cc tokenizer/decoders.cc tokenizer/normal_form.cc
          tokenizer/normalizers.cc tokenizer/pattern.cc tokenizer/pipeline.cc
          tokenizer/post_processor.cc tokenizer/pre_tokenizers.cc tokenizer/precompiled.cc
          tokenizer/unigram.cc tokenizer/vocabulary.cc tokenizer/word_piece.cc
  LINKS lengthwise_json absl::flat_hash_map absl::flat_hash_set utf8proc::utf8proc
        ${ONIGURUMA_LIBRARY})

lengthwise_library(lengthwise_text
  SOURCES preprocessor.cc probes.cc
  LINKS lengthwise_tokenizer)
lengthwise_seldom_run(probes.cc tokenizer/component.cc tokenizer/decoders.cc)
