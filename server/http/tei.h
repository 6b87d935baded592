// TEI's codecs, which the route for a model's own task uses too.
#ifndef LENGTHWISE_SERVER_HTTP_TEI_H_
#define LENGTHWISE_SERVER_HTTP_TEI_H_

#include <memory>

#include "server/http/text_codec.h"

namespace lengthwise::http {

// `task` is kEmbed, kEmbedTokens or kEmbedSparse.
std::unique_ptr<TextCodec> MakeEmbedCodec(const Json& body, Task task);

std::unique_ptr<TextCodec> MakeSimilarityCodec(const Json& body);

// To TEI a list of strings is one text or pair, and to a pipeline it is a batch.
enum class Strings : uint8_t { kOneItem, kBatch };
std::unique_ptr<TextCodec> MakePredictCodec(const Json& body, Strings strings);

// In TEI's form or in Cohere's, as the body has it. It is in rerank.cc.
std::unique_ptr<TextCodec> MakeRerankCodec(const Json& body);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_TEI_H_
