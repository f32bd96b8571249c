//! What a training loop already does, as its adapter has seen it. Cures agree with these facts.
//!
//! A fact that the adapter can't tell is absent.

use crate::macros::{is_false, named_enum, records};
use std::collections::BTreeMap;

named_enum! {
    /// A library that runs the loop for the user.
    Library {
        /// The `Trainer` of transformers.
        Transformers = "transformers",
        /// PyTorch Lightning.
        Lightning = "lightning",
        /// A library from a later release.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

named_enum! {
    /// Whether layers are computed again in the backward pass.
    Checkpointing {
        /// They are.
        On = "on",
        /// They aren't.
        #[default]
        #[serde(other)]
        Off = "off",
    }
}

named_enum! {
    /// How an optimizer goes through the weights.
    Update {
        /// All at once, with temporaries as large as all the weights.
        Foreach = "foreach",
        /// In place, with no temporaries.
        Fused = "fused",
        /// One after the other.
        #[default]
        #[serde(other)]
        Single = "single",
    }
}

named_enum! {
    /// How ranks share a model.
    Parallelism {
        /// Each rank has the whole model.
        Ddp = "ddp",
        /// Each rank has a shard.
        Fsdp = "fsdp",
        /// A kind from a later release.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

named_enum! {
    /// A call in the user's loop that a cure may ask to change.
    Call {
        /// The model's forward pass in training.
        Forward = "forward",
        /// The backward pass.
        Backward = "backward",
        /// A backward pass that frees what it can of a graph that would otherwise outlive it.
        FreeingBackward = "freeing_backward",
        /// One call that makes both the backward pass and the update.
        BackwardStep = "backward_step",
        /// A backward pass that goes on into a graph from before the first step.
        GraphFromSetup = "graph_from_setup",
        /// The optimizer's update.
        Update = "update",
        /// The making of the optimizer.
        NewOptimizer = "new_optimizer",
        /// The model's forward pass in evaluation.
        Evaluate = "evaluate",
        /// A forward pass that builds a graph, which no backward pass uses.
        UnusedGraph = "unused_graph",
        /// The same, in evaluation.
        GraphInEvaluation = "graph_in_evaluation",
        /// A backward pass that is told to keep its graph.
        RetainGraph = "retain_graph",
        /// The call that put the module of [`Facts::skips_checkpointing`] into eval mode.
        EvalMode = "eval_mode",
        /// The forward pass of a model that gets gradients, and of which no optimizer holds anything.
        UntrainedModel = "untrained_model",
        /// A call from a later release.
        #[default]
        #[serde(other)]
        Other = "other",
    }
}

records! {
    /// The facts of one process.
    pub struct Facts {
        /// The library that runs the loop.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub library: Option<Library>,
        /// The dtype to which autocast lowers operations, as in [`Tensor::dtype`](crate::evidence::Tensor::dtype).
        #[serde(skip_serializing_if = "Option::is_none")]
        pub autocast: Option<String>,
        /// The dtype of most of the weights' bytes.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub weights_dtype: Option<String>,
        /// Whether layers are checkpointed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub checkpointing: Option<Checkpointing>,
        /// The model's own methods that together turn checkpointing on, if it has any.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub checkpoint_methods: Vec<String>,
        /// The path of a module that is set to checkpoint, but trains in eval mode.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub skips_checkpointing: Option<String>,
        /// The outermost modules whose weights get gradients though no optimizer holds any of them,
        /// by their paths, with the bytes of those weights.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub untrained: BTreeMap<String, u64>,
        /// The optimizers.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub optimizers: Vec<Optimizer>,
        /// How ranks share the model.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parallelism: Option<Parallelism>,
        /// Whether several threads train, so that one's graph outlives the steps of the others.
        #[serde(skip_serializing_if = "is_false")]
        pub trains_on_threads: bool,
        /// Whether the model is compiled, so that its operations can't be followed.
        #[serde(skip_serializing_if = "is_false")]
        pub is_compiled: bool,
        /// The batch size of evaluation.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub eval_batch: Option<u64>,
        /// How many numbered layers the model has, by their paths without the number, such as
        /// `model.layers.`. Layers inside those aren't listed.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub layers: BTreeMap<String, u64>,
        /// How many modules the model has, without lists of modules.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub modules: Option<u64>,
        /// Whether its last numbered layer has far larger weights than its first, as in a ResNet.
        #[serde(skip_serializing_if = "is_false")]
        pub is_widening: bool,
        /// How many values the model's last linear layer gives for each row.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub outputs: Option<u64>,
        /// Where the user's code makes each call, as `path:line`.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub calls: BTreeMap<Call, String>,
    }

    /// One optimizer.
    pub struct Optimizer {
        /// The name of its type, such as `AdamW`.
        pub name: String,
        /// How it goes through the weights.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub update: Option<Update>,
        /// The bytes of the weights that it trains.
        pub weight_bytes: u64,
        /// How many values of state it keeps for each value of a weight: 2 for Adam, and 0 for
        /// plain SGD. This is known before the state exists.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub state_copies: Option<u64>,
    }
}
