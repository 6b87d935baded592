// The operators that a graph may call. Each Bind function checks a call, and makes its step.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_OPERATORS_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_OPERATORS_H_

#include <ATen/core/function_schema.h>

#include <span>
#include <string_view>

#include "core/runtime/graph/binder.h"

namespace lengthwise::graph {

// Throws for an operator that is not allowed.
Step BindOperator(Binder& binder);

// Whether a graph may call `op`, such as "aten::add.Tensor". None of those that it may call writes
// to an argument, gives uninitialized memory, or touches a file or the network.
bool IsAllowedAten(std::string_view op);
Step BindAten(Binder& binder);

// They stop what ATen would wrongly let through, by throwing or by putting an equal tensor in its
// place. One takes an argument that is not None, and the other all, in the schema's order. `op` has
// no overload. Null if ATen's own checks will do.
using ArgumentCheck = void (*)(const c10::IValue&);
using CallCheck = void (*)(std::span<c10::IValue>);
ArgumentCheck CheckOfArgument(std::string_view op, const c10::Argument& argument);
CallCheck CheckOfCall(std::string_view op);

// Sizes, and Python's arithmetic on them. An empty step if the call is of none of these.
Step BindNumber(Binder& binder);

Step BindScan(Binder& binder);
Step BindCond(Binder& binder);
Step BindWhile(Binder& binder);

// The fused operators, each of which has a kernel for the CPU and a plain definition in ATen.
Step BindLinear(Binder& binder);
Step BindExpertLinear(Binder& binder);
Step BindEmbedding(Binder& binder);
Step BindConvolution(Binder& binder);
Step BindMaxPool(Binder& binder);
Step BindAttention(Binder& binder);
Step BindRecurrent(Binder& binder);
Step BindNorm(Binder& binder);
Step BindActivation(Binder& binder);
Step BindRotary(Binder& binder);
Step BindMask(Binder& binder);
Step BindSegmentReduce(Binder& binder);

// For packed rows that begin alike.
Step BindDistinctCells(Binder& binder);
Step BindTakeCells(Binder& binder);

// If both are convolutions, and only the `second` reads the result of the `first`, that one becomes
// a step that does both.
bool JoinConvolutions(Step& first, const Step& second);

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_OPERATORS_H_
