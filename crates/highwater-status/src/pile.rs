//! The lines behind a pile of blocks, in a language whose variables can't be searched.

use crate::breakdown::Origin;
use crate::macros::records;

records! {
    /// The blocks that the rounds of a loop have left behind. A round is a step or a batch.
    ///
    /// Its *root* is the last block of each round. If the blocks are a graph, that is the tensor
    /// which the program keeps. Each line is `path:line`, or a function's name.
    pub struct Pile {
        /// The origin of its blocks. It is `earlier` if the rounds are steps.
        pub origin: Origin,
        /// How many blocks each round leaves, if they are listed.
        pub blocks: Option<u64>,
        /// The line that made the root.
        pub made_at: Option<String>,
        /// The line of the training loop that got the root from the model.
        pub returned_at: Option<String>,
        /// The line at which a collection grew in step with the pile.
        pub stored_at: Option<String>,
    }
}
