// Every route. openapi.json describes them, and router.cc has their paths.
#ifndef LENGTHWISE_SERVER_HTTP_ROUTES_H_
#define LENGTHWISE_SERVER_HTTP_ROUTES_H_

#include "server/http/call.h"

namespace lengthwise::http {

// The Open Inference Protocol: open_inference.cc, and infer.cc for the last.
Handler Live, Ready, ServerMetadata, ModelReady, ModelMetadata, ModelConfig, ModelStatistics;
Handler RepositoryIndex, LoadModel, UnloadModel;
Handler Infer;

// openai.cc
Handler CreateEmbeddings, ListModels, RetrieveModel;

// tei.cc, and for the last two lines, tokenize.cc and about.cc.
Handler Embed, EmbedAll, EmbedSparse, Similarity, Predict;
Handler Tokenize, Decode;
Handler Health, Info, Metrics, OpenApi;

// rerank.cc. The first takes TEI's form too.
Handler Rerank, CohereRerank, JinaRerank;

// pipeline.cc: the model's own task, as huggingface_hub asks for it.
Handler RunPipeline;

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_ROUTES_H_
