// The codecs that a model's own task can call for. Each reads `body`.
#ifndef LENGTHWISE_SERVER_HTTP_TASK_CODECS_H_
#define LENGTHWISE_SERVER_HTTP_TASK_CODECS_H_

#include <memory>

#include "server/http/text_codec.h"

namespace lengthwise::http {

using MakeCodec = std::unique_ptr<TextCodec>(const Json& body);

MakeCodec MakeEmbedCodec, MakeEmbedAllCodec, MakeSparseCodec, MakeSimilarityCodec;  // embed.cc
MakeCodec MakePredictCodec;                                                         // predict.cc
MakeCodec MakeRerankCodec;                                                          // rerank.cc
MakeCodec MakeEntitiesCodec, MakeAnswersCodec;                                      // spans.cc

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_TASK_CODECS_H_
