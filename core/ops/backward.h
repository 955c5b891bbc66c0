/* What an op's gradient rule is given, and what it gives back. The rules are in gradients.c. */
#pragma once

#include "core/graph/graph.h"

struct Backward {
    Graph *graph;
    Node node;                  /* the forward one */
    Value dout[OP_MAX_OUTPUTS]; /* each with its output's type and shape; absent where the loss does not depend on it */
    bool wanted[OP_MAX_INPUTS]; /* whether an input depends on a parameter that is being trained */
    Value din[OP_MAX_INPUTS];   /* for the rule to set, in any real type. Those not wanted are ignored. */
};

void reshape_gradient(Backward *backward);
void slice_gradient(Backward *backward);
void concat_gradient(Backward *backward);
void convert_gradient(Backward *backward);
void patchify_gradient(Backward *backward);
void embedding_gradient(Backward *backward);
void repeat_gradient(Backward *backward);
void pool_gradient(Backward *backward);
void mix_gradient(Backward *backward);
void add_gradient(Backward *backward);
void activation_gradient(Backward *backward);
void rope_gradient(Backward *backward);
void norm_gradient(Backward *backward);
void linear_gradient(Backward *backward);
void attention_gradient(Backward *backward);
void squared_error_gradient(Backward *backward);
void cross_entropy_gradient(Backward *backward);
void head_loss_gradient(Backward *backward);
void hand_over_gradient(Backward *backward);
void collective_gradient(Backward *backward);
